"""Ops whose result has a size that the data decides. One engine ends where it is read, and the next starts."""

import torch

from workbench.converters.registry import converter
from workbench.converters.segments import combine_rows, overwrite
from workbench.errors import Unsupported
from workbench.frontends.items import ITEM_BETWEEN
from workbench.graph.sizes import Dim, Shape, bounds, maximum, minimum, product
from workbench.network import ops
from workbench.network.shapes import broadcast_shapes
from workbench.network.tensor import Tensor, as_tensor


def packed(mask: Tensor, room: Dim) -> tuple[Tensor, Tensor]:
    """The flat positions of the true elements, at the front of a vector of fixed length, and their number."""
    mask = mask.flatten()
    turn = mask.cumsum(0) - 1
    place = ops.where(mask & (turn < room), turn, room)  # the rest go to a spare place
    buffer = overwrite(ops.full([room + 1], 0), 0, place, ops.arange(mask.numel))
    return buffer.narrow(0, 0, room), mask.sum()


def positions_of(mask: Tensor) -> Tensor:
    """The flat positions of the true elements."""
    if mask.numel == 0:
        return ops.full([0], 0)
    buffer, count = packed(mask, mask.numel)
    # TensorRT checks the slice for every pair of sizes that it tunes for, also those that cannot occur together.
    return buffer.narrow(0, 0, minimum(ops.read_size(count, 0, bounds(mask.numel)[1]), mask.numel))


def unravel(flat: Tensor, shape: Shape) -> list[Tensor]:
    if len(shape) == 1:
        return [flat]
    return [flat // maximum(product(shape[axis + 1 :]), 1) % maximum(size, 1) for axis, size in enumerate(shape)]


def coordinates(mask: Tensor) -> list[Tensor]:
    """Of the true elements, one vector for each axis."""
    return unravel(positions_of(mask), mask.shape or (1,))


@converter("aten.nonzero.default")
def nonzero(x: Tensor) -> Tensor:
    return ops.stack(coordinates(x.to(torch.bool)), 1)[:, : x.rank]


@converter("aten.nonzero_numpy.default", "aten.where.default")
def nonzero_by_axis(x: Tensor) -> list[Tensor]:
    return coordinates(x.to(torch.bool))


@converter("aten.nonzero_static.default")
def nonzero_static(x: Tensor, *, size: Dim, fill_value: int) -> Tensor:
    """The caller gives the size, so the engine stays whole."""
    if x.numel == 0 or not x.rank:
        return ops.full([size, x.rank], fill_value)
    buffer, count = packed(x.to(torch.bool), size)
    return ops.where((ops.arange(size) < count).unsqueeze(1), ops.stack(unravel(buffer, x.shape), 1), fill_value)


@converter("aten.masked_select.default")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shapes(x.shape, mask.shape)
    return x.expand(shape).flatten().take(0, positions_of(mask.expand(shape)))


@converter("aten.item.default", "aten._local_scalar_dense.default")
def item(x: Tensor) -> Tensor:
    """A number that only enters arithmetic can stay in the engine."""
    return x.reshape([]).widen() if x.is_float else x.reshape([])


@converter(ITEM_BETWEEN)
def item_between(x: Tensor, low: int, high: Dim) -> Dim:
    """An integer that is used as a size, a shift or an index."""
    return minimum(ops.read_size(x.reshape([]).to(torch.int64), low, bounds(high)[1]), high)


@converter("aten.repeat_interleave.Tensor")
def repeat_positions(repeats: Tensor, *, output_size: Dim | None) -> Tensor:
    """Each position as often as it says. An element's value is the number of runs that have ended before it."""
    if output_size is None:
        raise Unsupported("an engine needs a limit on the result's length; pass `output_size`")
    ends = repeats.cumsum(0).unsqueeze(0)
    ended = combine_rows(output_size + 1, ends, as_tensor(1, repeats.dtype).expand([repeats.numel, 1]), "sum", True)
    return ended.flatten().cumsum(0).narrow(0, 0, output_size)
