"""Turns a conversion into trace data. What has not changed is given again as the same objects, so it compares fast."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import operator
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast
from weakref import WeakKeyDictionary

import torch
from torch import fx
from torch.fx.node import map_aggregate

import workbench
from workbench.converters.registry import code_of
from workbench.graph import sizes
from workbench.graph.program import (
    Program,
    SourceLine,
    Spec,
    dtype_name,
    file_name,
    is_random,
    on_device,
    op_name,
    origin,
    specs,
)
from workbench.graph.sizes import Dim
from workbench.network import flavour
from workbench.network.layers import HOST_LAYERS, Layer, Network, Value
from workbench.runtime.partition import partition
from workbench.steps.arguments import named
from workbench.steps.precision import Precision
from workbench.steps.step import Step
from workbench.trace import schema

if TYPE_CHECKING:
    from workbench.conversion import Conversion

MAX_SHOWN_VALUES = 64
_MAX_COMPUTED_VALUES = 4096
_MAX_TEXT = 200
_FOLDERS = re.compile(r"(?<![\w.)\]/])(?:[A-Za-z]:)?(?:[/\\][\w.@+~-]+(?: [\w.-]+)?)+[/\\](?=\w)")
_ARITHMETIC: dict[str, Callable[[Any, Any], Dim]] = {
    "SUM": operator.add,
    "SUB": operator.sub,
    "PROD": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "MIN": sizes.minimum,
    "MAX": sizes.maximum,
}

_nodes: WeakKeyDictionary[Program | Precision, list[schema.Node]] = WeakKeyDictionary()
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
        "format": schema.FORMAT,
        "version": schema.VERSION,
        "name": conversion.program.name,
        "kind": "conversion",
        "precision": conversion.settings.precision.name,
        "versions": versions(),
        "nodes": nodes(conversion.program, conversion.settings.precision),
        "steps": steps,
        "code": dict(code),
        "failure": failed,
        "report": report.data if report else None,
        "compared_with": report.compared_with if report else None,
        "diagnosis": conversion.diagnosis.data if conversion.diagnosis else None,
        "stages": _record_stages(conversion) if conversion.done else [],
    }


def versions() -> dict[str, str]:
    return {"trt-workbench": workbench.__version__, "PyTorch": str(torch.__version__), "TensorRT": flavour.version()}


def nodes(program: Program, precision: Precision | None = None) -> list[schema.Node]:
    """With a `precision`, ops and weights have the dtypes that they would have in the cast model."""
    key = precision or program
    if key not in _nodes:
        values = _small_values(program)
        _nodes[key] = [_record_node(node, program, precision, values.get(node)) for node in program.graph.nodes]
    return _nodes[key]


def record_step(step: Step, code: dict[str, schema.Code]) -> schema.Step:
    """Adds the step's converters to `code`."""
    data: schema.Step = {
        "name": step.name,
        "state": step.state,
        "code": add_code(step.converter, code),
        "layers": _record_layers(step.layers),
        "substeps": [{"op": each.op, "code": add_code(each.converter, code)} for each in step.substeps],
    }
    if step.precision:
        data["precision"] = step.precision
    if step.note:
        data["note"] = without_folders(step.note)
    if step.previous_layers is not None:
        data["previous_layers"] = _record_layers(step.previous_layers)
    return data


def add_code(function: Callable[..., Any] | None, code: dict[str, schema.Code]) -> str | None:
    """Puts a converter's or rule's source into `code`, and gives its key. None where there is no source."""
    compiled = function and code_of(function)
    entry = compiled and _source(compiled, compiled.co_filename)
    if not entry:
        return None
    key = f"{entry['name']}:{entry['first_line']}:{zlib.crc32((entry['file'] + entry['text']).encode()):x}"
    code[key] = entry
    return key


def source_line(line: SourceLine | None) -> schema.SourceLine | None:
    return {"file": file_name(line.file), "line": line.line, "text": line.text} if line else None


def tensor_type(tensor: Spec | Value) -> schema.TensorType:
    shape = [size if isinstance(size, int) else "?" if size is None else str(size) for size in tensor.shape]
    return {"dtype": dtype_name(tensor.dtype), "shape": shape}


@functools.lru_cache(1024)
def _source(compiled: Any, filename: str) -> schema.Code | None:
    try:
        lines, first = inspect.getsourcelines(compiled)
    except OSError:  # typed at a prompt, or made by exec
        return None
    indent = lines[0][: -len(lines[0].lstrip())]
    text = "".join(line.removeprefix(indent) for line in lines).rstrip()
    return {"name": compiled.co_name, "file": file_name(filename), "first_line": first, "text": text}


def without_folders(message: str) -> str:
    return _FOLDERS.sub("", message)


def _record_node(node: fx.Node, program: Program, precision: Precision | None, value: Any) -> schema.Node:
    kind: Literal["input", "weight", "op", "output"]
    if node.op == "output":
        kind, op, module, module_type, line = "output", "output", "", "", None
        types = [spec for each in program.outputs if isinstance(each, fx.Node) for spec in specs(each)]
    else:
        kind = "op" if node.op == "call_function" else "weight" if node.name in program.weights else "input"
        where, types = origin(node), specs(node)
        op, module, module_type, line = where.op, where.module, where.module_type, where.source
        if precision and kind != "input" and node.name not in precision.keep_fp32:
            types = [Spec(precision.nominal(node, spec.dtype), spec.shape) for spec in types]
    arguments = named(node.target, node.args, node.kwargs) if kind == "op" else {}
    data: schema.Node = {
        "name": node.name,
        "kind": kind,
        "op": op,
        "module": module,
        "module_type": module_type,
        "source": source_line(line),
        "inputs": [each.name for each in node.all_input_nodes],
        "arguments": {name: as_text(argument) for name, argument in arguments.items()},
        "outputs": [tensor_type(spec) for spec in types],
    }
    results = value if isinstance(value, list | tuple) else [value]
    if value is not None and sum(map(_elements, results)) <= MAX_SHOWN_VALUES:
        data["values"] = "\n".join(map(_values_text, results))
    if kind == "op" and where.derived_from:
        data["derived_from"] = where.derived_from
    if kind == "op" and where.phase:
        data["phase"] = where.phase
    return data


def _record_layers(layers: Sequence[Layer]) -> list[schema.Layer]:
    formulas: dict[str, list[Dim]] = {}
    for layer in layers:
        if layer.is_shape and (formula := _formula(layer, formulas)) is not None:
            formulas[layer.outputs[0].name] = formula
    return [_record_layer(layer, formulas) for layer in layers]


def _formula(layer: Layer, known: Mapping[str, list[Dim]]) -> list[Dim] | None:
    """What a layer of shape arithmetic computes, so that the view can fold it away and still say what it gives."""
    if layer.type == "Shape":
        return list(layer.operands[0].shape)
    if not all(each.name in known for each in layer.operands):
        return None
    match layer.type, [known[each.name] for each in layer.operands]:
        case "Constant", [] if "values" in layer.attributes:
            return list(layer.attributes["weights"].tensor.flatten().tolist())
        case "Gather", [shape, [int(axis)]]:
            return [shape[axis]]
        case "Concatenation", parts:
            return [size for part in parts for size in part]
        case "ElementWise", [[left], [right]] if layer.attributes["op"] in _ARITHMETIC:
            return [_ARITHMETIC[layer.attributes["op"]](left, right)]
    return None


def _record_layer(layer: Layer, formulas: Mapping[str, list[Dim]]) -> schema.Layer:
    attributes = {} if layer.type == "Constant" else layer.attributes
    if layer.type == "PyTorch":
        attributes = {"op": op_name(layer.attributes["op"])}
    data: schema.Layer = {
        "name": layer.name,
        "type": layer.type,
        "attributes": {name: as_text(value) for name, value in attributes.items() if value is not None},
        "inputs": [value.name for value in layer.operands],
        "outputs": [cast(schema.LayerTensor, {"name": value.name, **tensor_type(value)}) for value in layer.outputs],
        "line": layer.line,
        "substep": layer.substep,
        "is_shape": layer.is_shape,
    }
    if layer.type == "Constant" and "values" in layer.attributes:
        data["outputs"][0]["values"] = layer.attributes["values"]
    elif layer.is_shape and layer.outputs[0].name in formulas:
        data["outputs"][0]["values"] = as_text(formulas[layer.outputs[0].name])
    if layer.type in HOST_LAYERS:
        data["on_host"] = True
    return data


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


def as_text(value: Any) -> str:
    """A node goes by its name, and a tensor by its type alone."""
    if isinstance(value, list | tuple):
        text = f"[{', '.join(map(as_text, value[:_MAX_TEXT]))}]"
    elif isinstance(value, Mapping):
        text = ", ".join(f"{name}={as_text(each)}" for name, each in value.items())
    elif isinstance(value, torch.Tensor):
        text = str(Spec(value.dtype, tuple(value.shape)))
    elif isinstance(value, torch.dtype):
        text = dtype_name(value)
    else:
        text = "subgraph" if isinstance(value, torch.nn.Module) else str(value)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"


def _values_text(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return str(value)
    if value.ndim == 0:
        return f"{value.item():.4g}" if value.is_floating_point() else str(value.item())
    rows = ",\n" if value.ndim > 1 else ", "
    return f"[{rows.join(map(_values_text, value))}]".replace("\n", "\n ")


def _elements(value: Any) -> int:
    return math.prod(max(size, 1) for size in value.shape) if isinstance(value, torch.Tensor) else 1


def _small_values(program: Program) -> dict[fx.Node, Any]:
    """PyTorch's results for the small ops that depend on no weight, so that no weight can be worked out from them."""
    values = {
        program.nodes[name]: example.detach().cpu()
        for name, example in program.examples.items()
        if example.numel() <= _MAX_COMPUTED_VALUES and name not in program.signature.state and not example.is_meta
    }
    known = program.signature.check(program.examples)
    for node in program.ops:
        is_pure = op_name(node.target).startswith(("aten.", "operator.")) and not is_random(node.target)
        if not is_pure or not all(each in values for each in node.all_input_nodes):
            continue
        # An op that raises here has no value to show. Saying why is the conversion's job.
        with contextlib.suppress(Exception):
            shapes = [[sizes.evaluate(size, known) for size in spec.shape if size is not None] for spec in specs(node)]
            if sum(map(math.prod, shapes)) <= _MAX_COMPUTED_VALUES:
                args, kwargs = map_aggregate(
                    (node.args, node.kwargs),
                    lambda a: values[a] if isinstance(a, fx.Node) else on_device(a, torch.device("cpu")),
                )
                values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
    return values
