"""Ops that rearrange a tensor's elements."""

from collections.abc import Sequence
from typing import Any

from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.network import shapes
from workbench.network.shapes import from_front
from workbench.primitives import compound, ops
from workbench.primitives.compound import axes_of, narrow, positions
from workbench.primitives.lowerings.table import lowers, promoted
from workbench.primitives.ops import cast, concat, shape_with
from workbench.primitives.value import Number, Value, broadcast, compare, reshape, surely

lowers("aten.flatten.using_ints")(compound.flatten)
lowers("aten.unsqueeze.default")(compound.unsqueeze)
lowers("aten.transpose.int", "aten.swapaxes", "aten.swapdims", "aten.mT.default")(compound.swap)


@lowers("aten.view.default", "aten.reshape", "aten._unsafe_view", "aten.view_copy.default")
def view(x: Value, shape: Sequence[Dim]) -> Value:
    return reshape(x, shape)


@lowers("aten.view_as", "aten.reshape_as")
def view_as(x: Value, other: Value) -> Value:
    return reshape(x, other.shape)


@lowers("aten.unflatten.int")
def unflatten(x: Value, dim: int, shape: Sequence[Dim]) -> Value:
    return reshape(x, shapes.unflattened(x.shape, dim, shape))


@lowers("aten.squeeze.default", "aten.squeeze.dim", "aten.squeeze.dims")
def squeeze(x: Value, dims: int | Sequence[int] | None = None) -> Value:
    return reshape(x, shapes.squeezed(x.shape, [] if dims == [] else axes_of(x, dims)))


@lowers("aten.permute")
def permute(x: Value, dims: Sequence[int]) -> Value:
    return ops.transpose(x, dims)


@lowers("aten.t", "aten.numpy_T")
def reverse_axes(x: Value) -> Value:
    return ops.transpose(x, range(x.ndim)[::-1])


@lowers("aten.expand", "aten.broadcast_to")
def expand(x: Value, shape: Sequence[Dim]) -> Value:
    return broadcast(x, [x.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))])


@lowers("aten.expand_as")
def expand_as(x: Value, other: Value) -> Value:
    return broadcast(x, other.shape)


@lowers("aten.repeat.default")
def repeat(x: Value, repeats: Sequence[Dim]) -> Value:
    x = reshape(x, (1,) * (len(repeats) - x.ndim) + x.shape)
    for axis, count in enumerate(repeats):
        if count != 1:
            x = compound.unsqueeze(x, axis)
            x = compound.flatten(broadcast(x, shape_with(x.shape, axis, count)), axis, axis + 1)
    return x


@lowers("aten.roll.default")
def roll(x: Value, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Value:
    if not dims or not x.ndim:
        return reshape(ops.roll(compound.flatten(x), shifts[0], 0), x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        x = ops.roll(x, shift, axis)
    return x


@lowers("aten.flip.default")
def flip(x: Value, dims: Sequence[int]) -> Value:
    return ops.flip(x, dims) if x.ndim else x


@lowers("aten.slice.Tensor")
def slice_axis(x: Value, dim: int, start: Dim | None, end: Dim | None, step: int) -> Value:
    return ops.slice_select(x, [dim], [start], [end], [step])


@lowers("aten.select.int")
def select(x: Value, dim: int, index: Dim) -> Value:
    return compound.squeeze(narrow(x, dim, from_front(index, x.shape[dim]), 1), dim)


@lowers("aten.slice_scatter.default")
def slice_scatter(x: Value, y: Value, dim: int, start: Dim | None, end: Dim | None, step: int) -> Value:
    return ops.slice_assign(x, cast(y, x.dtype), [dim], [start], [end], [step])


@lowers("aten.select_scatter.default")
def select_scatter(x: Value, y: Value, dim: int, index: Dim) -> Value:
    start = from_front(index, x.shape[dim])
    return slice_scatter(x, compound.unsqueeze(y, dim), dim, start, start + 1, 1)


@lowers("aten.split_with_sizes", "aten.split.sizes", "aten.split.default", "aten.unsafe_split_with_sizes")
def split_with_sizes(x: Value, lengths: Sequence[Dim], dim: int) -> list[Value]:
    return ops.split(x, lengths, dim)


@lowers("aten.split.Tensor", "aten.unsafe_split.Tensor")
def split(x: Value, size: Dim, dim: int) -> list[Value]:
    return ops.split(x, shapes.pieces(x.shape[dim], size), dim)


@lowers("aten.unbind.int")
def unbind(x: Value, dim: int) -> list[Value]:
    return [compound.squeeze(piece, dim) for piece in ops.split(x, int(x.shape[dim]), dim)]


@lowers("aten.cat.default", "aten.concat.default", "aten.concatenate.default")
def cat(parts: Sequence[Value], dim: int) -> Value:
    """An empty vector may join tensors of any rank."""
    parts = promoted(*parts)
    return concat([part for part in parts if part.shape != (0,)] or parts, dim)


@lowers("aten.stack.default")
def stack(parts: Sequence[Value], dim: int) -> Value:
    return concat([compound.unsqueeze(part, dim) for part in promoted(*parts)], dim)


@lowers("aten.constant_pad_nd.default")
def constant_pad(x: Value, amounts: Sequence[Dim], value: Number) -> Value:
    """PyTorch lists the last axis first, and a negative amount crops."""
    before, after = amounts[-2::-2], amounts[::-2]
    for axis, crops in enumerate(zip(before, after, strict=True), x.ndim - len(before)):
        head, tail = (sizes.maximum(-amount, 0) for amount in crops)
        x = narrow(x, axis, head, x.shape[axis] - head - tail)
    before, after = ([sizes.maximum(amount, 0) for amount in side] for side in (before, after))
    return compound.pad(x, before, after, value)


@lowers("aten.pad.default")
def pad(x: Value, amounts: Sequence[Dim], mode: str, value: Number | None) -> Any:
    if mode == "constant":
        return constant_pad(x, amounts, value or 0)
    if any(surely(amount < 0) for amount in amounts):
        return NotImplemented
    for axis, (head, tail) in enumerate(zip(amounts[-2::-2], amounts[::-2], strict=True), x.ndim - len(amounts) // 2):
        size = x.shape[axis]
        if mode == "reflect":
            first, last = (ops.flip(narrow(x, axis, *part), [axis]) for part in ((1, head), (size - 1 - tail, tail)))
        elif mode == "circular":
            first, last = narrow(x, axis, size - head, head), narrow(x, axis, 0, tail)
        else:
            first = broadcast(narrow(x, axis, 0, 1), shape_with(x.shape, axis, head))
            last = broadcast(narrow(x, axis, size - 1, 1), shape_with(x.shape, axis, tail))
        x = concat([*[first] * (head != 0), x, *[last] * (tail != 0)], axis)
    return x


@lowers("aten.tril.default")
def tril(x: Value, diagonal: Dim) -> Value:
    return ops.select(positions(x, -1) <= positions(x, -2) + diagonal, x, 0)


@lowers("aten.triu.default")
def triu(x: Value, diagonal: Dim) -> Value:
    return ops.select(positions(x, -1) >= positions(x, -2) + diagonal, x, 0)


def _diagonal_axes(rank: int, dim1: int, dim2: int) -> list[int]:
    pair = [dim1 % rank, dim2 % rank]
    return [*(axis for axis in range(rank) if axis not in pair), *pair]


@lowers("aten.diagonal.default", "aten.diagonal_copy.default")
def diagonal(x: Value, offset: int, dim1: int, dim2: int) -> Value:
    """Row `i` of the square around the diagonal is read at column `i`."""
    x = ops.transpose(x, _diagonal_axes(x.ndim, dim1, dim2))
    top, left = sizes.minimum(max(-offset, 0), x.shape[-2]), sizes.minimum(max(offset, 0), x.shape[-1])
    count = sizes.minimum(x.shape[-2] - top, x.shape[-1] - left)
    square = narrow(narrow(x, -2, top, count), -1, left, count)
    return compound.squeeze(ops.gather(square, positions(square, -2), -1), -1)


@lowers("aten.diagonal_scatter.default")
def diagonal_scatter(x: Value, y: Value, offset: int, dim1: int, dim2: int) -> Value:
    order = _diagonal_axes(x.ndim, dim1, dim2)
    x, top = ops.transpose(x, order), sizes.minimum(max(-offset, 0), x.shape[dim1])
    by_row = compound.unsqueeze(compound.pad(cast(y, x.dtype), [top], [x.shape[-2] - top - y.shape[-1]]), -1)
    written = ops.select(compare(positions(x, -1), positions(x, -2) + offset, "eq"), by_row, x)
    return ops.transpose(written, shapes.inverse(order))


@lowers("aten.unfold.default")
def unfold(x: Value, dim: int, size: int, step: int) -> Value:
    if not x.ndim:
        return narrow(reshape(x, [1]), 0, 0, size)
    count = (x.shape[dim] - size) // step + 1
    return stack([narrow(x, dim, tap, count, step) for tap in range(size)], -1)
