"""Reading and writing at indices that are tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.network.shapes import indexing_order, inverse
from workbench.primitives import ops
from workbench.primitives.compound import (
    along,
    axis_of,
    flatten,
    narrow,
    opaque,
    pointwise,
    positions,
    size_from_data,
    squeeze,
    zeros_like,
)
from workbench.primitives.lowerings.table import as_value, lowers
from workbench.primitives.ops import cast, select, shape_with
from workbench.primitives.value import (
    Operand,
    Value,
    broadcast,
    common_shape,
    compare,
    current_builder,
    fill_const,
    is_float,
    reshape,
    same,
)


def take(x: Value, index: Value, axis: int) -> Value:
    """Whole slices: `index` takes the axis's place in the shape."""
    return reshape(ops.gather(x, flatten(index), axis), shape_with(x.shape, axis, *index.shape))


@lowers("aten.embedding.default")
def embedding(weight: Value, index: Value, padding_idx: int, scale_grad_by_freq: bool, sparse: bool) -> Value:
    """The padding row is read, but gets no gradient."""
    if scale_grad_by_freq:
        raise Unsupported("scale_grad_by_freq asks for something other than the derivative")
    rows = take(weight, index, 0)
    if padding_idx < 0:
        return rows
    return select(compare(reshape(index, (*index.shape, 1)), padding_idx, "eq"), ops.stop_gradient(rows), rows)


@lowers("aten.index_select.default")
def index_select(x: Value, dim: int, index: Value) -> Value:
    return ops.gather(x, flatten(index), dim) if x.ndim else x


def _cropped(x: Value, shape: Sequence[Dim], but: int | None = None) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == but or same(size, x.shape[axis]) else narrow(x, axis, 0, size)
    return x


def _with_axis(x: Value) -> Value:
    return x if x.ndim else reshape(x, [1])


@lowers("aten.gather.default")
def gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    axis = axis_of(x, dim)
    return reshape(ops.gather(_cropped(_with_axis(x), index.shape, axis), _with_axis(index), axis), index.shape)


@lowers("aten.scatter_add.default")
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    axis, whole, index = axis_of(x, dim), _with_axis(x), _with_axis(index)
    part = _cropped(whole, index.shape, axis)
    added = ops.scatter_add(part, _cropped(_with_axis(source), index.shape), index, axis)
    return reshape(ops.slice_assign(whole, added, range(part.ndim), [0] * part.ndim, part.shape), x.shape)


@lowers("aten.index_add.default")
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: float) -> Value:
    source = source if alpha == 1 else source * alpha
    return reshape(ops.scatter_add(_with_axis(x), _with_axis(source), flatten(index), dim), x.shape)


@lowers("aten.scatter_reduce.two")
def scatter_reduce(x: Value, dim: int, index: Value, source: Value, reduction: str, include_self: bool) -> Value:
    if reduction == "prod":
        raise Unsupported("a product over repeated indices has no rule in primitives")

    def count(among_x: Value, among_source: Value) -> Value:
        return scatter_add(cast(among_x, x.dtype), dim, index, cast(among_source, x.dtype))

    source = _cropped(source, index.shape)
    written = count(zeros_like(x), fill_const(source.shape, 1))
    kept = fill_const(x.shape, True, torch.bool) if include_self else compare(written, 0, "eq")
    if reduction in ("sum", "mean"):
        total = scatter_add(select(kept, x, 0), dim, index, source)
        return total if reduction == "sum" else total / (written + cast(kept, x.dtype))
    # The extreme moves with the mean of the elements that reach it.
    arguments = (ops.stop_gradient(x), dim, index, ops.stop_gradient(source), reduction)
    [best] = opaque(torch.ops.aten.scatter_reduce.two, arguments, {"include_self": include_self}, (x.dtype, x.shape))
    if not is_float(x):
        return best
    ours, theirs = select(kept, compare(x, best, "eq"), False), compare(source, gather(best, dim, index), "eq")
    moving = scatter_add(select(ours, x, 0), dim, index, select(theirs, source, 0)) / count(ours, theirs)
    is_finite = pointwise(torch.ops.aten.abs.default, best) < math.inf
    return select(is_finite, best + (moving - ops.stop_gradient(moving)), best)


@lowers("aten.masked_scatter.default")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    """The n-th true element reads the n-th of `source`."""
    shape = common_shape("masked_scatter", x=x, mask=mask)
    rank = ops.cumsum(cast(flatten(broadcast(mask, shape)), torch.int64), 0)
    return select(mask, reshape(ops.gather(flatten(source), ops.maximum(rank - 1, 0)), shape), x)


def _overwrite(x: Value, y: Value, index: Value, axis: int) -> Value:
    """Where an index repeats, the last write wins."""
    order = broadcast(positions(index, axis) + 1, index.shape)
    nothing = fill_const(shape_with(index.shape, axis, x.shape[axis]), 0, torch.int64)
    arguments = (nothing, axis, cast(index, torch.int64), order)
    [writer] = opaque(torch.ops.aten.scatter.src, arguments, {}, (torch.int64, nothing.shape))
    return select(writer > 0, ops.gather(y, ops.maximum(writer - 1, 0), axis), x)


@lowers("aten.scatter.src", "aten.scatter.value")
def scatter(x: Value, dim: int, index: Value, source: Operand) -> Value:
    axis, whole, index = axis_of(x, dim), _with_axis(x), _with_axis(index)
    part, y = _cropped(whole, index.shape, axis), as_value(source, x.dtype)
    written = _overwrite(part, _cropped(y, index.shape) if y.ndim else broadcast(y, index.shape), index, axis)
    return reshape(ops.slice_assign(whole, written, range(part.ndim), [0] * part.ndim, part.shape), x.shape)


@lowers("aten.nonzero.default")
def nonzero(x: Value) -> Value:
    """Once for each mask, so that all that it selects has one size."""
    builder = current_builder()
    if x not in builder.memo or builder.memo[x].op not in builder.ops:
        shape = size_from_data(0, sizes.bounds(sizes.product(x.shape))[1]), x.ndim
        [builder.memo[x]] = opaque(torch.ops.aten.nonzero.default, (x,), {}, (torch.int64, shape))
    return builder.memo[x]  # type: ignore[no-any-return]


def _without_mask(index: Value | None) -> Sequence[Value | None]:
    """A mask stands for the positions where it is true, along each of its axes."""
    if index is None or index.dtype is not torch.bool:
        return [index]
    return [squeeze(column, 1) for column in ops.split(nonzero(index), index.ndim, 1)]


@lowers("aten.masked_select.default")
def masked_select(x: Value, mask: Value) -> Value:
    shape = common_shape("masked_select", x=x, mask=mask)
    return index(_with_axis(broadcast(x, shape)), [_with_axis(broadcast(mask, shape))])


def _flat_index(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], int, Value, Value]:
    """The indexed axes as one: the order of the axes, where that one is, `x` in that form, and the index into it."""
    given: dict[int, Value] = {}
    for axis, each in enumerate(part for index in indices for part in _without_mask(index)):
        if each is not None:
            each = cast(each, torch.int64)
            given[axis] = select(each < 0, each + x.shape[axis], each)
    axes = list(given)
    flat = given[axes[0]]
    for axis in axes[1:]:
        flat = flat * x.shape[axis] + given[axis]
    order = indexing_order(axes, x.ndim)
    first = order.index(axes[0])
    return order, first, flatten(ops.transpose(x, order), first, first + len(axes) - 1), flat


@lowers("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    _, axis, x, flat = _flat_index(x, indices)
    return take(x, flat, axis)


@lowers("aten.index_put.default", "aten._unsafe_index_put.default")
def index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Any:
    mask = indices[-1]
    if mask is not None and mask.dtype is torch.bool and len(indices) == 1 and values.ndim <= x.ndim - mask.ndim:
        mask = reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        return select(mask, x + values if accumulate else values, x)
    order, axis, merged, flat = _flat_index(x, indices)
    y = broadcast(cast(values, x.dtype), shape_with(merged.shape, axis, *flat.shape))
    flat = flatten(flat)
    y, flat = reshape(y, shape_with(merged.shape, axis, flat.shape[0])), along(flat, axis, merged.ndim)
    written = ops.scatter_add(merged, y, flat, axis) if accumulate else _overwrite(merged, y, flat, axis)
    return ops.transpose(reshape(written, [x.shape[i] for i in order]), inverse(order))
