"""Arithmetic between two operands."""

import torch

from workbench.converters.registry import converter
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


@converter("aten.pow.Tensor_Scalar")
def power(x: Tensor, exponent: Scalar) -> Tensor:
    """Small whole powers are products, which are exact for integers too."""
    x = x.to(result_type(x, exponent))
    if not isinstance(exponent, Tensor) and exponent in (2, 3):
        wide = x.widen() if x.is_float else x
        return wide * wide if exponent == 2 else wide * wide * wide
    return x**exponent


@converter("aten.maximum.default", "aten.max.other")
def maximum(a: Tensor, b: Tensor) -> Tensor:
    return ops.maximum(a, b)


@converter("aten.minimum.default", "aten.min.other")
def minimum(a: Tensor, b: Tensor) -> Tensor:
    return ops.minimum(a, b)


@converter("aten.clamp.default", "aten.clamp.Tensor", "aten.clip.default", "aten.clip.Tensor")
def clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)
