"""How far one result lies from another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from workbench.trace.schema import Number

# An attention mask's "very negative" is -65504 in float16 and -3e38 in float32, and means the same in both.
_SATURATED = -65000.0
_MASKED = -9e8


@dataclass(frozen=True)
class Distance:
    """`gap` is the norm of the difference and `scale` that of the expected value. For integers both are counts."""

    gap: float
    scale: float

    @property
    def relative(self) -> float:
        return self.gap / (self.scale or 1.0)


@dataclass(frozen=True)
class Extent:
    """The range of a result's finite values, and how many are not finite."""

    low: float | None
    high: float | None
    nonfinite: int

    @property
    def magnitude(self) -> float:
        return max(abs(self.low or 0.0), abs(self.high or 0.0))


def leaves(value: Any) -> list[Any]:
    """An op's results, whether it gives one or several."""
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, list | tuple) else [value]


def pairs(actual: Any, expected: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    both = zip(leaves(actual), leaves(expected), strict=True)
    return [(a.to(b.device), b) for a, b in both if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)]


def difference(actual: torch.Tensor, expected: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """`actual - expected` and `expected` in float64, both zero where they agree on an infinity, a NaN or a mask."""
    actual, expected = actual.detach(), expected.detach().double()
    gap = actual - expected
    if not expected.numel():
        return gap, expected
    low, high = torch.stack(expected.aminmax()).tolist()
    if low > _SATURATED and high < math.inf:
        return gap, expected
    masked = (actual <= _SATURATED) & (expected <= _SATURATED) & (actual.isfinite() | (expected <= _MASKED))
    masked &= (expected <= _MASKED) | (actual > -65536)
    agreed = masked | (expected.isinf() & (actual == expected)) | (expected.isnan() & actual.isnan())
    return gap.masked_fill(agreed, 0), expected.masked_fill(agreed | ~expected.isfinite(), 0)


def distance(actual: torch.Tensor, expected: torch.Tensor) -> Distance:
    if actual.shape != expected.shape:
        return Distance(math.inf, 1.0)
    if not expected.is_floating_point():
        return Distance(float((actual != expected).sum()), expected.numel())
    gap, scale = torch.stack([torch.linalg.vector_norm(each) for each in difference(actual, expected)]).tolist()
    return Distance(math.inf if math.isnan(gap) else gap, scale)


def error(actual: Any, expected: Any) -> float:
    """The worst relative error among the results. For integers it is the fraction of elements that differ."""
    return max((distance(*pair).relative for pair in pairs(actual, expected)), default=0.0)


def extent(value: Any) -> Extent:
    bounds: list[float] = []
    nonfinite = 0
    for tensor in leaves(value):
        if isinstance(tensor, torch.Tensor) and tensor.numel():
            tensor = tensor.byte() if tensor.dtype is torch.bool else tensor
            ends = torch.stack(tensor.aminmax()).tolist()
            if not all(map(math.isfinite, ends)):
                finite = tensor[tensor.isfinite()]
                nonfinite += tensor.numel() - finite.numel()
                ends = torch.stack(finite.aminmax()).tolist() if finite.numel() else []
            bounds += map(float, ends)
    return Extent(min(bounds, default=None), max(bounds, default=None), nonfinite)


def number(value: float) -> Number:
    """As a trace holds it."""
    return value if math.isfinite(value) else "nan" if math.isnan(value) else "inf" if value > 0 else "-inf"
