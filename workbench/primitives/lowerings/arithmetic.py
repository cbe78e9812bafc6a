"""Ops on single elements. Where a function has a corner, its rule gives the corner PyTorch's derivative."""

from typing import Any

import torch

from workbench.primitives import ops
from workbench.primitives.compound import pointwise, widen
from workbench.primitives.lowerings.table import as_value, lowers, numbers, promoted
from workbench.primitives.meanings import COMPARISONS, UNARY
from workbench.primitives.ops import cast, select
from workbench.primitives.value import Operand, Value, compare, elementwise

aten = torch.ops.aten


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


@lowers("aten.add.Tensor", "aten.add.Scalar")
def add(a: Operand, b: Operand, alpha: float = 1) -> Value:
    a, b = numbers(a, b)
    return ops.add(a, _scaled(b, alpha))


@lowers("aten.sub.Tensor", "aten.sub.Scalar")
def sub(a: Operand, b: Operand, alpha: float = 1) -> Value:
    a, b = numbers(a, b)
    return ops.sub(a, _scaled(b, alpha))


@lowers("aten.rsub.Tensor", "aten.rsub.Scalar")
def rsub(a: Value, b: Operand, alpha: float) -> Value:
    return sub(b, a, alpha)


@lowers("aten.mul.Tensor", "aten.mul.Scalar")
def mul(a: Operand, b: Operand) -> Value:
    return ops.mul(*numbers(a, b))


@lowers("aten.div.Tensor", "aten.div.Scalar", "aten.true_divide.Tensor", "aten.true_divide.Scalar")
def div(a: Operand, b: Operand) -> Value:
    return ops.div(*numbers(a, b, to_float=True))


@lowers("aten.div.Tensor_mode", "aten.div.Scalar_mode")
def rounded_div(a: Operand, b: Operand, rounding_mode: str | None) -> Value:
    if rounding_mode is None:
        return div(a, b)
    return pointwise(aten.div.Tensor_mode, *promoted(a, b), rounding_mode=rounding_mode)


@lowers("aten.floor_divide.default", "aten.floor_divide.Scalar")
def floor_divide(a: Operand, b: Operand) -> Value:
    return rounded_div(a, b, "floor")


@lowers("aten.reciprocal.default")
def reciprocal(x: Value) -> Value:
    return div(1, x)


@lowers("aten.rsqrt.default")
def rsqrt(x: Value) -> Value:
    return 1 / ops.sqrt(widen(x))


@lowers("aten.pow.Tensor_Scalar", "aten.pow.Tensor_Tensor", "aten.pow.Scalar")
def power(a: Operand, b: Operand) -> Value:
    return ops.pow(*numbers(a, b))


@lowers("aten.maximum.default", "aten.max.other")
def maximum(a: Operand, b: Operand) -> Value:
    return ops.maximum(*numbers(a, b))


@lowers("aten.minimum.default", "aten.min.other")
def minimum(a: Operand, b: Operand) -> Value:
    return ops.minimum(*numbers(a, b))


@lowers("aten.fmax.default")
def fmax(a: Value, b: Value) -> Value:
    a, b = promoted(a, b)
    return select(logical_or(a >= b, compare(b, b, "ne")), a, b)


@lowers("aten.fmin.default")
def fmin(a: Value, b: Value) -> Value:
    a, b = promoted(a, b)
    return select(logical_or(a <= b, compare(b, b, "ne")), a, b)


@lowers("aten.clamp.default", "aten.clamp.Tensor", "aten.clip.default", "aten.clip.Tensor", "aten.clamp_min")
def clamp(x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    """At a bound, `x` keeps the derivative. From PyTorch 2.14 on, a number takes it and a tensor shares it."""
    for given, beyond, reached, extreme in ((low, "lt", "le", ops.maximum), (high, "gt", "ge", ops.minimum)):
        if given is None:
            continue
        x, bound = numbers(x, given)
        if torch.__version__ < "2.14":
            x = select(compare(x, bound, beyond), bound, x)
        else:
            x = extreme(x, bound) if isinstance(given, Value) else select(compare(x, bound, reached), bound, x)
    return x


@lowers("aten.clamp_max")
def clamp_max(x: Value, high: Operand) -> Value:
    return clamp(x, None, high)


def _primitive(name: str) -> None:
    @lowers(f"aten.{name}.default")
    def unary(x: Value) -> Value:
        return elementwise(name, x=numbers(x, to_float=name not in ("neg", "relu"))[0])


def _kept(name: str, to_float: bool) -> None:
    target = getattr(aten, name).default

    @lowers(target)
    def function(*operands: Operand) -> Value:
        """No primitive, but it works on single elements and has a derivative of its own."""
        return pointwise(target, *promoted(*operands, to_float=to_float))


for _name in UNARY:
    _primitive(_name)
for _name in ("log1p", "expm1", "tan", "sinh", "cosh", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"):
    _kept(_name, to_float=True)
for _name in ("log2", "log10", "exp2", "erfc", "erfinv"):
    _kept(_name, to_float=True)
for _name in ("abs", "sign", "floor", "ceil", "round", "trunc"):
    _kept(_name, to_float=False)


@lowers("aten.remainder.Tensor", "aten.remainder.Scalar", "aten.remainder.Scalar_Tensor")
def remainder(a: Operand, b: Operand) -> Value:
    return pointwise(aten.remainder.Tensor, *promoted(a, b))


@lowers("aten.fmod.Tensor", "aten.fmod.Scalar")
def fmod(a: Operand, b: Operand) -> Value:
    return pointwise(aten.fmod.Tensor, *promoted(a, b))


def _comparison(name: str) -> None:
    @lowers(f"aten.{name}.Tensor", f"aten.{name}.Scalar")
    def comparison(a: Operand, b: Operand) -> Value:
        a, b = numbers(a, b)
        return compare(a, b, name)


for _name in COMPARISONS:
    _comparison(_name)


@lowers("aten.where.self", "aten.where.ScalarSelf", "aten.where.ScalarOther", "aten.where.Scalar")
def where(condition: Value, a: Operand, b: Operand) -> Value:
    return select(cast(condition, torch.bool), *promoted(a, b))


@lowers("aten.masked_fill.Scalar", "aten.masked_fill.Tensor")
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    return select(mask, as_value(value, x.dtype), x)


@lowers("aten.logical_not.default")
def logical_not(x: Value) -> Value:
    return compare(x, False, "eq")


@lowers("aten.logical_and.default")
def logical_and(a: Value, b: Value) -> Value:
    return select(cast(a, torch.bool), cast(b, torch.bool), False)


@lowers("aten.logical_or.default")
def logical_or(a: Value, b: Value) -> Value:
    return select(cast(a, torch.bool), True, cast(b, torch.bool))


def _bitwise(name: str, logical: Any) -> None:
    @lowers(*(f"aten.{op}.{kind}" for op in (f"bitwise_{name}", f"__{name}__") for kind in ("Tensor", "Scalar")))
    def bitwise(a: Value, b: Operand) -> Any:
        a, b = promoted(a, b)
        return logical(a, b) if a.dtype is torch.bool else pointwise(getattr(aten, f"bitwise_{name}").Tensor, a, b)


_bitwise("and", logical_and)
_bitwise("or", logical_or)
