"""Activations and other functions whose plain formulas have the wrong derivative at a corner, or none."""

import math

import torch

from workbench.primitives import ops
from workbench.primitives.compound import pointwise, widen
from workbench.primitives.lowerings.arithmetic import clamp, logical_and, logical_or
from workbench.primitives.lowerings.table import lowers, promoted
from workbench.primitives.ops import select
from workbench.primitives.value import Operand, Value, compare

aten = torch.ops.aten


@lowers("aten.hardtanh.default", "aten.relu6.default")
def hardtanh(x: Value, low: float = 0, high: float = 6) -> Value:
    """Unlike `clamp`, flat at its bounds."""
    return select(x <= low, low, select(x >= high, high, x))


@lowers("aten.hardsigmoid.default")
def hardsigmoid(x: Value) -> Value:
    return hardtanh(widen(x) + 3) / 6


@lowers("aten.hardswish.default")
def hardswish(x: Value) -> Value:
    return widen(x) * hardsigmoid(x)


@lowers("aten.gelu.default")
def gelu(x: Value, approximate: str) -> Value:
    x = widen(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


@lowers("aten.silu.default")
def silu(x: Value) -> Value:
    x = widen(x)
    return x * ops.sigmoid(x)


@lowers("aten.softplus.default")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """The branch that is not taken must not overflow, or its derivative would be 0 times infinity."""
    x = widen(x)
    linear = x * beta > threshold
    return select(linear, x, pointwise(aten.log1p.default, ops.exp(select(linear, 0, x * beta))) / beta)


@lowers("aten.elu.default")
def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = widen(x)
    below = pointwise(aten.expm1.default, select(x > 0, 0, x * input_scale))
    return select(x > 0, x * scale, below * (alpha * scale))


@lowers("aten.log_sigmoid.default")
def log_sigmoid(x: Value) -> Value:
    x = widen(x)
    return select(x < 0, x, 0) - pointwise(aten.log1p.default, ops.exp(select(x < 0, x, -x)))


@lowers("aten.logaddexp.default")
def logaddexp(a: Value, b: Value) -> Value:
    a, b = map(widen, promoted(a, b))
    high, low = select(a < b, b, a), select(a < b, a, b)
    gap = select(compare(pointwise(aten.abs.default, high), math.inf, "eq"), 0, low - high)
    return high + pointwise(aten.log1p.default, ops.exp(gap))


@lowers("aten.sinc.default")
def sinc(x: Value) -> Value:
    """At 0 it is the start of its series."""
    angle, at_zero = math.pi * widen(x), compare(x, 0, "eq")
    safe = select(at_zero, 1, angle)
    return select(at_zero, 1 - angle**2 / 6, ops.sin(safe) / safe)


@lowers("aten.xlogy.Tensor", "aten.xlogy.Scalar_Self", "aten.xlogy.Scalar_Other")
def xlogy(a: Operand, b: Operand) -> Value:
    a, b = promoted(a, b, to_float=True)
    return a * ops.log(select(_zero_times_unbounded(a, b, 0), 1, b))


@lowers("aten.special_xlog1py.default", "aten.special_xlog1py.self_scalar", "aten.special_xlog1py.other_scalar")
def xlog1py(a: Operand, b: Operand) -> Value:
    a, b = promoted(a, b, to_float=True)
    return a * pointwise(aten.log1p.default, select(_zero_times_unbounded(a, b, -1), 0, b))


def _zero_times_unbounded(a: Value, b: Value, pole: float) -> Value:
    return logical_and(compare(a, 0, "eq"), logical_or(b <= pole, b >= math.inf))


@lowers("aten.binary_cross_entropy.default")
def binary_cross_entropy(p: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    """PyTorch keeps the logarithms above -100 and, where `p` saturates, the slope's denominator above 1e-12."""
    p, target = widen(p), widen(target)
    saturated, frozen = p * (1 - p) < 1e-12, ops.stop_gradient(p)
    inside = select(saturated, frozen, p)
    yes, no = (clamp(each, -100) for each in (ops.log(inside), pointwise(aten.log1p.default, -inside)))
    loss = select(saturated, (p - frozen) * (frozen - target) / 1e-12, 0) - target * yes - (1 - target) * no
    loss = loss if weight is None else loss * widen(weight)
    return ops.reduce(loss, op="mean" if reduction == 1 else "sum") if reduction else loss
