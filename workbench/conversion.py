"""A model on its way into TensorRT: the object that users hold."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

import workbench.converters.builtin  # noqa: F401
from workbench import showing
from workbench.converters.registry import EVERYWHERE, Function, Registry
from workbench.errors import ConversionError, InputError, UnknownName, Unsupported
from workbench.frontends import sources
from workbench.graph.program import Program, op_name, origin, specs
from workbench.measure import diagnosis, measurement, repair, repro, sweep, trial
from workbench.network import emulator, flavour
from workbench.network.layers import Network
from workbench.network.tensor import Tensor
from workbench.regions import queries
from workbench.runtime import cache, startup
from workbench.runtime.engine import Engine, Result, fill
from workbench.runtime.pipeline import Pipeline
from workbench.steps.convert import Failed, Settings
from workbench.steps.precision import Precision
from workbench.steps.step import Blocker, Step
from workbench.steps.stepper import Stepper
from workbench.views.diagnosis import Diagnosis
from workbench.views.report import Report

_BLOCKERS_SHOWN = 3  # for each op and reason


class Conversion:
    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings = program, settings
        self.stepper = Stepper(program, settings)
        self.failure: Blocker | None = None  # of the next op, when it was last tried
        self.breakpoints: set[str] = set()  # `run` stops before these ops
        self.selection: list[str] = []  # in the view
        # These describe the steps as they are, so they go when a step is redone.
        self.report: Report | None = None
        self.diagnosis: Diagnosis | None = None
        self.repair: Any = None  # set by fix_precision: the ops that it keeps in float32, and their cost
        self._engine: Engine | None = None
        self._network: Network | None = None
        self._observers: list[Callable[[Conversion], None]] = []

    # Moving

    @property
    def steps(self) -> list[Step]:
        """The steps done."""
        return list(self.stepper.steps)

    @property
    def done(self) -> bool:
        return self.stepper.next_node is None

    def step(self) -> Step:
        """Converts the next op."""
        with self._moving():
            if self.done:
                raise InputError("Every op is converted. Use back() to step through one again.")
            return self._forward()

    def back(self) -> Step | None:
        """Undoes the last step and gives it, if there is one."""
        self.failure = None
        step = self.stepper.back() if self.stepper.steps else None
        self._forget_results()
        self.changed()
        return step

    def run(self, until: str | None = None) -> Conversion:
        """Converts through the op named `until` (or the next one of that type), to a breakpoint, or to the end."""
        with self._moving():
            stop = len(self.program.ops) if until is None else self._position(until) + 1
            while len(self.stepper.steps) > stop:
                self.stepper.back()
                self._forget_results()
            start = len(self.stepper.steps)
            pauses = (i for i in range(start + 1, stop) if self.program.ops[i].name in self.breakpoints)
            self._run_to(next(pauses, stop))
        return self

    def retry(self) -> Conversion:
        """Redoes the steps whose converters were replaced, and runs on from the op that failed."""
        return self.run()

    def finish(self) -> Conversion:
        """Converts all that is left, past any breakpoint."""
        with self._moving():
            self._run_to(len(self.program.ops))
        return self

    def __getitem__(self, name: str | int) -> Step:
        if isinstance(name, int):
            return self.stepper.steps[name]
        for step in self.stepper.steps:
            if step.name == name:
                return step
        if any(node.name == name for node in self.program.ops):
            raise InputError(f"{name!r} is not converted yet. c.run(until={name!r}) gets there.")
        raise UnknownName("step", name, (node.name for node in self.program.ops))

    def __contains__(self, name: str) -> bool:
        return any(step.name == name for step in self.stepper.steps)

    @property
    def blockers(self) -> list[Blocker]:
        """Every op that cannot be converted, found without moving."""
        with contextlib.suppress(ConversionError), self._moving():
            pass
        return list(self.stepper.blockers())

    @property
    def fallbacks(self) -> list[Step]:
        """The steps left to PyTorch."""
        return [step for step in self.stepper.steps if step.state == "fallback"]

    def converter(self, *ops: Any) -> Callable[[Function], Function]:
        """Like `wb.converter`, for this conversion only."""
        for op in ops:
            if isinstance(op, str) and op.startswith("pd_op."):
                known = {op_name(node.target) for node in self.program.ops}
                if op not in known:
                    raise UnknownName("op in this model", op, known)
        return self.settings.converters.register(*ops)

    def variant(self, precision: str | None, keep_fp32: Iterable[str] = ()) -> Conversion:
        """A new conversion of the same graph with the same converters, at step 0. `keep_fp32` holds step names."""
        settings = self.settings
        chosen = Precision(self.program, precision, keep_fp32)
        return Conversion(
            self.program, Settings(chosen, settings.converters.copy(), settings.fallback, settings.accumulate_in_fp32)
        )

    # Results

    @property
    def network(self) -> Network:
        """All the layers that the outputs need."""
        self.finish()
        self._network = self._network or self.stepper.network()
        return self._network

    def emulate(self, *args: Any, **kwargs: Any) -> Any:
        """The model's outputs, from the emitted layers evaluated in PyTorch. With no arguments, on the examples."""
        network, signature = self.network, self.program.signature
        tensors = (
            signature.bind(args, kwargs) if args or kwargs else {k: v.clone() for k, v in self.program.examples.items()}
        )
        device = next((each.device for each in tensors.values()), torch.device("cpu"))
        tensors |= {name: value.to(device, copy=True) for name, value in signature.state.items()}
        sizes = signature.check(tensors)
        with torch.no_grad():
            results = {name: result.clone() for name, result in emulator.run(network, tensors, device).items()}
        return signature.finish(fill(self._outputs(), results, sizes), tensors)

    def build(self, *, check: bool = True) -> Engine:
        """The TensorRT engine. It builds with no GPU. With one, `check` holds it to the emulator on the examples."""
        network = self.network
        if self._engine is None:
            try:
                pipeline = Pipeline.build(network, self.family, functools.partial(startup.rehearsing, self.family))
                self._engine = Engine(self.program.signature, pipeline, self._outputs())
            except ConversionError as error:
                if all(step.name != error.step for step in self.stepper.steps):
                    raise ConversionError(
                        f"{error}\nc.diagnose() narrows this down to the ops that cause it."
                    ) from None
                step = self[error.step or ""]
                raise ConversionError(f"{error}\n  in {step.name} = {step.op}\n  at {step.source}", step.name) from None
        if check:
            trial.require_right(self.program, network, self._engine.pipeline)
        return Engine(self._engine.signature, self._engine.pipeline, self._engine.outputs)

    @property
    def family(self) -> str:
        """The same for conversions that share compiled kernels. TensorRT can take one size's kernel for another's."""
        ops = [(op_name(node.target), [str(spec.shape) for spec in specs(node)]) for node in self.program.ops]
        return cache.key(self.program.name, ops, [tuple(each.shape) for each in self.program.examples.values()])

    measure = measurement.measure
    diagnose = diagnosis.diagnose
    check = diagnosis.check_step
    fix_precision = repair.fix_precision
    with_fp32 = repair.with_fp32
    sweep = sweep.sweep
    repro = repro.repro
    path = showing.path
    ancestors = showing.ancestors
    descendants = showing.descendants
    save = showing.save
    widget = showing.widget
    to_graphviz = showing.to_graphviz
    step_html = showing.step_html
    _repr_mimebundle_ = showing.display_bundle
    region = queries.region
    affected = queries.affected
    tiles = queries.tiles
    index_expression = queries.index_expression

    # Staying in step with views

    def observe(self, callback: Callable[[Conversion], None]) -> None:
        """`callback` is called after every change."""
        self._observers.append(callback)

    def changed(self) -> None:
        for callback in list(self._observers):
            callback(self)

    def __repr__(self) -> str:
        state = f", failed at {self.failure.name}" if self.failure else ""
        return f"Conversion({self.program.name}, {len(self.stepper.steps)} of {len(self.program.ops)} steps{state})"

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        """First catches up with new converters and weights. Tells the observers at the end, come what may."""
        flavour.tensorrt()  # its absence is no fault of any op
        before = self.stepper.steps[-1:], self.failure
        try:
            position = self.stepper.rewind_to_stale()
            if position != len(self.stepper.steps):
                before = [], None
                self._forget_results()
                self._run_to(position)
            yield
        finally:
            if before != (self.stepper.steps[-1:], self.failure):
                self.changed()

    def _forward(self, list_blockers: bool = False) -> Step:
        try:
            step = self.stepper.forward()
        except Failed as failed:
            self.failure, cause = failed.blocker, failed.__cause__
            others = list(self.stepper.blockers())[1:] if list_blockers else []
            error = ConversionError("\n".join([str(failed), *_summarise(others)]), failed.blocker.name)
        else:
            self.failure, step.conversion = None, _finder(self, step.name)
            return step
        if cause is None or isinstance(cause, Unsupported):
            raise error
        # With the converter's own frames last, %debug opens in the converter.
        raise error.with_traceback(cause.__traceback__) from cause

    def _run_to(self, position: int) -> None:
        with _without_collections():
            while len(self.stepper.steps) < position:
                self._forward(list_blockers=True)

    def _position(self, name: str) -> int:
        ops, start = self.program.ops, len(self.stepper.steps)
        named = (i for i, node in enumerate(ops) if node.name == name)
        typed = (i for i in [*range(start, len(ops)), *range(start)] if f"{origin(ops[i]).op}.".startswith(f"{name}."))
        if (position := next(named, None)) is None and (position := next(typed, None)) is None:
            raise UnknownName("step", name, (node.name for node in ops))
        return position

    def _outputs(self) -> list[Any]:
        pairs = enumerate(zip(self.program.outputs, self.stepper.outputs(), strict=True))
        return [
            Result(str(i), getattr(node.meta["spec"], "dtype", value.dtype)) if isinstance(value, Tensor) else value
            for i, (node, value) in pairs
        ]

    def _forget_results(self) -> None:
        self.report = self.diagnosis = self._engine = self._network = None


def _finder(conversion: Conversion, step: str) -> Callable[[], Conversion]:
    """A step must not keep its conversion's engines alive. If it outlives them, the steps are simply made again."""
    alive, program, settings = weakref.ref(conversion), conversion.program, conversion.settings
    return lambda: found if (found := alive()) is not None else Conversion(program, settings).run(until=step)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Many small lasting objects set off full garbage collections, each of which costs more than converting BERT."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _summarise(blockers: list[Blocker]) -> list[str]:
    kinds: dict[tuple[str, str], list[Blocker]] = {}
    for blocker in blockers:
        kinds.setdefault((blocker.op, blocker.reason), []).append(blocker)
    lines = [f"{len(blockers)} more cannot be converted (see c.blockers):"] if blockers else []
    for (op, reason), group in kinds.items():
        names = ", ".join(each.name for each in group[:_BLOCKERS_SHOWN]) + ", ..." * (len(group) > _BLOCKERS_SHOWN)
        lines += [f"- {op} ({names}): {reason}", *([f"    at {group[0].source}"] if group[0].source else [])]
    return lines


def open(
    source: Any,
    inputs: Any = None,
    dynamic: Mapping[str, Any] | Any = None,
    precision: str | None = None,
    fallback: bool = False,
    *,
    accumulate: str = "fp32",
) -> Conversion:
    """A conversion at step 0. `accumulate="fp16"` lets float16 matrix products add up in float16, which is faster."""
    if accumulate not in ("fp32", "fp16"):
        raise InputError(f"`accumulate` must be 'fp32' or 'fp16', and is {accumulate!r}.")
    startup.warm_up()
    with _without_collections():
        program = sources.load(source.to_program() if hasattr(source, "to_program") else source, inputs, dynamic)
    return Conversion(
        program, Settings(Precision(program, precision), Registry(EVERYWHERE), fallback, accumulate == "fp32")
    )


def convert(
    source: Any,
    inputs: Any = None,
    dynamic: Mapping[str, Any] | Any = None,
    precision: str | None = None,
    fallback: bool = False,
    *,
    accumulate: str = "fp32",
) -> Conversion:
    """`open`, then `run`."""
    return open(source, inputs, dynamic, precision, fallback, accumulate=accumulate).run()
