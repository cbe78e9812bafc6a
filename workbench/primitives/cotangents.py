"""The transpose of each linear primitive.

A rule takes the cotangent `dy` of the op's result, then its inputs and parameters, and gives a cotangent for each
input. The inputs that the op is linear in are `Unknown`: only their shapes can be read.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.network.shapes import inverse
from workbench.primitives import ops
from workbench.primitives.compound import flatten, pad, spatial_slice, swap, widen, zeros_like
from workbench.primitives.ops import flip, reduce, select
from workbench.primitives.rewriting import dense
from workbench.primitives.rules import Rules
from workbench.primitives.value import Value, apply, broadcast, reshape, same

Ints = Sequence[int]
Cotangents = Sequence[Value | None]
RULES = Rules()
transpose_of = RULES.register
# These are linear in all their floating-point inputs together. The others are in one at a time.
JOINTLY_LINEAR = ("add", "sub", "select", "concat", "slice_assign", "scatter_add")


class Unknown(Value):
    __slots__ = ()


@transpose_of("add")
def add(dy: Value, a: Value, b: Value) -> Cotangents:
    return dy, dy


@transpose_of("sub")
def sub(dy: Value, a: Value, b: Value) -> Cotangents:
    return dy, -dy


@transpose_of("neg")
def neg(dy: Value, x: Value) -> Cotangents:
    return [-dy]


@transpose_of("mul")
def mul(dy: Value, a: Value, b: Value) -> Cotangents:
    return (dy * b, None) if isinstance(a, Unknown) else (None, a * dy)


@transpose_of("div")
def div(dy: Value, a: Value, b: Value) -> Cotangents:
    if isinstance(b, Unknown):
        raise Unsupported("it divides by a variable")
    return dy / b, None


@transpose_of("select")
def choose(dy: Value, condition: Value, a: Value, b: Value) -> Cotangents:
    return None, select(condition, dy, 0), select(condition, 0, dy)


@transpose_of("cast")
def cast(dy: Value, x: Value, *, dtype: torch.dtype) -> Cotangents:
    return [ops.cast(dy, x.dtype)]


@transpose_of("reshape")
def reshape_back(dy: Value, x: Value, *, shape: Sequence[Dim]) -> Cotangents:
    return [reshape(dy, x.shape)]


@transpose_of("broadcast")
def sum_copies(dy: Value, x: Value, *, shape: Sequence[Dim]) -> Cotangents:
    """Copying and summing are each other's transposes."""
    return [reduce(dy, [axis for axis, size in enumerate(shape) if not same(size, x.shape[axis])], keepdim=True)]


@transpose_of("reduce")
def copy_sum(dy: Value, x: Value, *, axes: Ints, keepdim: bool, op: str) -> Cotangents:
    """Summing and copying are each other's transposes."""
    if op not in ("sum", "mean"):
        raise Unsupported(f"it takes the {op} of a variable")
    dy = reshape(dy, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
    if op == "mean":  # the count may be past a half's range
        dy = ops.cast(widen(dy) / sizes.product(x.shape[axis] for axis in axes), x.dtype)
    return [broadcast(dy, x.shape)]


@transpose_of("cumsum")
def cumsum(dy: Value, x: Value, *, axis: int) -> Cotangents:
    return [flip(ops.cumsum(flip(dy, [axis]), axis), [axis])]


@transpose_of("transpose")
def transpose(dy: Value, x: Value, *, axes: Ints) -> Cotangents:
    return [ops.transpose(dy, inverse(axes))]


@transpose_of("flip")
def flip_back(dy: Value, x: Value, *, axes: Ints) -> Cotangents:
    return [flip(dy, axes)]


@transpose_of("roll")
def roll(dy: Value, x: Value, *, shift: Dim, axis: int) -> Cotangents:
    return [ops.roll(dy, -shift, axis)]


@transpose_of("split")
def split(dy: Sequence[Value], x: Value, *, sizes: Sequence[Dim], axis: int) -> Cotangents:
    return [ops.concat([dense(piece) for piece in dy], axis)]


@transpose_of("concat")
def concat(dy: Value, *parts: Value, axis: int) -> Cotangents:
    return ops.split(dy, [part.shape[axis] for part in parts], axis)


@transpose_of("slice_select")
def slice_select(dy: Value, x: Value, **where: Any) -> Cotangents:
    return [apply("slice_assign", [zeros_like(x), dy], x.shape, **where)]


@transpose_of("slice_assign")
def slice_assign(dy: Value, x: Value, y: Value, **where: Any) -> Cotangents:
    """What was overwritten had no effect."""
    return apply("slice_assign", [dy, zeros_like(y)], x.shape, **where), apply("slice_select", [dy], y.shape, **where)


@transpose_of("gather")
def gather(dy: Value, x: Value, index: Value, *, axis: int) -> Cotangents:
    return ops.scatter_add(zeros_like(x), dy, index, axis), None


@transpose_of("scatter_add")
def scatter_add(dy: Value, x: Value, y: Value, index: Value, *, axis: int) -> Cotangents:
    return dy, ops.gather(dy, index, axis), None


@transpose_of("matmul")
def matmul(dy: Value, a: Value, b: Value) -> Cotangents:
    if isinstance(a, Unknown):
        return ops.matmul(dy, swap(b)), None
    if b.ndim == a.ndim:
        return None, ops.matmul(swap(a), dy)
    # One matrix served the whole batch. TensorRT fails to build this if the rows are merged before they are moved.
    a, dy = (flatten(ops.transpose(x, [-1, *range(x.ndim - 1)]), 1) for x in (a, dy))
    return None, swap(ops.matmul(dy, swap(a)))


@transpose_of("convolution")
def convolution(dy: Value, x: Value, weight: Value, *, groups: int, **steps: Ints) -> Cotangents:
    """The last elements of `x` may be in no window. Output padding puts them back."""
    if isinstance(weight, Unknown):
        return None, _weight_gradient(dy, x, weight, groups, **steps)
    axes = zip(x.shape[2:], weight.shape[2:], steps["stride"], steps["padding"], steps["dilation"], strict=True)
    left_over = [(size + 2 * margin - gap * (taps - 1) - 1) % step for size, taps, step, margin, gap in axes]
    params = {**steps, "output_padding": tuple(left_over), "groups": groups}
    return apply("convolution_transpose", [dy, weight], x.shape, **params), None


@transpose_of("convolution_transpose")
def convolution_transpose(
    dy: Value, x: Value, weight: Value, *, groups: int, output_padding: Sequence[Dim], **steps: Ints
) -> Cotangents:
    if isinstance(weight, Unknown):
        return None, _weight_gradient(x, dy, weight, groups, **steps)
    return spatial_slice(ops.convolution(dy, weight, **steps, groups=groups), x.shape[2:]), None


def _weight_gradient(
    dy: Value, x: Value, weight: Value, groups: int, stride: Ints, padding: Ints, dilation: Ints
) -> Value:
    """Each tap of the window met a strided slice of `x`. One matrix product sums over the batch and the positions."""
    x, count = pad(x, padding, padding), dy.shape[0] * sizes.product(dy.shape[2:])
    offsets = itertools.product(
        *(range(0, int(taps) * gap, gap) for taps, gap in zip(weight.shape[2:], dilation, strict=True))
    )
    met = [
        reshape(swap(spatial_slice(x, dy.shape[2:], starts, stride), 0, 1), (x.shape[1], 1, count))
        for starts in offsets
    ]
    columns = reshape(ops.concat(met, 1), (groups, weight.shape[1] * len(met), count))
    rows = reshape(swap(dy, 0, 1), (groups, weight.shape[0] // groups, count))
    return reshape(ops.matmul(rows, swap(columns)), weight.shape)
