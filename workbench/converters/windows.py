"""Ops that read or overwrite a regular part of a tensor: slices, diagonals, triangles and sliding windows."""

from collections.abc import Sequence

from workbench.converters.registry import converter
from workbench.graph.sizes import Dim, product
from workbench.network import ops
from workbench.network.shapes import from_front, window
from workbench.network.tensor import Tensor


@converter("aten.narrow.default", "aten.narrow_copy.default")
def narrow(x: Tensor, dim: int, start: Dim, length: Dim) -> Tensor:
    return x.narrow(dim, from_front(start, x.shape[dim]), length)


@converter("aten.slice_scatter.default")
def slice_scatter(x: Tensor, source: Tensor, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Tensor:
    """What lies before, the new part, and what lies after. With a step, each place picks its own element."""
    size, source = x.shape[dim], source.to(x.dtype)
    first, length, step = window(slice(start, end, step), size)
    if step == 1:
        return ops.concat([x.narrow(dim, 0, first), source, x.narrow(dim, first + length, size - first - length)], dim)
    place = ops.arange(size)
    offset = place - first
    is_new = (offset >= 0) & (offset % step == 0) & (offset // step < length)
    return ops.concat([x, source], dim).take(dim, ops.where(is_new, offset // step + size, place))


@converter("aten.select_scatter.default")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: Dim) -> Tensor:
    is_new = ops.arange(x.shape[dim]) == from_front(index, x.shape[dim])
    return ops.where(is_new.along(dim, x.rank), source.to(x.dtype).unsqueeze(dim), x)


def _above_diagonal(x: Tensor, rows: int = -2, columns: int = -1) -> Tensor:
    """By how much each element's column exceeds its row."""
    return ops.arange(x.shape[columns]).along(columns, x.rank) - ops.arange(x.shape[rows]).along(rows, x.rank)


@converter("aten.tril.default")
def tril(x: Tensor, diagonal: Dim) -> Tensor:
    return ops.where(_above_diagonal(x) > diagonal, False, x)


@converter("aten.triu.default")
def triu(x: Tensor, diagonal: Dim) -> Tensor:
    return ops.where(_above_diagonal(x) < diagonal, False, x)


@converter("aten.diagonal.default", "aten.diagonal_copy.default")
def diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    """In a flattened matrix, a diagonal's elements lie one row and one column apart."""
    rows, columns = x.shape[dim1], x.shape[dim2]
    length = ops.maximum(ops.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    flat = x.permute([*(axis for axis in range(x.rank) if axis not in x.axes([dim1, dim2])), dim1, dim2]).flatten(-2)
    return flat.take(-1, ops.arange(length) * (columns + 1) + (offset if offset > 0 else -offset * columns))


@converter("aten.diagonal_scatter.default")
def diagonal_scatter(x: Tensor, source: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    """`source` is laid along the rows, and shows only on the diagonal."""
    rows, columns = x.axis(dim1), x.axis(dim2)
    start = [0] * (source.rank - 1) + [min(offset, 0)]
    source = source.to(x.dtype).slice(start, source.shape_with(-1, x.shape[rows]), mode="fill")
    spread = source.movedim(-1, rows - (columns < rows)).unsqueeze(columns)
    return ops.where(_above_diagonal(x, rows, columns) == offset, spread, x)


@converter("aten.unfold.default", "aten.unfold_copy.default")
def unfold(x: Tensor, dim: int, size: Dim, step: Dim) -> Tensor:
    if not x.rank:
        return x.reshape([1])[:size]
    starts = ops.arange((x.shape[dim] - size) // step + 1) * step
    return x.take(dim, starts[:, None] + ops.arange(size)).movedim(x.axis(dim) + 1, -1)


def _places(size: Sequence[Dim], stride: Sequence[Dim], offset: Dim | None) -> Tensor:
    positions = ops.as_tensor(0 if offset is None else offset)
    for length, step in zip(size, stride, strict=True):
        positions = positions[..., None] + ops.arange(length) * step
    return positions


@converter("aten.as_strided.default", "aten.as_strided_copy.default")
def as_strided(x: Tensor, size: Sequence[Dim], stride: Sequence[Dim], offset: Dim | None) -> Tensor:
    """The front end has seen to it that `x` is packed, so its memory is its elements in order."""
    return x.flatten().take(0, _places(size, stride, offset))


@converter("aten.as_strided_scatter.default")
def as_strided_scatter(
    x: Tensor, source: Tensor, size: Sequence[Dim], stride: Sequence[Dim], offset: Dim | None
) -> Tensor:
    return x.flatten().scatter(0, _places(size, stride, offset).flatten(), source.flatten()).reshape(x.shape)


@converter("aten.resize.default")
def resize(x: Tensor, size: Sequence[Dim]) -> Tensor:
    """PyTorch leaves new elements undefined."""
    return x.flatten().slice([0], [product(size)], mode="fill").reshape(size)
