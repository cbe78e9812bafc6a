"""`c.measure()`: error and latency for every op."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from workbench import recording
from workbench.errors import ConversionError, EngineError, InputError
from workbench.measure import kernels, latency, running
from workbench.measure import memory as budgets
from workbench.measure.distance import error, number
from workbench.measure.op_errors import OpErrors, Start
from workbench.measure.progress import Callback, Progress, reporting
from workbench.measure.reference import DESCRIPTION, Reference
from workbench.runtime.pipeline import Pipeline
from workbench.steps.step import Step
from workbench.trace import schema
from workbench.views import display
from workbench.views.report import Report

if TYPE_CHECKING:
    from workbench.conversion import Conversion

_SMALLER = 4  # how much the chunks shrink after the GPU ran out of memory


@budgets.releasing
def measure(c: Conversion, inputs: Any = None, *, memory: int | str | None = None, progress: Progress = True) -> Report:
    """Measures each op's error against PyTorch in float64 and, on a GPU, its latency. Converts what is left first.

    `inputs` are given as to `wb.open`, and default to the examples. `memory` is the most GPU memory to use, in bytes
    or as text such as "4GB". `progress` is False for silence, or a function of (done, total, label).
    """
    budget = None if memory is None else budgets.parse(memory)
    c.finish()
    device = running.gpu(c.program)
    reference = Reference(c.program, running.bind(c.program, inputs), device or torch.device("cpu"))
    with reporting(progress) as tell:
        data = _without_gpu(c, reference, tell) if device is None else _fit_on_gpu(c, reference, budget, tell)
    c.report = report = Report(data, recording.nodes(c.program))
    report.on_change(c.changed)
    c.changed()
    return report


def _emulate(c: Conversion, reference: Reference, tell: Callback) -> tuple[schema.Report, list[Any], list[Any]]:
    """With the flat outputs, and the reference's."""
    start = functools.partial(running.emulated, device=reference.device)
    ops, outputs, expected = _errors(reference, [[step] for step in c.steps], start, tell)
    return _report(c, ops, error(outputs, expected)), outputs, expected


def _without_gpu(c: Conversion, reference: Reference, tell: Callback) -> schema.Report:
    data, *_ = _emulate(c, reference, tell)
    data["no_latency_reason"] = "Latency needs an NVIDIA GPU, and PyTorch sees none."
    if c.fallbacks:
        data["notes"].append(f"Left to PyTorch: {display.some([step.name for step in c.fallbacks])}.")
    return data


def _fit_on_gpu(c: Conversion, reference: Reference, budget: int | None, tell: Callback) -> schema.Report:
    footprint = budgets.Footprint(c.program, c.steps, c.program.signature.check(reference.inputs))
    if budget is not None and budget < footprint.floor:
        raise InputError(
            f"Measuring {footprint.largest} alone takes about {budgets.text(footprint.floor)}, and `memory` is "
            f"{budgets.text(budget)}. Allow more, or pass smaller inputs."
        )
    room = min(budget or math.inf, budgets.available(reference.device))
    while True:
        try:
            return _on_gpu(c, reference, footprint, int(room), budget, tell)
        except RuntimeError as failure:
            if not budgets.is_exhausted(failure) or room <= footprint.floor:
                raise
            budgets.release(failure)
        spare = (min(room, footprint.total) - footprint.floor) // _SMALLER
        room = footprint.floor + (spare if spare > max(footprint.costs, default=0) else 0)


def _on_gpu(
    c: Conversion, reference: Reference, footprint: budgets.Footprint, room: int, budget: int | None, tell: Callback
) -> schema.Report:
    device, weights = reference.device, budgets.weight_bytes(c.network.layers)
    chunks, all_at_once = footprint.chunks(room), footprint.total + weights <= room
    with running.engines(c, device) as engines:
        whole = engines.start_whole() if all_at_once else None
        try:
            ops, tapped, expected = _errors(reference, chunks, engines.start, tell, is_tight=not all_at_once)
            data = _report(c, ops, error(tapped, expected))
            data["errors_from"] = "gpu"
            if len(chunks) > 1:
                data["notes"].append(f"Measured in {len(chunks)} chunks, to stay within {budgets.text(room)}.")
        except (ConversionError, EngineError) as refusal:
            if budgets.is_exhausted(refusal):
                raise
            c.build(check=False)  # if the plain engine fails too, that is the news
            data, tapped, expected = _emulate(c, reference, tell)
            data["notes"].append(f"The errors are emulated, since an engine with every op tapped fails. {refusal}")
        data["device"], total = torch.cuda.get_device_name(device), 2 * len(data["ops"]) + 1
        if budget is not None and weights > budget:
            data["no_latency_reason"] = (
                f"The whole engine holds {budgets.text(weights)} of weights, and `memory` is {budgets.text(budget)}."
            )
            data["notes"].append("The output error is not the plain engine's either.")
            return data
        tell(total - 1, total, "Timing")
        pipeline = (whole or engines.start_whole()).result()
    plain = running.flat_outputs(c, pipeline(reference.inputs, device))
    if data["errors_from"] == "gpu":
        _compare_with_plain(data, plain, tapped, expected)
    _add_latency(data, pipeline, reference)
    tell(total, total, "Done")
    return data


def _errors(
    reference: Reference, chunks: Sequence[Sequence[Step]], start: Start, tell: Callback, is_tight: bool = False
) -> tuple[list[schema.OpMeasurement], list[Any], list[Any]]:
    errors, done, total = OpErrors(reference, start), 0, 2 * len(reference.program.ops) + 1
    for chunk in chunks:
        tell(done, total, "Building engines" if reference.device.type == "cuda" else "Emulating")
        for step in errors.measure(chunk):
            tell(done := done + 1, total, step.name)
        if is_tight:
            budgets.release()
    return errors.ops, *errors.outputs()


def _report(c: Conversion, ops: list[schema.OpMeasurement], output_error: float) -> schema.Report:
    return {
        "label": running.precision_label(c),
        "errors_from": "emulator",
        "device": None,
        "reference": DESCRIPTION,
        "output_error": number(output_error),
        "latency_ms": None,
        "unattributed_ms": None,
        "no_latency_reason": None,
        "tapping_changed_result": None,
        "notes": [],
        "ops": ops,
        "kernels": [],
        "groups": [],
    }


def _compare_with_plain(data: schema.Report, plain: list[Any], tapped: list[Any], expected: list[Any]) -> None:
    change = error(tapped, plain)
    data["output_error"], data["tapping_changed_result"] = number(error(plain, expected)), change > 0
    if change:
        data["notes"].append(
            f"Tapping every op changes how TensorRT fuses them, and moved the result by {change:.1e}. The output "
            f"error is {error(plain, expected):.1e} as built, and {error(tapped, expected):.1e} tapped."
        )


def _add_latency(data: schema.Report, pipeline: Pipeline, reference: Reference) -> None:
    device = reference.device
    data["latency_ms"] = latency.call_ms(lambda: pipeline(reference.inputs, device), device)
    timed = data["kernels"] = latency.time_kernels(pipeline, reference.inputs, device)
    groups = data["groups"] = kernels.group(timed, {op["name"]: i for i, op in enumerate(data["ops"])})
    data["unattributed_ms"] = float(sum(kernel["ms"] for kernel in timed if not kernel["ops"]))
    costliest = {name: i for i, group in sorted(enumerate(groups), key=lambda g: g[1]["ms"]) for name in group["ops"]}
    for op in data["ops"]:
        op["group"] = costliest.get(op["name"])
    if pipeline.plans and not timed:
        data["notes"].append("CUPTI reported no kernels. Another profiler may be running, or this PyTorch lacks it.")
    for kind, what in (("PyTorch", "Left to PyTorch"), ("ReadSize", "Waiting for a size that the data decides")):
        if between := [kernel for kernel in timed if kernel["name"] == kind]:
            data["notes"].append(
                f"{what}: {display.some([kernel['ops'][0] for kernel in between])}. That takes "
                f"{sum(kernel['ms'] for kernel in between):.3g} ms, and the model runs as "
                f"{len(pipeline.plans)} engine{'s' * (len(pipeline.plans) != 1)}."
            )
