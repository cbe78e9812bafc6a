"""Holds one step's result against its op, on the very inputs that the step was given."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from workbench.graph.program import specs
from workbench.measure.distance import Distance, distance, extent, pairs
from workbench.measure.reference import Reference, Values, floats, graph_dtype, is_stair
from workbench.steps.precision import Precision
from workbench.steps.step import Step

# One rounding's largest relative error. That of float32 allows for sums in another order and for library functions.
UNITS = {torch.float32: 5e-6, torch.float16: 2**-11, torch.bfloat16: 2**-8}
ROUNDINGS = 4  # how many an op may make


@dataclass(frozen=True)
class Judgement:
    """`problem` is None, "wrong", "overflow", "underflow" or "rounding". Only "wrong" is not the dtype's doing."""

    error: float
    tolerance: float
    dtype: torch.dtype
    problem: str | None = None


class Judge:
    """An op may be off by a few roundings of its result, or by a few times what rounding its inputs would do."""

    def __init__(self, reference: Reference, precision: Precision, units: dict[torch.dtype, float] = UNITS) -> None:
        self.reference, self.precision, self.units = reference, precision, units

    def __call__(self, step: Step, values: Values, actual: Any, expected: Any) -> Judgement:
        """`expected` is the reference's result on `values`."""
        node, dtype = step.node, self.dtype(step, actual)
        unit, both = self.units[dtype], pairs(actual, expected)
        found = [distance(*pair) for pair in both]
        rounds = [theirs.is_floating_point() and not is_stair(node) for _, theirs in both]
        allowed = [ROUNDINGS * unit * each.scale * can for each, can in zip(found, rounds, strict=True)]
        if _excess(found, allowed) is not None:
            for moved in self._moved_by_rounding(node, values, expected, unit):
                allowed = [max(a, ROUNDINGS * m * can) for a, m, can in zip(allowed, moved, rounds, strict=True)]
        if (worst := _excess(found, allowed)) is None:
            error = max((each.relative for each in found), default=0.0)
            tolerance = max((Distance(a, d.scale).relative for a, d in zip(allowed, found, strict=True)), default=0.0)
            return Judgement(error, tolerance, dtype)
        problem = self._problem(node, values, expected, worst, both[worst][0], dtype)
        return Judgement(found[worst].relative, Distance(allowed[worst], found[worst].scale).relative, dtype, problem)

    def dtype(self, step: Step, actual: Any) -> torch.dtype:
        """The coarsest that the step reads or gives. Those inside its layers do not count: they are being judged."""
        used = [each.dtype for each in floats(actual)]
        for argument in step.node.all_input_nodes:
            used += [self.precision.argument_dtype(step.node, argument, s.dtype) or s.dtype for s in specs(argument)]
        return max((each for each in used if each in UNITS), key=UNITS.__getitem__, default=torch.float32)

    def _moved_by_rounding(self, node: fx.Node, values: Values, expected: Any, unit: float) -> Iterator[list[float]]:
        """How far each result moves when every input is off by one rounding, one way and then the other."""
        for direction in (unit, -unit):
            signs = torch.Generator(self.reference.device).manual_seed(0)

            def nudge(x: torch.Tensor, by: float = direction, signs: torch.Generator = signs) -> torch.Tensor:
                sign = torch.randint(2, x.shape, generator=signs, device=x.device, dtype=torch.float64) * 2 - 1
                return x.double() * (1 + by * sign)

            nudged = self.reference.arguments(node, values, nudge)
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                gaps = [distance(*pair).gap for pair in pairs(self.reference.call(node, nudged), expected)]
                yield [gap if math.isfinite(gap) else 0.0 for gap in gaps]

    def _problem(
        self, node: fx.Node, values: Values, expected: Any, position: int, actual: torch.Tensor, dtype: torch.dtype
    ) -> str:
        exact = pairs(expected, expected)[position][1]
        if dtype is not torch.float32 and extent(actual).nonfinite > extent(exact).nonfinite:
            return "overflow"

        def cast(argument: fx.Node, x: torch.Tensor) -> torch.Tensor:
            return x.to(self.precision.argument_dtype(node, argument, graph_dtype(argument, x)) or x.dtype)

        try:
            eager = pairs(self.reference.call_as(node, values, cast), expected)[position][0].to(actual.dtype)
        except (RuntimeError, TypeError, AssertionError):  # PyTorch lacks the op in this dtype
            eager = exact.to(actual.dtype)
        if actual.shape != exact.shape:  # the data decides it
            return "rounding" if eager.shape == actual.shape else "wrong"
        if distance(actual, exact).gap > ROUNDINGS * distance(eager, exact).gap:
            return "wrong"
        given = floats([exact, *(self.reference.value(each, values) for each in node.all_input_nodes)])
        sizes, limits = [extent(each).magnitude for each in given], torch.finfo(dtype)
        if any(size > limits.max for size in sizes) or not math.isfinite(distance(actual, exact).gap):
            return "overflow"
        return "underflow" if any(0 < size < 16 * limits.smallest_normal for size in sizes) else "rounding"


def _excess(found: list[Distance], allowed: list[float]) -> int | None:
    """The position of the worst result that is beyond what it is allowed."""
    beyond = [position for position, each in enumerate(found) if each.gap > allowed[position]]
    return max(beyond, key=lambda position: found[position].relative, default=None)
