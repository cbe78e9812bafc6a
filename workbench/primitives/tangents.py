"""The derivative of each primitive.

A rule takes the op's result `y`, its inputs, their tangents and its parameters, and gives the tangent of `y`. It must
be linear in the tangents, so that it can be transposed.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.primitives.compound import filling, narrow, pad, pointwise, repeat_op, widen
from workbench.primitives.ops import cast, cos, exp, log, reduce, select, sin, sqrt
from workbench.primitives.rewriting import Zero, dense
from workbench.primitives.rules import Rules
from workbench.primitives.value import Op, Value, compare, is_float, reshape

aten = torch.ops.aten
Ints = Sequence[int]
RULES = Rules()  # by primitive or, for a `pointwise` op, by its ATen function
tangent_of = RULES.register

LINEAR = {"reshape", "broadcast", "transpose", "flip", "roll", "split", "concat", "slice_select", "slice_assign"}
LINEAR |= {"gather", "scatter_add", "cumsum", "select", "cast"}
BILINEAR = ("matmul", "convolution", "convolution_transpose")
FLAT = {"stop_gradient", "compare", aten.div.Tensor_mode}
FLAT |= {getattr(aten, name).default for name in ("sign", "floor", "ceil", "round", "trunc")}


def linear(op: Op, tangents: Sequence[Value]) -> list[Value]:
    """A linear op is its own derivative. Indices and conditions stay as they are."""
    return repeat_op(op, [dense(dx) if is_float(x) else x for x, dx in zip(op.inputs, tangents, strict=True)])


def bilinear(op: Op, tangents: Sequence[Value]) -> list[Value]:
    """The product rule."""
    (a, b), (da, db), zero = op.inputs, tangents, Zero.like(op.output)
    from_a = zero if isinstance(da, Zero) else repeat_op(op, [da, b])[0]
    from_b = zero if isinstance(db, Zero) else repeat_op(op, [a, db])[0]
    return [from_a + from_b]


@tangent_of("add")
def add(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    return da + db


@tangent_of("sub")
def sub(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    return da - db


@tangent_of("neg")
def neg(y: Value, x: Value, dx: Value) -> Value:
    return -dx


@tangent_of("mul")
def mul(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    return da * b + a * db


@tangent_of("div")
def div(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    return (da - y * db) / b


@tangent_of("pow")
def power(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    """Where `y` is flat in an operand, the formula would give 0 times infinity."""
    if isinstance(n := filling(b), float):
        return da * (n * a ** (n - 1)) if n else Zero.like(y)
    by_base = b * a ** select(compare(b, 0, "eq"), 0, b - 1)
    by_exponent = y * log(select(select(b >= 0, compare(a, 0, "eq"), False), 1, a))
    return da * by_base + db * by_exponent


@tangent_of("maximum")
def maximum(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    return select(a > b, dense(da), select(a < b, dense(db), (da + db) * 0.5))


@tangent_of("minimum")
def minimum(y: Value, a: Value, b: Value, da: Value, db: Value) -> Value:
    return select(a < b, dense(da), select(a > b, dense(db), (da + db) * 0.5))


@tangent_of("sqrt")
def square_root(y: Value, x: Value, dx: Value) -> Value:
    return dx / (2 * y)


@tangent_of("tanh")
def tanh(y: Value, x: Value, dx: Value) -> Value:
    return dx * (1 - y**2)


@tangent_of("exp")
def exponential(y: Value, x: Value, dx: Value) -> Value:
    return dx * y


@tangent_of("log")
def logarithm(y: Value, x: Value, dx: Value) -> Value:
    return dx / x


@tangent_of("erf")
def erf(y: Value, x: Value, dx: Value) -> Value:
    return dx * (2 / math.sqrt(math.pi) * exp(-(x**2)))


@tangent_of("sin")
def sine(y: Value, x: Value, dx: Value) -> Value:
    return dx * cos(x)


@tangent_of("cos")
def cosine(y: Value, x: Value, dx: Value) -> Value:
    return dx * -sin(x)


@tangent_of("sigmoid")
def sigmoid(y: Value, x: Value, dx: Value) -> Value:
    return dx * (y * (1 - y))


@tangent_of("relu")
def relu(y: Value, x: Value, dx: Value) -> Value:
    """Asking `y` lets the engine forget `x`."""
    return select(y <= 0, 0, dx)


@tangent_of("reduce")
def reduction(y: Value, x: Value, dx: Value, *, axes: Ints, keepdim: bool, op: str) -> Value:
    """A sum or mean is linear. An extreme moves with the mean of the elements that reach it."""
    if op in ("sum", "mean"):
        return reduce(dx, axes, keepdim, op)
    reaches = compare(x, reshape(y, [1 if axis in axes else size for axis, size in enumerate(x.shape)]), "eq")
    total = reduce(select(reaches, widen(dx), 0), axes, keepdim)  # the count may be past a half's range
    return cast(total / reduce(cast(reaches, total.dtype), axes, keepdim), x.dtype)


@tangent_of("max_pool")
def max_pool(y: Value, x: Value, dx: Value, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Value:
    """One axis at a time, the taps of the window compete and the tangent follows the winner. It needs no scatter."""
    x, dx = pad(x, padding, padding, -math.inf), pad(dx, padding, padding)
    for axis in range(-1, -len(window) - 1, -1):
        taps = [(axis, tap * dilation[axis], y.shape[axis], stride[axis]) for tap in range(window[axis])]
        best, d_best = narrow(x, *taps[0]), narrow(dx, *taps[0])
        for tap in taps[1:]:
            rival = narrow(x, *tap)
            wins = rival > best
            best, d_best = select(wins, rival, best), select(wins, narrow(dx, *tap), d_best)
        x, dx = best, d_best
    return dx


# ATen functions that are kept whole, with their slopes at `x`, where they give `y`.
SLOPES: dict[Any, Callable[[Value, Value], Value]] = {
    aten.abs.default: lambda x, y: pointwise(aten.sign.default, x),
    aten.log1p.default: lambda x, y: 1 / (1 + x),
    aten.log2.default: lambda x, y: 1 / (x * math.log(2)),
    aten.log10.default: lambda x, y: 1 / (x * math.log(10)),
    aten.expm1.default: lambda x, y: exp(x),
    aten.exp2.default: lambda x, y: y * math.log(2),
    aten.tan.default: lambda x, y: 1 + y**2,
    aten.sinh.default: lambda x, y: pointwise(aten.cosh.default, x),
    aten.cosh.default: lambda x, y: pointwise(aten.sinh.default, x),
    aten.asin.default: lambda x, y: 1 / sqrt(1 - x**2),
    aten.acos.default: lambda x, y: -1 / sqrt(1 - x**2),
    aten.atan.default: lambda x, y: 1 / (1 + x**2),
    aten.asinh.default: lambda x, y: 1 / sqrt(x**2 + 1),
    aten.acosh.default: lambda x, y: 1 / sqrt(x**2 - 1),
    aten.atanh.default: lambda x, y: 1 / (1 - x**2),
    aten.erfc.default: lambda x, y: -2 / math.sqrt(math.pi) * exp(-(x**2)),
    aten.erfinv.default: lambda x, y: math.sqrt(math.pi) / 2 * exp(y**2),
}


@tangent_of(*SLOPES)
def chain_rule(y: Value, x: Value, dx: Value, *, target: Any, **_: Any) -> Value:
    return dx * SLOPES[target](x, y)


@tangent_of(aten.atan2.default)
def atan2(y: Value, a: Value, b: Value, da: Value, db: Value, **_: Any) -> Value:
    """At the origin, which has no angle, the derivative is taken as 0."""
    radius_squared = a**2 + b**2
    return (da * b - db * a) / select(compare(radius_squared, 0, "eq"), 1, radius_squared)


@tangent_of(aten.remainder.Tensor, aten.fmod.Tensor)
def remainder(y: Value, a: Value, b: Value, da: Value, db: Value, **_: Any) -> Value:
    return da - db * pointwise(aten.round.default, (a - y) / b)
