"""Constants, and primitives that work element by element."""

from typing import Any

import torch

from workbench.graph.sizes import Dim
from workbench.primitives.aten import Lazy, aten, call, current, emit_call
from workbench.primitives.meanings import UNARY, filled, unexpanded
from workbench.primitives.raisings.table import Dims, raising
from workbench.primitives.value import Number, Value

_DEVICE = torch.device("cpu")  # a graph runs on its inputs' device, wherever it names one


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
        distinct = unexpanded(known)
        if distinct.all() or not distinct.any():
            current().folds.add(condition.source, known)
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
