"""`c.diagnose()`: which op is wrong, and why."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from workbench.errors import ConversionError, EngineError
from workbench.graph import paths
from workbench.graph.program import Program, file_name, origin
from workbench.measure import causes, memory, narrowing, original, parts, running
from workbench.measure.causes import Finding, amount, suffers
from workbench.measure.distance import difference, error, number, pairs
from workbench.measure.examination import Examination, gpu_units, in_float32
from workbench.measure.judging import ROUNDINGS
from workbench.measure.progress import Callback, Progress, reporting
from workbench.measure.reference import Reference
from workbench.runtime.pipeline import Pipeline
from workbench.steps.step import Step
from workbench.trace import schema
from workbench.views.diagnosis import Diagnosis, StepCheck

if TYPE_CHECKING:
    from workbench.conversion import Conversion

_HEADLINES = {
    "converter": "is converted wrongly",
    "overflow": "overflows",
    "underflow": "underflows",
    "rounding": "loses the most to rounding",
    "tie": "flips a near tie",
    "tensorrt": "goes wrong inside TensorRT",
    "graph": "is not what the model computes",
}


@dataclass
class Outcome:
    """What one set of inputs shows. `outputs` come from the plain engine where `on_gpu`."""

    exam: Examination
    findings: list[Finding]
    outputs: list[Any]
    tolerance: float
    on_gpu: bool = False
    subgraph: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def error(self) -> float:
        return error(self.outputs, self.exam.expected) if self.outputs else self.exam.error

    @property
    def verdict(self) -> str:
        where = "on the GPU" if self.on_gpu else "emulated"
        if not self.findings:
            return f"Healthy. The output error is {self.error:.1e} ({where}), within {self.tolerance:.1e}."
        first = self.findings[0]
        source = origin(self.exam.reference.program.nodes[first.step])
        what = f"{first.step} ({source.op}{f' in module {source.module}' if source.module else ''})"
        if line := source.source:  # a trace holds no folder's name
            what += f" at {file_name(line.file)}:{line.line}, `{textwrap.shorten(line.text, 100)}`,"
        return f"{what} {_HEADLINES[first.cause]}. {first.explanation}"


@memory.releasing
def diagnose(c: Conversion, inputs: Any = None, *, tol: float | None = None, progress: Progress = True) -> Diagnosis:
    """A verdict, and the ops to blame with their causes. Converts what is left first.

    `inputs` are given as to `wb.open`, and default to the examples. `tol` is the relative output error to accept, in
    place of the one that the dtypes give.
    """
    with reporting(progress) as tell, investigating(c, tol) as investigate:
        outcome = investigate(running.bind(c.program, inputs), tell)
        tell(1, 1, "Attributing the error")
        diagnosis = c.diagnosis = Diagnosis(_as_data(outcome))
    c.changed()
    return diagnosis


@memory.releasing
def check_step(c: Conversion, name: str, inputs: Any = None) -> StepCheck:
    """Holds one step's layers against its op. It needs only the steps up to that one."""
    step, device = c[name], running.gpu(c.program)
    reference = Reference(c.program, running.bind(c.program, inputs), device or torch.device("cpu"))
    off = next((gap for each, gap in original.rule_errors(c.program, reference.inputs) if each == name), 0.0)
    if off > (allowed := original.tolerance_of(c.program)):
        return StepCheck(
            name, step.op, off, allowed, "graph", True, f"Its rule differs from Paddle's op by {amount(off)}"
        )
    exam = Examination(c, reference, alone=step).judge(in_float32(c))
    if device is not None and not exam.crash and not any(map(exam.is_wrong, exam.judgements)):
        with running.engines(c, device) as engines:
            exam = Examination(c, reference, [([step], engines.start(parts.chained([step])))], step).judge()
    judged = exam.in_float32.get(name) or exam.judgements.get(name)
    if exam.crash or judged is None:
        cause, reason = ("converter", exam.crash[1]) if exam.crash else (None, "")
        return StepCheck(name, step.op, math.inf if cause else 0.0, 0.0, cause, not exam.on_gpu, reason)
    cause = {"wrong": "tensorrt" if exam.on_gpu else "converter"}.get(judged.problem or "", judged.problem)
    return StepCheck(name, step.op, judged.error, judged.tolerance, cause, not exam.on_gpu)


@contextmanager
def investigating(c: Conversion, tol: float | None) -> Iterator[Callable[[running.Tensors, Callback], Outcome]]:
    """Gives a function that diagnoses one set of inputs. The engine is built meanwhile, and once."""
    if tol is not None:
        running.require_positive("tol", tol)
    c.finish()
    device = running.gpu(c.program)
    with running.engines(c, device or torch.device("cpu")) as engines:
        whole = engines.start_whole()
        twins = in_float32(c)

        def investigate(inputs: running.Tensors, tell: Callback) -> Outcome:
            exam = Examination(c, Reference(c.program, inputs, engines.device))
            exam.compare().judge(twins, tell)
            tolerance = tol or exam.tolerance
            outcome = Outcome(exam, causes.find(exam, tolerance), [] if exam.crash else exam.outputs, tolerance)
            if found := original.compare(exam.reference, exam.expected, outcome.notes):
                outcome.findings.insert(0, found)
            tell(0, 1, "Building the engine")
            _try_engine(outcome, whole, engines, tell)
            return outcome

        yield investigate


def _try_engine(outcome: Outcome, whole: Future[Pipeline], engines: running.Engines, tell: Callback) -> None:
    exam, device = outcome.exam, engines.device
    try:
        pipeline = whole.result()
        if device.type != "cuda":
            outcome.notes.append("There is no GPU, so TensorRT's own kernels were not checked.")
            return
        if exam.crash:
            return
        outcome.outputs = running.flat_outputs(exam.conversion, pipeline(exam.reference.inputs, device))
    except (ConversionError, EngineError) as failure:
        if memory.is_exhausted(failure):
            raise
        steps = narrowing.failing_build(exam, isinstance(failure, EngineError) and not exam.crash, tell)
        message = textwrap.shorten(str(failure).partition("\n")[0], 300)
        outcome.findings.append(_narrowed(outcome, steps, message.rstrip(".")))
        outcome.findings.sort(key=lambda each: each.cause not in ("graph", "converter", "tensorrt"))
        return
    outcome.on_gpu = True
    is_wrong = suffers(outcome.outputs, exam.expected, outcome.tolerance)
    if outcome.findings:
        if not is_wrong and outcome.findings[0].cause in ("overflow", "underflow", "rounding", "tie"):
            outcome.notes.append(
                f"The emulated output error is {exam.error:.1e}. On this GPU the result is within the tolerance, "
                "since a fused kernel may keep float32 inside. Another GPU or size may be fused differently."
            )
        return
    units = gpu_units(exam.conversion)
    noise = ROUNDINGS * max([units[torch.float32], *(units[each.dtype] for each in exam.judgements.values())])
    if is_wrong or outcome.error > max(ROUNDINGS * exam.error, noise):
        _blame_tensorrt(outcome, engines, is_wrong, max(ROUNDINGS * exam.error, noise), tell)


def _blame_tensorrt(outcome: Outcome, engines: running.Engines, is_wrong: bool, noise: float, tell: Callback) -> None:
    """The emulator is right and the engine is not, so the GPU's own results are examined, op by op."""
    exam, c = outcome.exam, outcome.exam.conversion
    footprint = memory.Footprint(c.program, c.steps, c.program.signature.check(exam.reference.inputs))
    chunks = footprint.chunks(memory.available(engines.device) // 2)
    runs = ((chunk, engines.start(parts.chained(chunk))) for chunk in chunks)
    tapped = Examination(c, exam.reference, runs).compare().judge(tell=tell)
    if found := causes.find(tapped, outcome.tolerance):
        outcome.exam, outcome.findings = tapped, found
    elif is_wrong or outcome.error > ROUNDINGS * tapped.error:
        steps = narrowing.wrong_fusion(exam, min(noise, outcome.error / 2), tell)
        text = f"The engine is off by {amount(outcome.error)}, and is right once every op is tapped"
        outcome.findings = [_narrowed(outcome, steps, text)]


def _narrowed(outcome: Outcome, steps: Sequence[Step], symptom: str) -> Finding:
    names = outcome.subgraph = [step.name for step in steps]
    listed = ", ".join(names) if len(names) <= 8 else f"{len(names)} ops from {names[0]} to {names[-1]}"
    text = f"{symptom}. The smallest subgraph found that shows this is {listed}."
    return Finding(names[-1], "tensorrt", f"{text} c.repro(c.diagnosis.subgraph, 'repro.py') writes it as a script.")


def _as_data(outcome: Outcome) -> schema.Diagnosis:
    program = outcome.exam.reference.program
    graph = {node.name: [each.name for each in node.all_input_nodes] for node in program.graph.nodes}
    data: schema.Diagnosis = {
        "healthy": not outcome.findings,
        "verdict": outcome.verdict,
        "suspects": [],
        "output_error": number(outcome.error),
        "tolerance": outcome.tolerance,
        "errors_from": "gpu" if outcome.on_gpu else "emulator",
        "shares": dict(outcome.exam.shares),
        "subgraph": outcome.subgraph,
        "notes": outcome.notes,
    }
    if worst := _worst_element(program, outcome.outputs, outcome.exam.expected):
        data["worst_output"], data["worst_index"] = worst
    for finding in outcome.findings:
        path = paths.shortest_path(graph, finding.step, worst[0]) if worst else []
        data["suspects"].append(
            {
                "step": finding.step,
                "cause": finding.cause,
                "share": finding.share,
                "explanation": finding.explanation,
                "path": path or paths.shortest_path(graph, finding.step, program.graph.output_node().name)[:-1],
            }
        )
    return data


def _worst_element(program: Program, actual: list[Any], expected: list[Any]) -> tuple[str, list[int]] | None:
    """In the output with the largest relative error."""
    candidates = [
        (node, *pair)
        for node, ours, theirs in zip(program.outputs, actual, expected, strict=False)
        for pair in pairs(ours, theirs)
        if isinstance(node, fx.Node) and pair[0].numel() and pair[0].shape == pair[1].shape
    ]
    if not candidates:
        return None
    node, ours, theirs = max(candidates, key=lambda each: error(*each[1:]))
    gaps = difference(ours, theirs)[0].abs() if theirs.is_floating_point() else (ours != theirs).byte()
    return node.name, [int(each) for each in torch.unravel_index(gaps.argmax(), gaps.shape)]
