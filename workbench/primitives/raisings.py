"""Each primitive in ATen, in the form that suits TensorRT.

A rule takes the primitive's result `y` for its type, then its inputs and parameters. What it gives need only broadcast
to the shape of `y`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.primitives.aten import Lazy, aten, call, current, emit_call, made_by, permuted, reshaped
from workbench.primitives.meanings import REDUCTIONS, UNARY, filled
from workbench.primitives.ops import shape_with
from workbench.primitives.value import Number, Value, is_float

Ints = Sequence[int]
Dims = Sequence[Dim]
Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
_DEVICE = torch.device("cpu")  # a graph runs on its inputs' device, wherever it names one
_TABLE_GROWTH = 8  # how many times larger than its data a table of indices may be


def raising(*primitives: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return add


# Element by element


@raising("fill_const")
def fill_const(y: Value, *, shape: Dims, value: Number, dtype: torch.dtype) -> Value:
    return call(aten.scalar_tensor.default, value, dtype=dtype, device=_DEVICE, shape=(), gives=dtype)


@raising("iota")
def iota(y: Any, *, length: Dim) -> Value:
    return call(aten.arange.default, length, device=_DEVICE, shape=[length], gives=torch.int64)


@raising("broadcast")
def broadcast(y: Value, x: Lazy, *, shape: Dims) -> Value:
    """Nothing yet: most readers broadcast by themselves."""
    return x.stored


@raising("stop_gradient")
def stop_gradient(y: Value, x: Lazy) -> Value:
    return call(aten.detach.default, x.stored)


@raising(*UNARY)
def unary(y: Value, x: Lazy) -> Value:
    assert y.op is not None
    return call(getattr(aten, y.op.primitive).default, x.stored)


@raising("add")
def add(y: Value, a: Lazy, b: Lazy) -> Value:
    a, b = (a, b) if a.number is None else (b, a)
    return a.stored if b.number == 0 else call(aten.add.Tensor, a.stored, b.operand)


@raising("sub")
def sub(y: Value, a: Lazy, b: Lazy) -> Value:
    if a.number is not None:
        return call(aten.rsub.Scalar, b.stored, a.number)
    return call(aten.sub.Tensor, a.stored, b.operand)


@raising("mul")
def mul(y: Value, a: Lazy, b: Lazy) -> Value:
    a, b = (a, b) if a.number is None else (b, a)
    return a.stored if b.number == 1 else call(aten.mul.Tensor, a.stored, b.operand)


@raising("div")
def div(y: Value, a: Lazy, b: Lazy) -> Value:
    return call(aten.reciprocal.default, b.stored) if a.number == 1 else call(aten.div.Tensor, a.stored, b.operand)


@raising("pow")
def power(y: Value, a: Lazy, b: Lazy) -> Value:
    if b.number is None:
        return call(aten.pow.Tensor_Tensor, a.stored, b.stored)
    if b.number == -0.5:
        return call(aten.rsqrt.default, a.stored)
    return a.stored if b.number == 1 else call(aten.pow.Tensor_Scalar, a.stored, b.number)


@raising("maximum")
def maximum(y: Value, a: Lazy, b: Lazy) -> Value:
    return call(aten.maximum.default, a.stored, b.stored)


@raising("minimum")
def minimum(y: Value, a: Lazy, b: Lazy) -> Value:
    return call(aten.minimum.default, a.stored, b.stored)


@raising("compare")
def compare(y: Value, a: Lazy, b: Lazy, *, op: str) -> Value:
    overloads = getattr(aten, op)
    return call(overloads.Tensor if b.number is None else overloads.Scalar, a.stored, b.operand, gives=torch.bool)


@raising("select")
def select(y: Value, condition: Lazy, a: Lazy, b: Lazy) -> Value:
    """A mask that hides nothing, or everything, costs nothing."""
    if (known := condition.known) is not None:
        distinct = known[tuple(slice(None if stride else 1) for stride in known.stride())]
        if distinct.all() or not distinct.any():
            return a.stored if distinct.all() else b.stored
    if b.number is not None:
        return call(aten.where.ScalarOther, condition.stored, a.stored, b.number)
    if a.number is not None:
        return call(aten.where.ScalarSelf, condition.stored, a.number, b.stored)
    return call(aten.where.self, condition.stored, a.stored, b.stored)


@raising("cast")
def cast(y: Any, x: Lazy, *, dtype: torch.dtype) -> Value:
    return call(aten.to.dtype, x.stored, dtype, gives=dtype)


@raising("pointwise")
def pointwise(y: Value, *inputs: Lazy, target: Any, args: Any, kwargs: Any) -> Value:
    """Unless the operands share a dtype, ATen's type promotion must see their ranks."""
    mixed = len({each.stored.dtype for each in inputs}) > 1
    args, kwargs = filled((args, kwargs), [each.ranked if mixed else each.stored for each in inputs])
    return call(target, *args, **kwargs, gives=y.dtype)


@raising("opaque")
def opaque(y: Value, *inputs: Lazy, target: Any, args: Any, kwargs: Any, axes: Any, reason: Any, **rest: Any) -> Any:
    assert y.op is not None
    args, kwargs = filled((args, kwargs), [each.whole for each in inputs])
    return emit_call(target, args, kwargs, [(each.dtype, each.shape) for each in y.op.outputs], **rest)


# Rearranging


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
    return [_slice(x.whole_along([axis]), axis, a, a + size, 1, size) for a, size in zip(starts, sizes, strict=True)]


@raising("concat")
def concat(y: Value, *parts: Lazy, axis: int) -> Value:
    return call(aten.cat.default, [part.whole for part in parts], axis, shape=y.shape)


def _slice(x: Value, axis: int, start: Dim, end: Dim, stride: int, count: Dim) -> Value:
    return call(aten.slice.Tensor, x, axis, start, end, stride, shape=shape_with(x.shape, axis, count))


def _padded(x: Value, before: Dims, after: Dims, value: Any = 0) -> Value:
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
        part = _slice(part, axis, *where, y.shape[axis])  # type: ignore[arg-type,call-arg]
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
            gaps = _padded(column, [0] * column.ndim, shape_with([0] * y.ndim, axis, 0, stride - 1), x.number)
            result = reshaped(gaps, shape_with(shape, axis, count * stride))
        before[axis], after[axis] = start, y.shape[axis] - start - count * stride
    return _padded(result, before, after, x.number)


def _write(x: Value, part: Value, windows: list[tuple[int, Dim, Dim, int]]) -> Value:
    (axis, *where), *rest = windows
    if rest:
        part = _write(_slice(x, *windows[0], part.shape[axis]), part, rest)
    return call(aten.slice_scatter.default, x, part, axis, *where, shape=x.shape)


# Indices


def _vector(index: Lazy, axis: int) -> Value | None:
    """The index as a vector, if it is the same along every other axis."""
    ranked = index.whole_along([axis])
    return reshaped(ranked, [ranked.shape[axis]]) if set(shape_with(ranked.shape, axis)) <= {1} else None


def _spread(index: Lazy, shape: Dims) -> Value:
    wide = index.stored if index.stored.dtype is torch.int64 else cast(None, index, dtype=torch.int64)
    return Lazy(Value("", torch.int64, tuple(shape)), wide).whole


def _take(x: Value, axis: int, vector: Value) -> Value:
    shape = shape_with(x.shape, axis, vector.shape[0])
    return call(aten.index_select.default, x, axis, vector, shape=shape, gives=x.dtype)


@raising("gather")
def gather(y: Value, x: Lazy, index: Lazy, *, axis: int) -> Value:
    if (vector := _vector(index, axis)) is not None:
        return _take(x.whole_along([axis]), axis, vector)
    return call(aten.gather.default, x.whole, axis, _spread(index, y.shape), shape=y.shape, gives=y.dtype)


@raising("scatter_add")
def scatter_add(y: Value, x: Lazy, part: Lazy, index: Lazy, *, axis: int) -> Value:
    """TensorRT's scatter cannot add, so the general op is the last resort."""
    vector, zeros = _vector(index, axis), Lazy(x.source, fill_const(y, shape=(), value=0, dtype=y.dtype))
    if index.shape[axis] == 1:
        places = reshaped(iota(None, length=y.shape[axis]), shape_with([1] * y.ndim, axis, y.shape[axis]))
        here = call(aten.eq.Tensor, places, index.stored, gives=torch.bool)
        added = call(aten.where.ScalarOther, here, part.stored, zeros.number)
    elif _never_repeats(index.source):
        added = call(aten.scatter.src, zeros.whole, axis, _spread(index, part.shape), part.whole, shape=y.shape)
    elif vector is not None and (table := _sources(index, axis, y.shape[axis])) is not None:
        added = _sum_sources(part.whole_along([axis]), axis, table)
    elif vector is not None:
        return call(aten.index_add.default, x.whole, axis, vector, part.whole, shape=y.shape)
    else:
        return call(aten.scatter_add.default, x.whole, axis, _spread(index, part.shape), part.whole, shape=y.shape)
    return add(y, x, Lazy(y, added))


def _never_repeats(index: Value) -> bool:
    return index.op is not None and index.op.params.get("target") in (aten.topk.default, aten.sort.stable)


def _sources(index: Lazy, axis: int, size: Dim) -> torch.Tensor | None:
    """For a constant index, a row for each place that lists who writes to it, filled up with one past the last."""
    if (known := index.known) is None or not isinstance(size, int) or not known.numel():
        return None
    places, order = known[shape_with([0] * known.ndim, axis, slice(None))].long().sort(stable=True)  # type: ignore[arg-type]
    counts = places.bincount(minlength=size)
    if size * int(counts.max()) > _TABLE_GROWTH * (size + len(places)):
        return None
    table = places.new_full((size, int(counts.max())), len(places))
    table[places, torch.arange(len(places), device=places.device) - (counts.cumsum(0) - counts)[places]] = order
    return table


def _sum_sources(part: Value, axis: int, table: torch.Tensor) -> Value:
    """Each place gathers what is written to it. The filling reads an added zero."""
    part = _padded(part, [0] * part.ndim, shape_with([0] * part.ndim, axis, 1))
    read = _take(part, axis, current().weight(table.flatten(), "sources"))
    if table.shape[1] == 1:
        return read
    rows = reshaped(read, shape_with(part.shape, axis, *table.shape))
    return _summed(rows, [axis + 1], False, shape_with(part.shape, axis, len(table)))


# Combining elements


def _keeping(x: Value) -> dict[str, Any]:
    """ATen's sums of integers would be int64."""
    return {} if is_float(x) else {"dtype": x.dtype}


def _summed(x: Value, axes: Ints, keepdim: bool, shape: Dims) -> Value:
    return call(aten.sum.dim_IntList, x, list(axes), keepdim, shape=shape, **_keeping(x))


@raising("reduce")
def reduce(y: Value, x: Lazy, *, axes: Ints, keepdim: bool, op: str) -> Value:
    whole = x.whole_along(axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(whole.shape) if keepdim or axis not in axes]
    if op == "sum":
        return _summed(whole, axes, keepdim, shape)
    target = aten.mean.dim if op == "mean" else getattr(aten, REDUCTIONS[op]).default
    return call(target, whole, list(axes), keepdim, shape=shape)


@raising("cumsum")
def cumsum(y: Value, x: Lazy, *, axis: int) -> Value:
    return call(aten.cumsum.default, x.whole_along([axis]), axis, **_keeping(y))


@raising("matmul")
def matmul(y: Value, a: Lazy, b: Lazy) -> Value:
    """Only the summed axis must be whole."""
    left, right = a.whole_along([-1]), b.whole_along([-2])
    batch = [left.shape[i] if right.ndim == 2 or left.shape[i] != 1 else right.shape[i] for i in range(y.ndim - 2)]
    shape = (*batch, left.shape[-2], right.shape[-1])
    if right.ndim == 2 and (swapped := made_by(right, aten.permute.default)):
        return call(aten.linear.default, left, swapped[0], shape=shape)
    return call(aten.matmul.default, left, right, shape=shape)


@raising("convolution")
def convolution(y: Value, x: Lazy, weight: Lazy, *, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Value:
    target = getattr(aten, f"conv{len(stride)}d").default
    return call(target, x.whole, weight.whole, None, list(stride), list(padding), list(dilation), groups, shape=y.shape)


@raising("convolution_transpose")
def convolution_transpose(
    y: Value, x: Lazy, weight: Lazy, *, stride: Ints, padding: Ints, dilation: Ints, output_padding: Dims, groups: int
) -> Value:
    """With no stride it is a convolution by the mirrored window, for which TensorRT has faster kernels."""
    count, w = len(stride), weight.whole
    margins = [gap * (taps - 1) - pad for gap, taps, pad in zip(dilation, w.shape[2:], padding, strict=True)]
    if set(stride) == {1} and set(output_padding) == {0} and all(isinstance(m, int) and m >= 0 for m in margins):
        by_group = reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))
        w = reshaped(permuted(by_group, [0, 2, 1, *range(3, count + 3)]), (y.shape[1], by_group.shape[1], *w.shape[2:]))
        w = call(aten.flip.default, w, list(range(2, count + 2))) if set(w.shape[2:]) != {1} else w
        target = getattr(aten, f"conv{count}d").default
        return call(target, x.whole, w, None, list(stride), margins, list(dilation), groups, shape=y.shape)
    # The layer's output padding is fixed, so a dynamic one is made at its largest and cut.
    most = [sizes.bounds(each)[1] for each in output_padding]
    surplus = [0, 0, *(a - b for a, b in zip(most, output_padding, strict=True))]
    settings = list(stride), list(padding), list(dilation), True, most, groups
    shape = [size + more for size, more in zip(y.shape, surplus, strict=True)]
    result = call(aten.convolution.default, x.whole, w, None, *settings, shape=shape)
    for axis, more in enumerate(surplus):
        result = result if more == 0 else _slice(result, axis, 0, y.shape[axis], 1, y.shape[axis])
    return result


@raising("max_pool")
def max_pool(y: Value, x: Lazy, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Value:
    target = getattr(aten, f"max_pool{len(window)}d").default
    return call(target, x.whole, list(window), list(stride), list(padding), list(dilation), shape=y.shape)
