"""Arithmetic between two operands."""

import torch

from workbench.converters.registry import converter
from workbench.converters.unary import exp2
from workbench.network import ops
from workbench.network.tensor import Operand, Scalar, Tensor, as_tensor, elementwise, result_type


def _scaled(x: Operand, alpha: Scalar, dtype: torch.dtype) -> Operand:
    if not isinstance(alpha, Tensor) and alpha == 1:
        return x
    return as_tensor(x, torch.float32 if dtype.is_floating_point else dtype) * alpha


@converter("aten.add.Tensor", "aten.add.Scalar")
def add(a: Tensor, b: Operand, alpha: Scalar) -> Tensor:
    return elementwise("SUM", a, _scaled(b, alpha, result_type(a, b)))


@converter("aten.sub.Tensor", "aten.sub.Scalar")
def sub(a: Operand, b: Operand, alpha: Scalar) -> Tensor:
    return elementwise("SUB", a, _scaled(b, alpha, result_type(a, b)))


@converter("aten.rsub.Tensor", "aten.rsub.Scalar")
def rsub(a: Tensor, b: Operand, alpha: Scalar) -> Tensor:
    return sub(b, a, alpha)


@converter("aten.mul.Tensor", "aten.mul.Scalar")
def mul(a: Tensor, b: Operand) -> Tensor:
    return a * b


@converter("aten.div.Tensor", "aten.div.Scalar", "aten.true_divide.Tensor", "aten.true_divide.Scalar")
def div(a: Tensor, b: Operand) -> Tensor:
    return a / b


@converter("aten.pow.Tensor_Scalar", "aten.pow.Tensor_Tensor", "aten.pow.Scalar")
def power(x: Operand, exponent: Operand) -> Tensor:
    """Small whole powers are products. The POW layer takes only floats, so integers are multiplied out too."""
    dtype = result_type(x, exponent)
    if isinstance(exponent, Tensor) and not exponent.rank and exponent.constant and not exponent.constant.is_weight:
        exponent = number if (number := exponent.constant.tensor.item()) % 1 == 0 else exponent
    if not dtype.is_floating_point:
        return _integer_power(as_tensor(x, dtype).as_number(), exponent).to(dtype)
    if isinstance(x, int | float) and x == 2:
        return exp2(as_tensor(exponent))
    x = as_tensor(x, torch.float32)
    if isinstance(exponent, int | float) and exponent in (1, 2, 3):
        return _integer_power(x, int(exponent))
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return x.sqrt() if exponent > 0 else 1 / x.sqrt()
    return x ** as_tensor(exponent, torch.float32)


def _integer_power(x: Tensor, exponent: Operand) -> Tensor:
    """By repeated squaring."""
    if isinstance(exponent, int) and exponent >= 0:
        if exponent < 2:
            return x if exponent else ops.full(x.shape, 1, x.dtype)
        even = _integer_power(x * x, exponent // 2)
        return even * x if exponent % 2 else even
    exponent = as_tensor(exponent, torch.int64)
    result, square, rest = as_tensor(1, x.dtype), x, abs(exponent)
    for _ in range(torch.iinfo(x.dtype).bits - 1):
        result, square, rest = ops.where(rest % 2 == 1, result * square, result), square * square, rest // 2
    return ops.where((exponent < 0) & (abs(x) != 1), 0, result)


@converter("aten.maximum.default", "aten.max.other")
def maximum(a: Tensor, b: Tensor) -> Tensor:
    return ops.maximum(a, b)


@converter("aten.minimum.default", "aten.min.other")
def minimum(a: Tensor, b: Tensor) -> Tensor:
    return ops.minimum(a, b)


@converter("aten.clamp.default", "aten.clamp.Tensor", "aten.clip.default", "aten.clip.Tensor")
def clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    dtype = result_type(x, *(bound for bound in (low, high) if bound is not None))
    return ops.clamp(x.to(dtype), low, high)


@converter("aten.clamp_min.default", "aten.clamp_min.Tensor")
def clamp_min(x: Tensor, low: Operand) -> Tensor:
    return ops.maximum(x, low)


@converter("aten.clamp_max.default", "aten.clamp_max.Tensor")
def clamp_max(x: Tensor, high: Operand) -> Tensor:
    return ops.minimum(x, high)


@converter("aten.fmax.default")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return ops.where(b.isnan() | (a > b), a, b)


@converter("aten.fmin.default")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return ops.where(b.isnan() | (a < b), a, b)


@converter("aten.square.default")
def square(x: Tensor) -> Tensor:
    return x.as_number() * x
