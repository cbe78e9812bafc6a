"""Reductions and matrix products."""

from typing import Any

from workbench.primitives.aten import Lazy, aten, call, made_by
from workbench.primitives.meanings import REDUCTIONS
from workbench.primitives.raisings.table import Dims, Ints, raising
from workbench.primitives.value import Value, is_float


def _keeping(x: Value) -> dict[str, Any]:
    """ATen's sums of integers would be int64."""
    return {} if is_float(x) else {"dtype": x.dtype}


def summed(x: Value, axes: Ints, keepdim: bool, shape: Dims) -> Value:
    return call(aten.sum.dim_IntList, x, list(axes), keepdim, shape=shape, **_keeping(x))


@raising("reduce")
def reduce(y: Value, x: Lazy, *, axes: Ints, keepdim: bool, op: str) -> Value:
    whole = x.whole_along(axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(whole.shape) if keepdim or axis not in axes]
    if op == "sum":
        return summed(whole, axes, keepdim, shape)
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
