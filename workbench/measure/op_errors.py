"""Each op's local and accumulated error, a chunk of steps at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import fx

from workbench.errors import EngineError
from workbench.graph.program import specs
from workbench.measure import memory, parts
from workbench.measure.distance import error, extent, number
from workbench.measure.reference import Reference, last_uses
from workbench.measure.running import Run, Tensors
from workbench.network.layers import Network
from workbench.steps.step import Step
from workbench.trace.schema import OpMeasurement

Start = Callable[[Network], Run]


class OpErrors:
    """Three runs go through the graph together, and each drops a result after its last use."""

    def __init__(self, reference: Reference, start: Start) -> None:
        self.reference, self._start = reference, start
        self.ops: list[OpMeasurement] = []
        self._walk = reference.walk()
        self._finished = dict(zip(reference.program.ops, last_uses(reference.program), strict=True))
        self._steps: dict[str, Step] = {}
        self._tapped: Tensors = dict(reference.inputs)  # by tensor name, as the conversion computes them
        self._fed: Tensors = dict(reference.inputs)  # the reference's, in the conversion's dtypes
        self._rounded: dict[str, Any] = {}  # the same by node name, with sizes and constants

    def measure(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Takes the next steps, and yields each one twice as the work goes on."""
        chained, apart = self._start(parts.chained(steps)), self._start(parts.apart(steps))
        self._steps |= {step.name: step for step in steps}
        self._tapped |= chained(self._tapped)
        del chained
        self._fed |= {name: self._tapped[name] for step in steps for name in parts.taps(step).keys() - step.aliases}
        for step, (_, expected) in zip(steps, itertools.islice(self._walk, len(steps)), strict=True):
            self.ops.append(self._accumulated(step, expected))
            fed = parts.as_inputs(step, expected)
            self._fed |= fed
            self._rounded[step.name] = parts.result(step, fed) if specs(step.node) else expected
            self._drop(step.node, self._tapped)
            yield step
        alone = self._alone(apart)
        for step, measured in zip(steps, self.ops[len(self.ops) - len(steps) :], strict=True):
            if alone is not None and specs(step.node):
                expected = self.reference.call(step.node, self._rounded)
                measured["local_error"] = number(error(parts.result(step, alone), expected))
            self._drop(step.node, self._fed)
            for name in self._finished[step.node]:
                del self._rounded[name]
            yield step

    def outputs(self) -> tuple[list[Any], list[Any]]:
        """After the last chunk: the flat outputs with every op tapped, and the reference's."""
        names = [each.name for each in self.reference.program.graph.output_node().all_input_nodes]
        tapped = {name: parts.result(self._steps[name], self._tapped) for name in names if name in self._steps}
        return self.reference.outputs(tapped), next(self._walk)[1]

    def _accumulated(self, step: Step, expected: Any) -> OpMeasurement:
        actual = parts.result(step, self._tapped)
        seen, is_tensor = extent(actual), bool(specs(step.node))
        return {
            "name": step.name,
            "local_error": None,
            "error": number(error(actual, expected)) if is_tensor else None,
            "min": seen.low,
            "max": seen.high,
            "nonfinite": seen.nonfinite if is_tensor else None,
            "group": None,
        }

    def _alone(self, apart: Run) -> Tensors | None:
        try:
            return apart(self._fed)
        except EngineError as failure:
            # A size that the data decides can differ between the conversion and the reference.
            if memory.is_exhausted(failure) or not any(step.size_sources for step in self._steps.values()):
                raise
            return None

    def _drop(self, node: fx.Node, tensors: Tensors) -> None:
        for name in self._finished[node]:
            for tensor in self._steps[name].aliases:
                del tensors[tensor]
