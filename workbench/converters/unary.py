"""Functions of one element."""

import math
from collections.abc import Sequence

import torch

from workbench.converters.registry import converter
from workbench.network import ops
from workbench.network.tensor import Tensor


def _direct(name: str, op: str) -> None:
    @converter(f"aten.{name}.default")
    def unary(x: Tensor) -> Tensor:
        return x.unary(op)


def _rounding(name: str) -> None:
    @converter(f"aten.{name}.default")
    def rounding(x: Tensor) -> Tensor:
        """Integers are whole already, and must not pass through floats."""
        return x.unary(name.upper()) if x.is_float else x


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh")
for _name in ("exp", "log", "sqrt", "erf", *_TRIGONOMETRIC):
    _direct(_name, _name.upper())
_direct("reciprocal", "RECIP")
for _name in ("floor", "ceil", "round"):
    _rounding(_name)


@converter("aten.neg.default")
def negative(x: Tensor) -> Tensor:
    return -x


@converter("aten.abs.default")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@converter("aten.rsqrt.default")
def rsqrt(x: Tensor) -> Tensor:
    return x.widen().sqrt().unary("RECIP")


@converter("aten.isnan.default")
def isnan(x: Tensor) -> Tensor:
    return x.isnan()


@converter("aten.isinf.default")
def isinf(x: Tensor) -> Tensor:
    return abs(x) == math.inf if x.is_float else ops.full(x.shape, False)


@converter("aten.isfinite.default")
def isfinite(x: Tensor) -> Tensor:
    return abs(x) < math.inf if x.is_float else ops.full(x.shape, True)


@converter("aten.nan_to_num.default")
def nan_to_num(x: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Tensor:
    if not x.is_float:
        return x
    largest = torch.finfo(x.dtype).max
    result = ops.where(x == math.inf, largest if posinf is None else posinf, x)
    result = ops.where(x == -math.inf, -largest if neginf is None else neginf, result)
    return ops.where(x.isnan(), nan or 0, result)


@converter("aten.trunc.default", "aten.fix.default")
def trunc(x: Tensor) -> Tensor:
    return x.trunc()


@converter("aten.sign.default", "aten.sgn.default")
def sign(x: Tensor) -> Tensor:
    """The sign of NaN is 0."""
    return x if x.dtype is torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@converter("aten.signbit.default")
def signbit(x: Tensor) -> Tensor:
    """Only its reciprocal tells -0.0 from 0.0."""
    return (x < 0) | (1 / x.widen() < 0)


@converter("aten.log2.default")
def log2(x: Tensor) -> Tensor:
    return _logarithm(x, 2)


@converter("aten.log10.default")
def log10(x: Tensor) -> Tensor:
    return _logarithm(x, 10)


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact at powers of the base, since `floor(log2(x))` is common and would be one off."""
    result = x.widen().log() / math.log(base)
    whole = result.unary("ROUND")
    return ops.where(whole_power(base, whole) == x.widen(), whole, result)


@converter("aten.exp2.default")
def exp2(x: Tensor) -> Tensor:
    whole = ops.clamp(x.widen().floor(), -126, 127)
    return whole_power(2, whole) * 2 ** (x - whole)


def whole_power(base: int, exponent: Tensor) -> Tensor:
    """For a whole exponent, kept to float32's range. It is read from a table, since POW may be one bit off."""
    low, high = math.ceil(-126 / math.log2(base)), math.ceil(128 / math.log2(base)) - 1
    table = ops.as_tensor([float(base) ** power for power in range(low, high + 1)])
    return table.take(0, ops.clamp(exponent.to(torch.int32), low, high) - low)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    first, *rest = coefficients
    return first + x * (polynomial(x, rest) if len(rest) > 1 else rest[0])


@converter("aten.log1p.default")
def log1p(x: Tensor) -> Tensor:
    """Near 0, `1 + x` would lose the digits of `x`, so a series takes over."""
    x = x.widen()
    ratio = x / (2 + x)
    return ops.where(abs(x) < 0.25, ratio * polynomial(ratio * ratio, [2, 2 / 3, 2 / 5, 2 / 7]), (1 + x).log())


@converter("aten.expm1.default")
def expm1(x: Tensor) -> Tensor:
    x = x.widen()
    return ops.where(abs(x) < 0.25, x * polynomial(x, [1 / math.factorial(n) for n in range(1, 7)]), x.exp() - 1)


@converter("aten.atan2.default")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle in the first quadrant, mirrored by the two signs."""
    y, x = y.widen(), x.widen()
    angle = ops.where(abs(y) == abs(x), ops.where(y == 0, 0.0, math.pi / 4), abs(y / x).unary("ATAN"))
    angle = ops.where(signbit(x), math.pi - angle, angle)
    return ops.where(signbit(y), -angle, angle)


@converter("aten.hypot.default")
def hypot(a: Tensor, b: Tensor) -> Tensor:
    """Scaled by the longer side, so that no square overflows."""
    a, b = abs(a.widen()), abs(b.widen())
    long, short = ops.maximum(a, b), ops.minimum(a, b)
    ratio = ops.where(long == 0, 0, short / long)
    return ops.where((a == math.inf) | (b == math.inf), math.inf, long * (1 + ratio * ratio).sqrt())


@converter("aten.angle.default")
def angle(x: Tensor) -> Tensor:
    return ops.where(x.isnan(), math.nan, ops.where(x < 0, math.pi, 0.0))
