"""The fewest steps that still show a fault of TensorRT's: a build that fails, or a fusion that is wrong."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence

from workbench.errors import ConversionError, EngineError
from workbench.measure import memory, parts
from workbench.measure.causes import suffers
from workbench.measure.examination import Examination
from workbench.measure.progress import Callback
from workbench.measure.shrinking import shrink
from workbench.network import emulator
from workbench.network.layers import Network
from workbench.runtime.pipeline import Pipeline
from workbench.steps.step import Step

_TRIALS = 80


def failing_build(exam: Examination, runs_too: bool, tell: Callback) -> list[Step]:
    """`runs_too` is for an engine that builds and then cannot be loaded or run."""

    def fails(network: Network) -> bool:
        try:
            pipeline = Pipeline.build(network, f"{exam.conversion.family} narrowing")
            if runs_too:
                pipeline({name: exam.tensors[name] for name in network.inputs}, exam.reference.device)
        except (ConversionError, EngineError) as failure:
            if memory.is_exhausted(failure):
                raise
            return True
        return False

    return _narrow(exam.steps, fails, tell)


def wrong_fusion(exam: Examination, tolerance: float, tell: Callback) -> list[Step]:
    """Each trial's engine is given the emulated run's values, and is held against the emulator."""

    def differs(network: Network) -> bool:
        given, device = {name: exam.tensors[name] for name in network.inputs}, exam.reference.device
        with contextlib.suppress(ConversionError):
            ours = Pipeline.build(network, f"{exam.conversion.family} narrowing")(given, device)
            return suffers(list(ours.values()), list(emulator.run(network, given, device).values()), tolerance)
        return False

    return _narrow(exam.steps, differs, tell)


def _narrow(steps: Sequence[Step], shows: Callable[[Network], bool], tell: Callback) -> list[Step]:
    trials = itertools.count()

    def holds(some: list[Step]) -> bool:
        tell(next(trials), _TRIALS, f"Narrowing down, trying {len(some)} ops")
        return bool(some) and shows(parts.fused(some))

    return shrink([step for step in steps if step.aliases], holds, _TRIALS)
