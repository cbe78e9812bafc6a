"""Turns a conversion into trace data. What has not changed is given again as the same objects, so it compares fast."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch

import workbench
from workbench.network import flavour
from workbench.network.layers import HOST_LAYERS, Network
from workbench.recording.graph import nodes
from workbench.recording.steps import add_code, record_step
from workbench.recording.text import without_folders
from workbench.runtime.partition import partition
from workbench.steps.step import Step
from workbench.trace import schema

if TYPE_CHECKING:
    from workbench.conversion import Conversion

__all__ = ["blank", "nodes", "record"]

_steps: WeakKeyDictionary[Step, schema.Step] = WeakKeyDictionary()
_code: WeakKeyDictionary[Conversion, dict[str, schema.Code]] = WeakKeyDictionary()
_stages: WeakKeyDictionary[Conversion, tuple[list[Step], list[schema.Stage]]] = WeakKeyDictionary()


def record(conversion: Conversion) -> schema.TraceData:
    code, failure, report = _code.setdefault(conversion, {}), conversion.failure, conversion.report
    steps = [_steps.get(step) or _steps.setdefault(step, record_step(step, code)) for step in conversion.steps]
    failed: schema.Failure | None = None
    if failure is not None:
        key = add_code(failure.converter, code)
        failed = {"name": failure.name, "message": without_folders(failure.reason), "code": key, "line": failure.line}
    return {
        **blank(conversion.program.name, "conversion"),
        "precision": conversion.settings.precision.name,
        "nodes": nodes(conversion.program, conversion.settings.precision),
        "steps": steps,
        "code": dict(code),
        "failure": failed,
        "report": _report(report.data) if report else None,
        "compared_with": _report(report.compared_with) if report and report.compared_with else None,
        "diagnosis": _diagnosis(conversion.diagnosis.data) if conversion.diagnosis else None,
        "stages": _record_stages(conversion) if conversion.done else [],
    }


def blank(name: str, kind: str) -> schema.TraceData:
    versions = {
        "trt-workbench": workbench.__version__,
        "PyTorch": str(torch.__version__),
        "TensorRT": flavour.version(),
    }
    return {
        "format": schema.FORMAT,
        "version": schema.VERSION,
        "name": name,
        "kind": kind,
        "precision": None,
        "versions": versions,
        "nodes": [],
        "steps": [],
        "code": {},
        "failure": None,
        "report": None,
        "compared_with": None,
        "diagnosis": None,
    }


def _report(data: schema.Report) -> schema.Report:
    """Its notes may quote an exception, and with it a path."""
    reason = data["no_latency_reason"]
    return {
        **data,
        "notes": [*map(without_folders, data["notes"])],
        "no_latency_reason": reason and without_folders(reason),
    }


def _diagnosis(data: schema.Diagnosis) -> schema.Diagnosis:
    return {
        **data,
        "verdict": without_folders(data["verdict"]),
        "suspects": [{**each, "explanation": without_folders(each["explanation"])} for each in data["suspects"]],
        "notes": [*map(without_folders, data.get("notes", []))],
    }


def _record_stages(conversion: Conversion) -> list[schema.Stage]:
    steps = conversion.steps
    if conversion not in _stages or _stages[conversion][0] != steps:
        is_split = any(layer.type in HOST_LAYERS for step in steps for layer in step.layers)
        stages: list[schema.Stage] = [
            {"kind": "engine", "ops": list(dict.fromkeys(each.step for each in stage.layers if not each.is_shape))}
            if isinstance(stage, Network)
            else {"kind": stage.type, "ops": [stage.step]}
            for stage in (partition(conversion.stepper.network()) if is_split else [])
        ]
        _stages[conversion] = steps, stages
    return _stages[conversion][1]
