"""Ops that rest on order: medians, running extremes and searches in sorted values."""

from collections.abc import Callable

from workbench.converters import ordering
from workbench.converters.reduction import reaches
from workbench.converters.registry import converter
from workbench.graph.sizes import Dim, bounds
from workbench.network import ops
from workbench.network.shapes import index_dtype
from workbench.network.tensor import Operand, Tensor, as_tensor, result_type

Pair = tuple[Tensor, Tensor]


def _ranked_at(x: Tensor, dim: int, keepdim: bool, place: Operand) -> Pair:
    """The value that sorting would put at `place`, and where it is now. NaN sorts last."""
    if not x.rank:
        return x, as_tensor(0)
    place = as_tensor(place).expand(x.shape_with(dim, 1))
    value, position = (each.gather(dim, place) for each in ordering.sort(x, dim, descending=False))
    return (value, position) if keepdim else (value.squeeze(dim), position.squeeze(dim))


@converter("aten.kthvalue.default")
def kthvalue(x: Tensor, k: Dim, dim: int, keepdim: bool) -> Pair:
    return _ranked_at(x, dim, keepdim, k - 1)


@converter("aten.median.dim")
def median(x: Tensor, dim: int, keepdim: bool) -> Pair:
    """The lower of two middle values, or else the first NaN."""
    numbers = (~x.isnan()).sum(dim, keepdim=True)
    return _ranked_at(x, dim, keepdim, ops.where(x.isnan().any(dim, keepdim=True), numbers, (numbers - 1) // 2))


@converter("aten.nanmedian.dim")
def nanmedian(x: Tensor, dim: int, keepdim: bool) -> Pair:
    return _ranked_at(x, dim, keepdim, ops.maximum((~x.isnan()).sum(dim, keepdim=True) - 1, 0) // 2)


@converter("aten.median.default")
def median_of_all(x: Tensor) -> Tensor:
    return median(x.flatten(), 0, keepdim=False)[0]


@converter("aten.nanmedian.default")
def nanmedian_of_all(x: Tensor) -> Tensor:
    return nanmedian(x.flatten(), 0, keepdim=False)[0]


def _running(x: Tensor, dim: int, beats: Callable[[Tensor, Tensor], Tensor]) -> Pair:
    """Each round doubles the stretch that an element has seen. Of equals, and of NaNs, the last one counts."""
    if not x.rank:
        return x, as_tensor(0)
    position = ops.arange(x.shape[dim]).along(dim, x.rank).expand(x.shape)
    for reach in reaches(x, dim):
        start = [-reach * (axis == x.axis(dim)) for axis in range(x.rank)]
        earlier, its_position = (each.slice(start, x.shape, mode="clamp") for each in (x, position))
        wins = beats(earlier, x) | (earlier.isnan() & ~x.isnan())
        x, position = ops.where(wins, earlier, x), ops.where(wins, its_position, position)
    return x, position


@converter("aten.cummax.default")
def cummax(x: Tensor, dim: int) -> Pair:
    return _running(x, dim, Tensor.__gt__)


@converter("aten.cummin.default")
def cummin(x: Tensor, dim: int) -> Pair:
    return _running(x, dim, Tensor.__lt__)


@converter("aten.searchsorted.Tensor", "aten.searchsorted.Scalar")
def searchsorted(
    ordered: Tensor, values: Operand, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    """A binary search, for all values at once."""
    dtype, length = result_type(ordered, values), ordered.shape[-1]
    ordered = (ordered if sorter is None else ordered.gather(-1, sorter)).to(dtype).never_empty()
    values, positions = as_tensor(values, dtype), index_dtype(2 * length)
    low, high = ops.full(values.shape, 0, positions), as_tensor(length, positions)
    for _ in range(bounds(length)[1].bit_length()):
        middle = ops.minimum((low + high) // 2, ordered.shape[-1] - 1)
        found = ordered.take(0, middle) if ordered.rank == 1 else ordered.gather(-1, middle)
        is_above = found > values if right or side == "right" else found >= values
        low, high = ops.where(is_above, low, middle + 1), ops.where(is_above, middle, high)
    return low if bounds(length)[0] > 0 else ops.minimum(low, length)


@converter("aten.bucketize.Tensor", "aten.bucketize.Scalar")
def bucketize(values: Operand, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(boundaries, values, out_int32, right, None, None)
