"""Arithmetic, comparisons and logic."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends.paddle.rules.table import Tensors, rule


def _unary(op: str, function: Callable[[Tensor], Tensor]) -> None:
    @rule(op)
    def as_in_pytorch(x: Tensor) -> Tensor:
        return function(x)


def _binary(op: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @rule(op)
    def as_in_pytorch(x: Tensor, y: Tensor) -> Tensor:
        return function(x, y)


for _op in (
    *("abs", "ceil", "floor", "trunc", "reciprocal", "square", "sqrt", "rsqrt", "erf", "sigmoid", "relu"),
    *("exp", "expm1", "log", "log2", "log10", "log1p", "isnan", "isinf", "isfinite", "logical_not", "bitwise_not"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
):
    _unary(_op, getattr(torch, _op))
for _op in (
    *("add", "maximum", "minimum", "remainder", "floor_divide"),
    *("logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"),
):
    _binary(_op, getattr(torch, _op))
_binary("subtract", torch.sub)
_binary("multiply", torch.mul)
_binary("elementwise_pow", torch.pow)
_binary("less_than", torch.lt)
_binary("less_equal", torch.le)
_binary("greater_than", torch.gt)
_binary("greater_equal", torch.ge)


@rule("atan2")
def atan2(x: Tensor, y: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise Unsupported("integers give float64 in Paddle, which TensorRT lacks; cast them to float32 first")
    return torch.atan2(x, y)


@rule("sign")
def sign(x: Tensor) -> Tensor:
    """NaN stays NaN."""
    return torch.where(x.isnan(), x, x.sign()) if x.is_floating_point() else x.sign()


@rule("equal")
def equal(x: Tensor, y: Tensor) -> Tensor:
    """Floats are equal to within 1e-15, so a tiny probability equals zero."""
    return (x == y) | ((x - y).abs() < 1e-15) if x.is_floating_point() else x == y


@rule("not_equal")
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return ~equal(x, y)


@rule("divide")
def divide(x: Tensor, y: Tensor) -> Tensor:
    """Integers give an integer, rounded towards zero."""
    return x / y if x.is_floating_point() or y.is_floating_point() else torch.div(x, y, rounding_mode="trunc")


def in_type_of(x: Tensor, number: float | Tensor) -> float | Tensor:
    """Paddle casts a scalar operand to the tensor's dtype, where PyTorch would promote the tensor."""
    if isinstance(number, Tensor):
        return number.reshape(()).to(x.dtype)
    return int(number) if isinstance(number, float) and not x.is_floating_point() else number


@rule("scale")
def scale(x: Tensor, scale: float | Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    if bias and not bias_after_scale:
        x = x + in_type_of(x, bias)
    if not (isinstance(scale, float) and scale == 1):
        x = x * in_type_of(x, scale)
    return x + in_type_of(x, bias) if bias and bias_after_scale else x


@rule("pow")
def power(x: Tensor, *, y: float) -> Tensor:
    return x ** in_type_of(x, y)


@rule("round")
def round_half_to_even(x: Tensor, *, decimals: int = 0) -> Tensor:
    return torch.round(x, decimals=decimals) if decimals else torch.round(x)


@rule("clip")
def clip(x: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """A missing bound is saved as the largest float32, which other dtypes cannot hold."""
    limits = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)
    low, high = (min(max(end, limits.min), limits.max) if isinstance(end, float) else end for end in (low, high))
    return x.clamp_min(in_type_of(x, low)).clamp_max(in_type_of(x, high))


@rule("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition, x, y)


@rule("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return torch.where(mask, value.to(x.dtype), x)


@rule("add_n")
def add_n(terms: Tensors) -> Tensor:
    return functools.reduce(torch.add, terms)


@rule("cast")
def cast(x: Tensor, *, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


@rule("lerp")
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return x + weight * (y - x)
