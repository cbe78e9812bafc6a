"""The primitives. Each checks its arguments, then adds an op to the graph or, given tensors, computes its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from workbench.graph import sizes
from workbench.graph.sizes import Dim, Shape
from workbench.network.shapes import window
from workbench.primitives.meanings import REDUCTIONS
from workbench.primitives.value import (
    Operand,
    Value,
    aligned,
    apply,
    broadcast,
    common_shape,
    elementwise,
    emit,
    is_dim,
    is_float,
    is_tensor,
    require,
    reshape,
    same,
    same_shape,
    surely,
    tensors,
)

Ints = Sequence[int]
Bounds = Sequence[Dim | None]


def shape_with(shape: Sequence[Dim], axis: int, *size: Dim) -> Shape:
    """`shape` with one axis replaced by any number of them."""
    return (*shape[:axis], *size, *shape[axis + 1 :])


def _axes(primitive: str, x: Value, axes: Any, argument: str = "axes") -> tuple[int, ...]:
    tensors(primitive, x=x)
    listed = axes if isinstance(axes, Sequence) and argument == "axes" else [axes]
    inside = all(type(axis) is int and -x.ndim <= axis < x.ndim for axis in listed)
    require(inside, primitive, argument, f"be among the {x.ndim} axes of `x`", axes)
    found = tuple(axis % x.ndim for axis in listed)
    require(len(set(found)) == len(found), primitive, argument, "name no axis twice", axes)
    return found


def _axis(primitive: str, x: Value, axis: int) -> int:
    return _axes(primitive, x, axis, "axis")[0]


def _like(primitive: str, argument: str, x: Value, dtype: torch.dtype, shape: Sequence[Dim]) -> None:
    tensors(primitive, **{argument: x})
    expected = f"be {Value('', dtype, tuple(shape)).spec}"
    require(x.dtype == dtype and same_shape(x.shape, shape), primitive, argument, expected, x)


# Element by element


def add(a: Operand, b: Operand) -> Value:
    """`a + b`. Operands have one dtype, and are broadcast against each other. One may be a number."""
    return elementwise("add", a=a, b=b)


def sub(a: Operand, b: Operand) -> Value:
    """`a - b`."""
    return elementwise("sub", a=a, b=b)


def mul(a: Operand, b: Operand) -> Value:
    """`a * b`."""
    return elementwise("mul", a=a, b=b)


def div(a: Operand, b: Operand) -> Value:
    """`a / b`, of floats."""
    return elementwise("div", a=a, b=b)


def pow(a: Operand, b: Operand) -> Value:
    """`a ** b`."""
    return elementwise("pow", a=a, b=b)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger of the two. At a tie each gets half of the derivative."""
    return elementwise("maximum", a=a, b=b)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller of the two. At a tie each gets half of the derivative."""
    return elementwise("minimum", a=a, b=b)


def neg(x: Value) -> Value:
    """`-x`."""
    return elementwise("neg", x=x)


def sqrt(x: Value) -> Value:
    """The square root."""
    return elementwise("sqrt", x=x)


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return elementwise("tanh", x=x)


def exp(x: Value) -> Value:
    """`e ** x`."""
    return elementwise("exp", x=x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    return elementwise("log", x=x)


def erf(x: Value) -> Value:
    """The error function."""
    return elementwise("erf", x=x)


def sin(x: Value) -> Value:
    """The sine."""
    return elementwise("sin", x=x)


def cos(x: Value) -> Value:
    """The cosine."""
    return elementwise("cos", x=x)


def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, whose derivative stays finite where that formula's does not."""
    return elementwise("sigmoid", x=x)


def relu(x: Value) -> Value:
    """`maximum(x, 0)`, with a derivative of 0 at 0."""
    return elementwise("relu", x=x)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    """`a` where `condition` holds, and `b` elsewhere."""
    require(is_tensor(condition) and condition.dtype is torch.bool, "select", "condition", "be boolean", condition)
    shape = common_shape("select", condition=condition, a=a, b=b)
    choices = aligned("select", shape, a=a, b=b)
    return emit("select", [broadcast(condition, shape), *choices], [(choices[0].dtype, shape)])[0]


def cast(x: Value, dtype: torch.dtype) -> Value:
    """`x` in another dtype."""
    tensors("cast", x=x)
    require(isinstance(dtype, torch.dtype), "cast", "dtype", "be a torch.dtype", dtype)
    return x if x.dtype == dtype else emit("cast", [x], [(dtype, x.shape)], dtype=dtype)[0]


def stop_gradient(x: Value) -> Value:
    """`x`, with a derivative of 0."""
    tensors("stop_gradient", x=x)
    return apply("stop_gradient", [x], x.shape) if is_float(x) else x


# Rearranging


def iota(length: Dim) -> Value:
    """0, 1, ... up to `length`, which is left out, in int64."""
    require(is_dim(length) and not surely(length < 0), "iota", "length", "be a size", length)
    return emit("iota", [], [(torch.int64, (length,))], length=length)[0]


def transpose(x: Value, axes: Ints) -> Value:
    """The result's axis `i` is the axis `axes[i]` of `x`."""
    order = _axes("transpose", x, axes)
    require(len(order) == x.ndim, "transpose", "axes", f"list all {x.ndim} axes of `x`", axes)
    return x if order == tuple(range(x.ndim)) else apply("transpose", [x], [x.shape[i] for i in order], axes=order)


def flip(x: Value, axes: Ints) -> Value:
    """Reverses the order along each of `axes`."""
    found = _axes("flip", x, axes)
    return apply("flip", [x], x.shape, axes=found) if found else x


def roll(x: Value, shift: Dim, axis: int) -> Value:
    """The result at `i` is `x` at `(i - shift) mod size`."""
    axis = _axis("roll", x, axis)
    require(is_dim(shift), "roll", "shift", "be a whole number", shift)
    return apply("roll", [x], x.shape, shift=shift, axis=axis)


def split(x: Value, sections: int | Sequence[Dim], axis: int = 0) -> list[Value]:
    """Pieces along an axis: a count of equal ones, or one for each size in a list."""
    axis = _axis("split", x, axis)
    length = x.shape[axis]
    if type(sections) is int:
        require(sections > 0 and same(length % sections, 0), "split", "sections", f"divide {length}", sections)
        pieces = (length // sections,) * sections
    else:
        pieces = tuple(sections) if isinstance(sections, Sequence) else ()
        valid = pieces and all(is_dim(size) and not surely(size < 0) for size in pieces) and same(sum(pieces), length)
        require(valid, "split", "sections", f"be a count, or sizes that add up to {length}", sections)
    types = [(x.dtype, shape_with(x.shape, axis, size)) for size in pieces]
    return [x] if len(pieces) == 1 else emit("split", [x], types, sizes=pieces, axis=axis)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    """Joins tensors that differ only in the size of `axis`."""
    valid = isinstance(parts, Sequence) and parts and all(map(is_tensor, parts))
    require(valid, "concat", "parts", "be a list of tensors", parts)
    first = parts[0]
    axis = _axis("concat", first, axis)
    for i, part in enumerate(parts):
        require(part.ndim == first.ndim, "concat", f"parts[{i}]", f"have {first.ndim} axes", part)
        _like("concat", f"parts[{i}]", part, first.dtype, shape_with(first.shape, axis, part.shape[axis]))
    shape = shape_with(first.shape, axis, sum(part.shape[axis] for part in parts))
    return first if len(parts) == 1 else apply("concat", parts, shape, axis=axis)


# Reading and writing parts


def located(shape: Sequence[Dim], windows: dict[int, tuple[Dim, Dim, int]]) -> tuple[Shape, dict[str, Any]]:
    """The shape and parameters of a slice, from a start, count and stride by axis, all inside the tensor."""
    cut = {
        axis: (start, start + sizes.maximum((count - 1) * stride + 1, 0), stride)
        for axis, (start, count, stride) in sorted(windows.items())
        if (start, count, stride) != (0, shape[axis], 1)
    }
    starts, ends, strides = (tuple(each[i] for each in cut.values()) for i in range(3))
    counts = tuple(windows[axis][1] if axis in cut else size for axis, size in enumerate(shape))
    return counts, {"axes": tuple(cut), "starts": starts, "ends": ends, "strides": strides}


def _locate(
    primitive: str, x: Value, axes: Ints, starts: Bounds, ends: Bounds, strides: Ints | None
) -> tuple[Shape, dict[str, Any]]:
    found = _axes(primitive, x, axes)
    strides = [1] * len(found) if strides is None else strides
    for name, given in (("starts", starts), ("ends", ends), ("strides", strides)):
        valid = isinstance(given, Sequence) and all(each is None or is_dim(each) for each in given)
        require(valid and len(given) == len(found), primitive, name, "list a whole number for each of `axes`", given)
    require(all(type(each) is int and each > 0 for each in strides), primitive, "strides", "be positive", strides)
    parts = zip(found, map(slice, starts, ends, strides), strict=True)
    return located(x.shape, {axis: (*window(part, x.shape[axis])[:2], part.step) for axis, part in parts})


def slice_select(x: Value, axes: Ints, starts: Bounds, ends: Bounds, strides: Ints | None = None) -> Value:
    """`x[start:end:stride]` on each of `axes`, with Python's meaning. Strides are positive."""
    shape, where = _locate("slice_select", x, axes, starts, ends, strides)
    return apply("slice_select", [x], shape, **where) if where["axes"] else x


def slice_assign(x: Value, y: Value, axes: Ints, starts: Bounds, ends: Bounds, strides: Ints | None = None) -> Value:
    """`x` with `y` in place of that slice, whose shape it has."""
    shape, where = _locate("slice_assign", x, axes, starts, ends, strides)
    _like("slice_assign", "y", y, x.dtype, shape)
    return apply("slice_assign", [x, y], x.shape, **where) if where["axes"] else y


def set_value(x: Value, value: Operand, axes: Ints, starts: Bounds, ends: Bounds, strides: Ints | None = None) -> Value:
    """`slice_assign` of a number, or of a tensor that broadcasts to the slice."""
    shape, where = _locate("set_value", x, axes, starts, ends, strides)
    part = Value("", x.dtype, shape)
    fits = same_shape(common_shape("set_value", x=part, value=value), shape)
    require(fits, "set_value", "value", f"broadcast to the slice's shape, {list(shape)}", value)
    [y] = aligned("set_value", shape, x, value=value)
    return apply("slice_assign", [x, y], x.shape, **where) if where["axes"] else y


def _index(primitive: str, x: Value, index: Value, axis: int) -> Value:
    whole = is_tensor(index) and index.dtype in (torch.int32, torch.int64)
    require(whole, primitive, "index", "be an int32 or int64 tensor", index)
    given: Any = index
    if type(given) is torch.Tensor and isinstance(size := x.shape[axis], int) and not torch.compiler.is_compiling():
        require(((given >= 0) & (given < size)).all(), primitive, "index", f"hold numbers from 0 to {size - 1}", index)
    if index.ndim == 1:
        index = reshape(index, shape_with([1] * x.ndim, axis, index.shape[0]))
    pairs = zip(shape_with(index.shape, axis), shape_with(x.shape, axis), strict=False)
    fits = index.ndim == x.ndim and all(ours == 1 or same(ours, theirs) for ours, theirs in pairs)
    require(fits, primitive, "index", f"be a vector, or broadcast to {list(x.shape)} off axis {axis}", index)
    return index


def gather(x: Value, index: Value, axis: int = 0) -> Value:
    """Reads `axis` at `index`, from 0 up: a vector picks whole slices, and a tensor of the rank of `x` elements."""
    axis = _axis("gather", x, axis)
    index = _index("gather", x, index, axis)
    return apply("gather", [x, index], shape_with(x.shape, axis, index.shape[axis]), axis=axis)


def scatter_add(x: Value, y: Value, index: Value, axis: int = 0) -> Value:
    """`x` with `y` added at the places that `gather` would read. Repeated indices add up."""
    axis = _axis("scatter_add", x, axis)
    index = _index("scatter_add", x, index, axis)
    _like("scatter_add", "y", y, x.dtype, shape_with(x.shape, axis, index.shape[axis]))
    return apply("scatter_add", [x, y, index], x.shape, axis=axis)


# Combining elements


def reduce(x: Value, axes: int | Ints | None = None, keepdim: bool = False, op: str = "sum") -> Value:
    """The "sum", "mean", "max" or "min" over `axes`, by default all. Tied extremes share the derivative."""
    tensors("reduce", x=x)
    found = tuple(sorted(_axes("reduce", x, range(x.ndim) if axes is None else axes)))
    require(isinstance(keepdim, bool), "reduce", "keepdim", "be True or False", keepdim)
    require(op in REDUCTIONS, "reduce", "op", f"be one of {', '.join(REDUCTIONS)}", op)
    require(is_float(x) or op != "mean", "reduce", "x", "be floating-point for a mean", x)
    require(op in ("sum", "mean") or all(x.shape[i] != 0 for i in found), "reduce", "x", f"not be empty for {op}", x)
    shape = [1 if axis in found else size for axis, size in enumerate(x.shape) if keepdim or axis not in found]
    return apply("reduce", [x], shape, axes=found, keepdim=keepdim, op=op) if found else x


def cumsum(x: Value, axis: int) -> Value:
    """Running sums along an axis."""
    axis = _axis("cumsum", x, axis)
    require(x.dtype is not torch.bool, "cumsum", "x", "hold numbers (use cast)", x)
    return apply("cumsum", [x], x.shape, axis=axis)


def matmul(a: Value, b: Value) -> Value:
    """Matrix products over the last two axes. The axes before them are broadcast, unless `b` is one matrix for all."""
    for name, x in (("a", a), ("b", b)):
        require(is_tensor(x) and x.ndim >= 2, "matmul", name, "be a tensor with two axes or more", x)
    require(same(a.shape[-1], b.shape[-2]), "matmul", "b", f"have {a.shape[-1]} rows, as `a` has columns", b)
    require(a.dtype == b.dtype, "matmul", "b", "have the dtype of `a`", b)
    stacks = {name: Value("", x.dtype, (*x.shape[:-2], 1, 1)) for name, x in (("a", a), ("b", b))}
    batch = common_shape("matmul", **stacks)[:-2]
    inputs = [broadcast(a, (*batch, *a.shape[-2:])), b if b.ndim == 2 else broadcast(b, (*batch, *b.shape[-2:]))]
    return apply("matmul", inputs, (*batch, a.shape[-2], b.shape[-1]))


# Windows


def _per_axis(primitive: str, x: Value, **settings: Any) -> dict[str, Any]:
    """One number may stand for every spatial axis."""
    require(is_tensor(x) and 3 <= x.ndim <= 5, primitive, "x", "have a batch, channels and 1 to 3 spatial axes", x)
    require(is_float(x), primitive, "x", "be floating-point", x)
    found = {}
    for name, given in settings.items():
        listed = tuple(given) if isinstance(given, Sequence) else (given,)
        found[name] = listed * (x.ndim - 2 if len(listed) == 1 else 1)
        lowest = 0 if "padding" in name else 1
        whole = all(type(each) is int or (name == "output_padding" and is_dim(each)) for each in listed)
        valid = whole and len(found[name]) == x.ndim - 2 and not any(surely(each < lowest) for each in listed)
        require(valid, primitive, name, f"be a whole number from {lowest} up, or {x.ndim - 2} of them", given)
    return found


def _positions(primitive: str, x: Value, span: Sequence[Dim], stride: Ints, padding: Ints, dilation: Ints) -> Shape:
    axes = zip(x.shape[2:], span, stride, padding, dilation, strict=True)
    counts = tuple((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes)
    require(not any(surely(count < 1) for count in counts), primitive, "x", "be as large as the window", x)
    return counts


def _filter(primitive: str, x: Value, weight: Value, groups: int) -> None:
    valid = is_tensor(weight) and weight.ndim == x.ndim and weight.dtype == x.dtype
    require(valid, primitive, "weight", "have the dtype and rank of `x`", weight)
    valid = type(groups) is int and groups > 0 and weight.shape[0] % groups == 0
    require(valid, primitive, "groups", f"divide {weight.shape[0]}, the first size of `weight`", groups)


def convolution(
    x: Value, weight: Value, stride: int | Ints = 1, padding: int | Ints = 0, dilation: int | Ints = 1, groups: int = 1
) -> Value:
    """As `torch.conv2d` with no bias, on 1 to 3 spatial axes. `weight` is [out, in / groups, *window]."""
    settings = _per_axis("convolution", x, stride=stride, padding=padding, dilation=dilation)
    _filter("convolution", x, weight, groups)
    fits = same(weight.shape[1] * groups, x.shape[1])
    require(fits, "convolution", "weight", f"read {x.shape[1]} channels in {groups} group(s)", weight)
    shape = (x.shape[0], weight.shape[0], *_positions("convolution", x, weight.shape[2:], **settings))
    return apply("convolution", [x, weight], shape, **settings, groups=groups)


def convolution_transpose(
    x: Value,
    weight: Value,
    stride: int | Ints = 1,
    padding: int | Ints = 0,
    dilation: int | Ints = 1,
    groups: int = 1,
    output_padding: Dim | Sequence[Dim] = 0,
) -> Value:
    """The transpose of `convolution` in `x`, as `torch.conv_transpose2d`. `weight` is [in, out / groups, *window]."""
    name = "convolution_transpose"
    settings = _per_axis(name, x, stride=stride, padding=padding, dilation=dilation, output_padding=output_padding)
    _filter(name, x, weight, groups)
    require(same(weight.shape[0], x.shape[1]), name, "weight", f"read {x.shape[1]} channels", weight)
    axes = list(zip(x.shape[2:], weight.shape[2:], *settings.values(), strict=True))
    too_much = any(surely(more >= max(step, gap)) for _, _, step, _, gap, more in axes)
    require(not too_much, name, "output_padding", "be below the stride or the dilation", output_padding)
    spatial = [(size - 1) * step + gap * (taps - 1) + 1 - 2 * pad + more for size, taps, step, pad, gap, more in axes]
    require(not any(surely(size < 1) for size in spatial), name, "padding", "leave some of the result", padding)
    return apply(name, [x, weight], (x.shape[0], weight.shape[1] * groups, *spatial), **settings, groups=groups)


def max_pool(
    x: Value, window: int | Ints, stride: int | Ints = 1, padding: int | Ints = 0, dilation: int | Ints = 1
) -> Value:
    """The maximum of each window on 1 to 3 spatial axes. The first of tied elements takes the derivative."""
    settings = _per_axis("max_pool", x, window=window, stride=stride, padding=padding, dilation=dilation)
    fits = all(2 * pad <= taps for pad, taps in zip(settings["padding"], settings["window"], strict=True))
    require(fits, "max_pool", "padding", "be at most half of the window", padding)
    return apply("max_pool", [x], (*x.shape[:2], *_positions("max_pool", x, *settings.values())), **settings)
