"""Keeping some ops in float32: those that the user names, or as few as meet a tolerance."""

from __future__ import annotations

import bisect
import fnmatch
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from workbench.errors import ConversionError, InputError, UnknownName
from workbench.graph.program import origin, specs
from workbench.measure import causes, latency, memory, running
from workbench.measure.distance import error
from workbench.measure.examination import Examination
from workbench.measure.progress import Callback, Progress, reporting
from workbench.measure.reference import Reference
from workbench.measure.shrinking import shrink
from workbench.network import emulator
from workbench.steps.precision import passes_through
from workbench.views.repair import Repair

if TYPE_CHECKING:
    from workbench.conversion import Conversion

Names = str | Iterable[str]
_TRIALS = 150  # conversions tried while dropping ops that are not needed
_ROUNDS = 4


def with_fp32(c: Conversion, op: Names = (), *, module: Names = (), type: Any = (), keep: bool = True) -> Conversion:
    """A new conversion that also keeps these ops in float32 or, with `keep=False`, no longer does.

    `op` names steps, `module` takes in all that is inside a module, and `type` is an op ("aten.softmax") or a
    module's class (`nn.LayerNorm`, or its name). Each takes one or a list, and `*` stands for any text.
    """
    ops = c.program.ops
    types = [each.__name__ if inspect.isclass(each) else each for each in _listed(type)]
    chosen = (
        _matching("step", _listed(op), ops, lambda node: [node.name])
        | _matching("module", _listed(module), ops, lambda node: _prefixes(origin(node).module))
        | _matching("type", types, ops, lambda node: [*_prefixes(origin(node).op)[1:], origin(node).module_type])
    )
    if not chosen:
        raise InputError('Name the ops, as in c.with_fp32("softmax_3"), module="encoder.0" or type="LayerNorm".')
    kept = c.settings.precision.keep_fp32
    return c.variant(c.settings.precision.name, kept | chosen if keep else kept - chosen).finish()


@memory.releasing
def fix_precision(c: Conversion, tol: float, inputs: Any = None, *, progress: Progress = True) -> Conversion:
    """A new conversion whose relative output error is at most `tol`, with as few ops in float32 as could be found.

    Its `.repair` lists them, with their cost in latency on a GPU. The ops that `c` keeps in float32 stay so.
    """
    running.require_positive("tol", tol)
    c.finish()
    device = running.gpu(c.program)
    reference = Reference(c.program, running.bind(c.program, inputs), device or torch.device("cpu"))
    with reporting(progress) as tell:
        search = _Search(c, reference, tell)
        fixed, errors, times = search.on_gpu(tol) if device else search.emulated(tol)
    kept = [(step.name, step.op, step.module) for step in fixed.steps if step.precision == "fp32"]
    fixed.repair = Repair(kept, len(fixed.steps), tol, errors, times)
    if progress is True:
        print(*fixed.repair.summary(), sep="\n")
    return fixed


class _Search:
    """Candidates run on the emulator, which takes a moment where building an engine takes seconds."""

    def __init__(self, c: Conversion, reference: Reference, tell: Callback) -> None:
        self.conversion, self.reference, self._tell = c, reference, tell
        self.expected = reference.run()
        self.candidates = [node.name for node in c.program.ops if _computes_floats(node)]
        self._errors: dict[frozenset[str], float] = {}

    def emulated(self, tol: float) -> tuple[Conversion, tuple[float, float], None]:
        keep = self.fewest(tol)
        return self.variant(keep), (self.error([]), self.error(keep)), None

    def on_gpu(self, tol: float) -> tuple[Conversion, tuple[float, float], tuple[float, float]]:
        """The engine rounds a little differently, so where it misses, the search aims lower."""
        before, before_ms = self._run_engine(self.conversion)
        aim, floor = tol, self.error(self.candidates)
        for attempt in range(_ROUNDS):
            keep = self.fewest(aim) if attempt < _ROUNDS - 1 else self.candidates
            after, after_ms = self._run_engine(fixed := self.variant(keep))
            if after <= tol:
                return fixed, (before, after), (before_ms, after_ms)
            aim = max(floor, self.error(keep) * max(0.9 * tol / after, 0.1))
        raise _hopeless(tol, after)

    def variant(self, keep: Iterable[str]) -> Conversion:
        precision = self.conversion.settings.precision
        return self.conversion.variant(precision.name, precision.keep_fp32.union(keep)).finish()

    def error(self, keep: Iterable[str]) -> float:
        if (key := frozenset(keep)) not in self._errors:
            self._tell(len(self._errors), max(_TRIALS, len(self._errors) + 1), f"Trying {len(key)} ops in float32")
            c = self.variant(key)
            results = emulator.run(c.network, self.reference.inputs, self.reference.device)
            self._errors[key] = error(running.flat_outputs(c, results), self.expected)
        return self._errors[key]

    def fewest(self, tol: float) -> list[str]:
        if self.error([]) <= tol:
            return []
        if (least := self.error(self.candidates)) > tol:
            raise _hopeless(tol, least)
        needed, ranked = self._ranking()
        enough = next(2**i - 1 for i in itertools.count() if self.error(needed + ranked[: 2**i - 1]) <= tol)
        counts = range((enough + 1) // 2, enough + 1)
        count = counts[bisect.bisect_left(counts, True, key=lambda n: self.error(needed + ranked[:n]) <= tol)]
        return shrink(needed + ranked[:count], lambda some: self.error(some) <= tol, _TRIALS)

    def _ranking(self) -> tuple[list[str], list[str]]:
        """The ops whose values leave the dtype's range, and then the others by the error that their rounding causes."""
        needed: set[str] = set()
        for _ in range(_ROUNDS):
            exam = Examination(self.variant(needed), self.reference).compare().judge()
            if not (more := causes.out_of_range(exam).intersection(self.candidates) - needed):
                break
            needed |= more
        influences = exam.attribution.influences(self.expected)
        others = sorted((name for name in self.candidates if name not in needed), key=lambda n: -influences.get(n, 0))
        return [name for name in self.candidates if name in needed], others

    def _run_engine(self, c: Conversion) -> tuple[float, float]:
        inputs, device = self.reference.inputs, self.reference.device
        self._tell(len(self._errors), max(_TRIALS, len(self._errors) + 1), "Building an engine")
        with running.engines(c, device) as engines:
            pipeline = engines.start_whole().result()
        outputs = running.flat_outputs(c, pipeline(inputs, device))
        return error(outputs, self.expected), latency.call_ms(lambda: pipeline(inputs, device), device)


def _hopeless(tol: float, least: float) -> ConversionError:
    return ConversionError(
        f"No set of ops in float32 meets {tol:.1e}: with all of them, the output error is still {least:.1e}. "
        "Allow more, or see whether c.diagnose() finds a fault that is not one of precision."
    )


def _computes_floats(node: fx.Node) -> bool:
    types = [spec for each in (node, *node.all_input_nodes) for spec in specs(each)]
    return bool(specs(node)) and not passes_through(node) and any(spec.dtype.is_floating_point for spec in types)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _prefixes(path: str) -> list[str]:
    return list(itertools.accumulate(path.split("."), "{}.{}".format))


def _matching(kind: str, patterns: list[Any], ops: list[fx.Node], names: Callable[[fx.Node], list[str]]) -> set[str]:
    known = {node.name: names(node) for node in ops}
    chosen: set[str] = set()
    for pattern in map(str, patterns):
        found = {op for op, own in known.items() if any(fnmatch.fnmatchcase(name, pattern) for name in own)}
        if not found:
            raise UnknownName(kind, pattern, set(itertools.chain(*known.values())))
        chosen |= found
    return chosen
