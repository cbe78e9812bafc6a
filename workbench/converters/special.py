"""Special functions that TensorRT lacks. Each is brought to a smooth one on a short range, which a polynomial fits."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import special

from workbench.converters.registry import converter
from workbench.converters.unary import polynomial
from workbench.network import ops
from workbench.network.tensor import Tensor

Exact = Callable[[torch.Tensor], torch.Tensor]


def _fitted(exact: Exact, x: Tensor, end: float, degree: int) -> Tensor:
    """`exact` from 0 to `end`, as a Chebyshev series. Its terms come from PyTorch, in float64."""
    series = np.polynomial.Chebyshev.interpolate(lambda at: exact(torch.from_numpy(at)).numpy(), degree, [0, end])
    terms: list[float] = np.real(series.coef).tolist()
    twice = x * (4 / end) - 2
    last = older = ops.as_tensor(0.0)
    for term in reversed(terms[1:]):  # Clenshaw's recurrence
        last, older = twice * last - older + term, last
    return twice * last / 2 - older + terms[0]


def _erfcx_of_size(x: Tensor) -> Tensor:
    t = 2 / (2 + abs(x))
    return t * _fitted(lambda t: special.erfcx(2 / t - 2) / t, t, 1, 12)


@converter("aten.special_erfcx.default")
def erfcx(x: Tensor) -> Tensor:
    x = x.widen()
    tail = _erfcx_of_size(x)
    return ops.where(x < 0, 2 * (x * x).exp() - tail, tail)


@converter("aten.erfc.default")
def erfc(x: Tensor) -> Tensor:
    """`1 - erf(x)` would be 0 from x = 4 on."""
    x = x.widen()
    tail = _erfcx_of_size(x) * (-x * x).exp()
    return ops.where(x < 0, 2 - tail, tail)


def _inverse_erf(x: Tensor, margin: Tensor) -> Tensor:
    """`margin` is `1 - x * x`, given apart since it holds the digits that `x` loses near 1."""

    def over_x(depth: torch.Tensor) -> torch.Tensor:
        size = (-(-(depth**2)).expm1()).sqrt()
        quantile: torch.Tensor = special.ndtri((-(depth**2)).exp() / (1 + size) / 2)
        return -quantile / math.sqrt(2) / size

    return ops.where(margin == 0, math.inf, _fitted(over_x, ops.maximum(-margin.log(), 0).sqrt(), 10.2, 32)) * x


@converter("aten.erfinv.default")
def erfinv(x: Tensor) -> Tensor:
    x = x.widen()
    return _inverse_erf(x, (1 - x) * (1 + x))


@converter("aten.special_ndtri.default")
def ndtri(p: Tensor) -> Tensor:
    p = p.widen()
    return _inverse_erf(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)


def _turn(x: Tensor) -> Tensor:
    """`pi * x` within a quarter turn of 0."""
    return math.pi * (x - x.unary("ROUND"))


@converter("aten.lgamma.default")
def lgamma(x: Tensor) -> Tensor:
    """A fit up to 4, Stirling's series above, and Euler's reflection below 0."""
    x = x.widen()
    size = abs(x)
    small = size * (size - 1) * _fitted(lambda y: (y + 1).lgamma() / y / (y - 1), size, 4, 15) - size.log()
    series = polynomial(1 / (x * x), [1 / 12, -1 / 360, 1 / 1260]) / size + math.log(2 * math.pi) / 2
    positive = ops.where(size < 4, small, (size - 0.5) * size.log() - size + series)
    negative = math.log(math.pi) - size.log() - abs(_turn(x).unary("SIN")).log() - positive
    return ops.where((x == math.inf) | ((x < 0) & (x == x.floor())), math.inf, ops.where(x < 0, negative, positive))


@converter("aten.digamma.default")
def digamma(x: Tensor) -> Tensor:
    x = x.widen()
    y = ops.where(x < 0, 1 - x, x)
    small = _fitted(lambda y: (y + 1).digamma(), y, 4, 16) - 1 / y
    positive = ops.where(y < 4, small, y.log() - 0.5 / y - polynomial(1 / (y * y), [0, 1 / 12, -1 / 120, 1 / 252]))
    negative = ops.where(x == x.floor(), math.nan, positive - math.pi / _turn(x).unary("TAN"))
    return ops.where(x < 0, negative, positive)


@converter("aten.special_i0e.default")
def i0e(x: Tensor) -> Tensor:
    t = 4 / (4 + abs(x.widen()))
    return t.sqrt() * _fitted(lambda t: special.i0e(4 / t - 4) / t.sqrt(), t, 1, 18)


@converter("aten.i0.default", "aten.special_modified_bessel_i0.default")
def i0(x: Tensor) -> Tensor:
    return i0e(x) * abs(x.widen()).exp()
