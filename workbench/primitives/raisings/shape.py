"""Primitives that rearrange elements."""

from typing import Any

from workbench.graph.sizes import Dim
from workbench.primitives.aten import Lazy, aten, call, permuted, reshaped
from workbench.primitives.ops import shape_with
from workbench.primitives.raisings.table import Dims, Ints, raising
from workbench.primitives.value import Value


@raising("reshape")
def reshape(y: Value, x: Lazy, *, shape: Dims) -> Value:
    """Adding or dropping axes of size 1 keeps a broadcast pending."""
    if not x.stored.ndim:
        return x.stored
    if [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
        return reshaped(x.whole, shape)
    padded = (1,) * (len(x.shape) - x.stored.ndim) + x.stored.shape
    stored = iter([ours for ours, size in zip(padded, x.shape, strict=True) if size != 1])
    target = tuple(1 if size == 1 else next(stored) for size in shape)
    return x.stored if target == (1,) * (len(target) - x.stored.ndim) + x.stored.shape else reshaped(x.stored, target)


@raising("transpose")
def transpose(y: Value, x: Lazy, *, axes: Ints) -> Value:
    return permuted(x.ranked, axes)


@raising("flip")
def flip(y: Value, x: Lazy, *, axes: Ints) -> Value:
    return call(aten.flip.default, x.ranked, list(axes))


@raising("roll")
def roll(y: Value, x: Lazy, *, shift: Dim, axis: int) -> Value:
    return call(aten.roll.default, x.ranked, [shift], [axis])


@raising("split")
def split(y: Value, x: Lazy, *, sizes: Dims, axis: int) -> list[Value]:
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [sliced(x.whole_along([axis]), axis, a, a + size, 1, size) for a, size in zip(starts, sizes, strict=True)]


@raising("concat")
def concat(y: Value, *parts: Lazy, axis: int) -> Value:
    return call(aten.cat.default, [part.whole for part in parts], axis, shape=y.shape)


def sliced(x: Value, axis: int, start: Dim, end: Dim, stride: int, count: Dim) -> Value:
    return call(aten.slice.Tensor, x, axis, start, end, stride, shape=shape_with(x.shape, axis, count))


def padded(x: Value, before: Dims, after: Dims, value: Any = 0) -> Value:
    """By an amount for every axis, which crops where it is negative."""
    shape = [a + size + b for a, size, b in zip(before, x.shape, after, strict=True)]
    amounts = [amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair]
    while amounts[-2:] == [0, 0]:
        del amounts[-2:]
    return call(aten.constant_pad_nd.default, x, amounts, value, shape=shape) if amounts else x


@raising("slice_select")
def slice_select(y: Value, x: Lazy, *, axes: Ints, starts: Dims, ends: Dims, strides: Ints) -> Value:
    part = x.whole_along(axes)
    for axis, *where in zip(axes, starts, ends, strides, strict=True):
        part = sliced(part, axis, *where, y.shape[axis])  # type: ignore[arg-type,call-arg]
    return part


@raising("slice_assign")
def slice_assign(y: Value, x: Lazy, part: Lazy, *, axes: Ints, starts: Dims, ends: Dims, strides: Ints) -> Value:
    """Writing into a constant is padding, with a stride also between the elements."""
    if x.number is None:
        return _write(x.whole, part.whole, list(zip(axes, starts, ends, strides, strict=True)))
    result = part.whole_along(axes)
    before: list[Dim] = [0] * y.ndim
    after: list[Dim] = [0] * y.ndim
    for axis, start, stride in zip(axes, starts, strides, strict=True):
        shape, count = result.shape, result.shape[axis]
        if stride > 1:
            column = reshaped(result, shape_with(shape, axis, count, 1))
            gaps = padded(column, [0] * column.ndim, shape_with([0] * y.ndim, axis, 0, stride - 1), x.number)
            result = reshaped(gaps, shape_with(shape, axis, count * stride))
        before[axis], after[axis] = start, y.shape[axis] - start - count * stride
    return padded(result, before, after, x.number)


def _write(x: Value, part: Value, windows: list[tuple[int, Dim, Dim, int]]) -> Value:
    (axis, *where), *rest = windows
    if rest:
        part = _write(sliced(x, *windows[0], part.shape[axis]), part, rest)
    return call(aten.slice_scatter.default, x, part, axis, *where, shape=x.shape)
