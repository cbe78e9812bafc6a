"""Ops that rearrange a tensor's elements."""

import itertools
from collections.abc import Sequence

from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.graph.sizes import Dim, bounds, ceil_divide, product
from workbench.network import shapes
from workbench.network.ops import concat, full, maximum, stack
from workbench.network.tensor import Tensor


@converter("aten.alias", "aten.clone", "aten.contiguous", "aten.detach", "aten.lift_fresh_copy", "aten.lift_fresh")
def identity(x: Tensor) -> Tensor:
    """TensorRT's tensors never change and it chooses their layout, so a copy is the tensor itself."""
    return x


@converter("aten.dropout", "aten.feature_dropout", "aten.alpha_dropout", "aten.feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if train and p > 0:
        raise Unsupported("dropout is random in training mode; call model.eval() first")
    return x


@converter("aten.native_dropout.default")
def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    return dropout(x, p, train is not False), full(x.shape, True)


@converter("aten.view.default", "aten.reshape", "aten._unsafe_view", "aten._reshape_copy", "aten.view_copy.default")
def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x.reshape(shape)


@converter("aten.view_as", "aten.reshape_as")
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    return x.reshape(other.shape)


@converter("aten.flatten.using_ints")
def flatten(x: Tensor, start_dim: int, end_dim: int) -> Tensor:
    return x.flatten(start_dim, end_dim)


@converter("aten.unflatten.int")
def unflatten(x: Tensor, dim: int, sizes: Sequence[Dim]) -> Tensor:
    return x.reshape(shapes.unflattened(x.shape, dim, sizes))


@converter("aten.unsqueeze")
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    return x.unsqueeze(dim)


@converter("aten.squeeze.default", "aten.squeeze.dim", "aten.squeeze.dims")
def squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    return x.reshape(shapes.squeezed(x.shape, () if dims == [] else x.axes(dims)))


@converter("aten.permute")
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.permute(dims)


@converter("aten.transpose.int", "aten.swapaxes", "aten.swapdims")
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    return x.transpose(dim0, dim1)


@converter("aten.t", "aten.numpy_T")
def reverse_axes(x: Tensor) -> Tensor:
    return x.permute(range(x.rank)[::-1])


@converter("aten.expand", "aten.broadcast_to")
def expand(x: Tensor, size: Sequence[Dim]) -> Tensor:
    return x.expand(size)


@converter("aten.expand_as")
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    return x.expand(other.shape)


@converter("aten.repeat")
def repeat(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    """Read a longer window that wraps around each axis."""
    x = x.with_rank(len(repeats))
    return x.slice([0] * x.rank, [size * count for size, count in zip(x.shape, repeats, strict=True)], mode="wrap")


@converter("aten.roll")
def roll(x: Tensor, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Tensor:
    """Read a full-size window that wraps around each axis."""
    if not dims or not x.rank:
        return roll(x.flatten(), shifts[:1], [0]).reshape(x.shape)
    start: list[Dim] = [0] * x.rank
    for shift, axis in zip(shifts, dims, strict=True):
        start[axis] = (start[axis] - shift) % maximum(x.shape[axis], 1)
    return x.slice(start, x.shape, mode="wrap")


@converter("aten.flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Read backwards from the last element."""
    axes, filled = x.axes(dims) if dims and 0 not in x.shape else (), x.never_empty()
    start = [size - 1 if axis in axes else 0 for axis, size in enumerate(filled.shape)]
    flipped = filled.slice(start, filled.shape, [-1 if axis in axes else 1 for axis in range(x.rank)])
    return flipped.slice([0] * x.rank, x.shape)


@converter("aten.slice.Tensor")
def slice_axis(x: Tensor, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Tensor:
    return x[(slice(None),) * x.axis(dim) + (slice(start, end, step),)]


@converter("aten.select.int")
def select(x: Tensor, dim: int, index: Dim) -> Tensor:
    return x[(slice(None),) * x.axis(dim) + (index,)]


@converter("aten.unbind.int")
def unbind(x: Tensor, dim: int) -> list[Tensor]:
    return [select(x, dim, index) for index in range(x.shape[dim])]


@converter("aten.split_with_sizes", "aten.split.sizes", "aten.split.default", "aten.unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: Sequence[Dim], dim: int) -> list[Tensor]:
    starts = itertools.accumulate([0, *sizes])
    return [x.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@converter("aten.split.Tensor", "aten.unsafe_split.Tensor")
def split(x: Tensor, size: Dim, dim: int) -> list[Tensor]:
    return split_with_sizes(x, shapes.pieces(x.shape[dim], size), dim)


@converter("aten.cat.default", "aten.concat.default", "aten.concatenate.default")
def cat(parts: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector may join tensors of any rank, and still counts for the dtype."""
    model = max(parts, key=lambda part: (part.shape != (0,), part.rank))
    return concat([part.reshape(model.shape_with(dim, 0)) if part.shape == (0,) else part for part in parts], dim)


@converter("aten.stack.default")
def stack_tensors(parts: Sequence[Tensor], dim: int) -> Tensor:
    return stack(parts, dim)


@converter("aten.chunk.default", "aten.unsafe_chunk.default")
def chunk(x: Tensor, count: int, dim: int) -> list[Tensor]:
    """A short axis gives fewer pieces. Export has guarded that their number is the same at every size."""
    size, longest = ceil_divide(x.shape[dim], count), bounds(x.shape[dim])[1]
    pieces = int(ceil_divide(longest, ceil_divide(longest, count))) if longest else count
    return split_with_sizes(x, [size] * (pieces - 1) + [x.shape[dim] - size * (pieces - 1)], dim)


@converter("aten.movedim.int", "aten.moveaxis.int")
def movedim(x: Tensor, source: int, destination: int) -> Tensor:
    return x.movedim(source, destination)


@converter("aten.tile.default")
def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    return repeat(x, [1] * (x.rank - len(repeats)) + list(repeats))


@converter("aten.repeat_interleave.self_int")
def repeat_interleave(x: Tensor, count: Dim, dim: int | None, output_size: Dim | None) -> Tensor:
    x, axis = (x.flatten(), 0) if dim is None else (x, x.axis(dim))
    x = x.unsqueeze(axis + 1)
    return x.expand(x.shape_with(axis + 1, count)).flatten(axis, axis + 1)


@converter("aten.pixel_shuffle.default")
def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    blocks = x.reshape([product(batch) * (channels // factor**2), factor, factor, height, width])
    return blocks.permute([0, 3, 1, 4, 2]).reshape([*batch, channels // factor**2, height * factor, width * factor])


@converter("aten.pixel_unshuffle.default")
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    blocks = x.reshape([product(batch) * channels, height // factor, factor, width // factor, factor])
    return blocks.permute([0, 2, 4, 1, 3]).reshape([*batch, channels * factor**2, height // factor, width // factor])
