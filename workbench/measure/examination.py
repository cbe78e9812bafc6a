"""One run of a conversion, with every result kept and every step judged."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from workbench.errors import ConversionError, EngineError, InputError
from workbench.graph.program import specs
from workbench.measure import memory, parts
from workbench.measure.attribution import Attribution, is_choice
from workbench.measure.distance import Extent, error, extent, leaves
from workbench.measure.judging import ROUNDINGS, UNITS, Judge, Judgement
from workbench.measure.progress import Callback, silent
from workbench.measure.reference import Reference, map_tensors
from workbench.measure.running import Run, Tensors
from workbench.network import emulator, flavour
from workbench.steps.precision import Precision
from workbench.steps.step import Step

if TYPE_CHECKING:
    from workbench.conversion import Conversion

_NEVER_HEALTHY = 0.5  # an output error


def gpu_units(c: Conversion) -> dict[torch.dtype, float]:
    """A kernel may keep parts of its work in its own dtype, and add up in another order than the emulator."""
    return {
        torch.float32: UNITS[torch.float16] if flavour.allows_tf32() else 10 * UNITS[torch.float32],
        torch.float16: UNITS[torch.float16] * (2 if c.settings.accumulate_in_fp32 else 16),
        torch.bfloat16: UNITS[torch.bfloat16] * 2,
    }


def in_float32(c: Conversion) -> dict[str, Step]:
    """The same converters' steps in float32, where a small mistake cannot pass for rounding. As many as convert."""
    in_graph = {spec.dtype for node in c.program.graph.nodes for spec in specs(node)}
    if not c.steps or not {c.settings.precision.dtype, *in_graph} & {torch.float16, torch.bfloat16}:
        return {}
    twin = c.variant("fp32")
    with contextlib.suppress(ConversionError):
        twin.run(until=c.steps[-1].name)
    return {step.name: step for step in twin.steps}


class Examination:
    """The emulator runs each step, unless `engines` pairs runs of steps with the engines that give their results.

    With `alone`, only that step runs, on the reference's values.
    """

    def __init__(
        self,
        c: Conversion,
        reference: Reference,
        engines: Iterable[tuple[Sequence[Step], Run]] | None = None,
        alone: Step | None = None,
    ) -> None:
        self.conversion, self.reference = c, reference
        self.steps = c.steps if alone is None else [alone]
        self.on_gpu = engines is not None
        self.tensors: Tensors = dict(reference.inputs)
        self.values: dict[str, Any] = {}  # by node name
        self.crash: tuple[Step, str] | None = None  # the step whose layers could not run, and why
        self.judgements: dict[str, Judgement] = {}
        self.in_float32: dict[str, Judgement] = {}  # of the steps that are wrong there too
        if alone is not None:
            self._feed(alone)
        for steps, run in engines or (([step], self._emulator(step)) for step in self.steps):
            try:
                self.tensors |= run(self.tensors)
            except (EngineError, InputError) as failure:
                if self.on_gpu or memory.is_exhausted(failure):
                    raise
                self.crash = steps[0], str(failure).rstrip(".")
                break
            for step in steps:
                is_tensor = bool(specs(step.node))
                self.values[step.name] = (
                    parts.result(step, self.tensors) if is_tensor else reference.call(step.node, self.values)
                )

    def compare(self) -> Examination:
        """Runs the reference, and holds each result against it."""
        self.errors: dict[str, float] = {}  # accumulated
        self.extents: dict[str, Extent] = {}  # the reference's
        self._choices: dict[str, Any] = {}
        if self.crash and self.reference.device.type == "cuda":
            # The inputs may be at fault, and on a GPU an index outside its axis would end all work in this process.
            Reference(self.reference.program, self.reference.inputs, torch.device("cpu")).run()
        for node, exact in self.reference.walk():
            if node.op == "output":
                self.expected: list[Any] = exact
            elif node.name in self.values:
                self.errors[node.name], self.extents[node.name] = error(self.values[node.name], exact), extent(exact)
                self._choices[node.name] = map_tensors(lambda x, node=node: x if is_choice(node, x) else None, exact)  # type: ignore[misc]
        self.error = math.inf if self.crash else error(self.outputs, self.expected)
        return self

    def judge(self, twins: Mapping[str, Step] | None = None, tell: Callback = silent) -> Examination:
        """`twins` are the steps in float32."""
        c = self.conversion
        judge = Judge(self.reference, c.settings.precision, gpu_units(c) if self.on_gpu else UNITS)
        strict = Judge(self.reference, Precision(c.program, "fp32"))
        for position, step in enumerate(self.steps):
            tell(position, len(self.steps), f"Checking {step.name}")
            if step.name not in self.values or not specs(step.node):
                continue
            try:
                exact = self.reference.call(step.node, self.values)
            except (RuntimeError, IndexError, ValueError) as failure:  # an earlier fault spoiled its inputs
                if memory.is_exhausted(failure):
                    raise
                continue
            found = self.judgements[step.name] = judge(step, self.values, self.values[step.name], exact)
            if twins and step.name in twins and found.error and found.dtype is not torch.float32:
                with contextlib.suppress(RuntimeError, KeyError):  # its converter went another way in float32
                    again = self._judge_twin(strict, twins, twins[step.name], exact)
                    if again.problem == "wrong" and again.error <= 2 * found.error and step.state != "fallback":
                        self.in_float32[step.name] = again
        return self

    def is_wrong(self, name: str) -> bool:
        return name in self.in_float32 or (name in self.judgements and self.judgements[name].problem == "wrong")

    @cached_property
    def outputs(self) -> list[Any]:
        return self.reference.outputs(self.values)

    @cached_property
    def tolerance(self) -> float:
        """For the outputs. Rounding errors add up like a random walk, so it grows with the root of their number.

        A model that magnifies any small change gets more: a few times what merely storing its weights and inputs does.
        """
        on_gpu = {torch.float32: gpu_units(self.conversion)[torch.float32]}
        units = UNITS | on_gpu if self.reference.device.type == "cuda" else UNITS
        counts = Counter(each.dtype for each in self.judgements.values() if each.error) or {torch.float32: 0}
        usual, dtype = max(
            ((ROUNDINGS * units[dtype] * math.sqrt(count + 16), dtype) for dtype, count in counts.items()),
            key=lambda each: each[0],
        )
        most = min(ROUNDINGS * usual, _NEVER_HEALTHY)
        if not usual / 2 < self.error < most:
            return min(usual, most)
        stored = self.reference.program.weights | self.reference.inputs
        rounded = {name: x.to(dtype) if x.is_floating_point() and x.ndim else x for name, x in stored.items()}
        moved = error(Reference(self.reference.program, rounded, self.reference.device).run(), self.expected)
        return min(max(usual, ROUNDINGS * moved), most) if math.isfinite(moved) else usual

    @cached_property
    def attribution(self) -> Attribution:
        return Attribution(self.reference, self.values, self._choices)

    @cached_property
    def shares(self) -> Mapping[str, float]:
        return {} if self.crash else self.attribution.shares(self.expected)

    def _judge_twin(self, judge: Judge, twins: Mapping[str, Step], twin: Step, exact: Any) -> Judgement:
        """A twin gets this run's tensors, but holds constants of its own, which were never rounded."""
        values: Mapping[str, Any] = self.values
        earlier = [twins[each.name] for each in twin.node.all_input_nodes if each.name in twins]
        if folded := [step for step in earlier if any(getattr(each, "constant", None) for each in leaves(step.result))]:
            values = ChainMap({step.name: parts.result(step, self.tensors) for step in folded}, self.values)
            exact = self.reference.call(twin.node, values)
        return judge(twin, values, parts.result(twin, self._emulator(twin)(self.tensors)), exact)

    def _feed(self, target: Step) -> None:
        for step, (_, exact) in zip(self.conversion.steps, self.reference.walk(), strict=False):
            if step.size_sources and step is not target:
                self.tensors |= self._emulator(step)(self.tensors)
            self.tensors |= (fed := parts.as_inputs(step, exact))
            self.values[step.name] = parts.result(step, fed) if specs(step.node) else exact
            if step is target:
                del self.values[step.name]
                return

    def _emulator(self, step: Step) -> Run:
        return lambda tensors: emulator.run(parts.chained([step]), tensors, self.reference.device)
