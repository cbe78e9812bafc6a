"""Division that rounds, and its remainders. A quotient that is one too large is a large error, so these are exact."""

import math

import torch

from workbench.converters.registry import converter
from workbench.converters.unary import whole_power
from workbench.graph.program import HALVES
from workbench.network import ops
from workbench.network.tensor import Operand, Tensor, as_tensor, elementwise, result_type

_DIGIT = 36  # bits: one digit beside a remainder of 27 fits an int64


def _operands(a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    dtype = result_type(a, b)
    working = torch.float32 if dtype.is_floating_point else dtype
    return as_tensor(a, dtype).to(working), as_tensor(b, dtype).to(working)


def _float_fmod(a: Tensor, b: Tensor) -> Tensor:
    """`a - trunc(a / b) * b` would round twice, and give 0 for 1.0 % 0.1. So this is long division in integers."""
    known = b.constant.tensor.item() if b.constant is not None and not b.rank else None
    if known is not None and known >= 1 and math.frexp(known)[0] == 0.5:
        return a - (a / b).trunc() * b  # a power of two rounds nothing
    top, bottom = abs(a), abs(b)
    lowest = ops.maximum((bottom.log() / math.log(2)).floor() - 25, -126)
    unit = whole_power(2, lowest)  # both are whole multiples of it
    divisor, rest, left = ops.maximum((bottom / unit).to(torch.int64), 1), top, as_tensor(0)
    for shift in range(7 * _DIGIT, -1, -_DIGIT):
        place = whole_power(2, lowest + shift)
        digit = ops.where(lowest + shift > 127, 0, (rest / place).floor())
        rest, left = rest - digit * place, (left * 2**_DIGIT + digit.to(torch.int64)) % divisor
    size = ops.where((top < math.inf) & (bottom > 0), left * unit, math.nan)
    return ops.where(top < bottom, a, ops.where(a < 0, -size, size))


def _crosses_zero(rest: Tensor, b: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) ^ (b < 0))


@converter("aten.fmod.Tensor", "aten.fmod.Scalar")
def fmod(a: Operand, b: Operand) -> Tensor:
    """It has the sign of `a`."""
    a, b = _operands(a, b)
    return _float_fmod(a, b) if a.is_float else a - elementwise("DIV", a, b) * b


@converter("aten.remainder.Tensor", "aten.remainder.Scalar", "aten.remainder.Scalar_Tensor")
def remainder(a: Operand, b: Operand) -> Tensor:
    """It has the sign of `b`."""
    a, b = _operands(a, b)
    if not a.is_float:
        return a % b
    rest = _float_fmod(a, b)
    return ops.where(_crosses_zero(rest, b), rest + b, rest)


@converter("aten.floor_divide.default", "aten.floor_divide.Scalar")
def floor_divide(a: Operand, b: Operand) -> Tensor:
    a, b = _operands(a if result_type(a, b) not in HALVES else as_tensor(a).widen(), b)  # a scalar is not rounded
    if not a.is_float:
        return a // b
    rest = _float_fmod(a, b)
    return ops.where(b == 0, a / b, ((a - rest) / b).unary("ROUND") - _crosses_zero(rest, b))


@converter("aten.div.Tensor_mode", "aten.div.Scalar_mode")
def divide(a: Tensor, b: Operand, rounding_mode: str | None) -> Tensor:
    if rounding_mode == "trunc":
        return elementwise("DIV", a, b).trunc()
    return floor_divide(a, b) if rounding_mode == "floor" else a / b
