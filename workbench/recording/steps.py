"""A step as trace data: its converter's source, and its layers."""

from __future__ import annotations

import functools
import inspect
import operator
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.converters.registry import code_of
from workbench.graph import sizes
from workbench.graph.program import file_name, op_name
from workbench.graph.sizes import Dim
from workbench.network.layers import HOST_LAYERS, Layer
from workbench.recording.text import as_text, layer_tensor, without_folders
from workbench.steps.step import Step
from workbench.trace import schema

_ARITHMETIC: dict[str, Callable[[Any, Any], Dim]] = {
    "SUM": operator.add,
    "SUB": operator.sub,
    "PROD": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "MIN": sizes.minimum,
    "MAX": sizes.maximum,
}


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


@functools.lru_cache(1024)
def _source(compiled: Any, filename: str) -> schema.Code | None:
    try:
        lines, first = inspect.getsourcelines(compiled)
    except OSError:  # typed at a prompt, or made by exec
        return None
    indent = lines[0][: -len(lines[0].lstrip())]
    text = "".join(line.removeprefix(indent) for line in lines).rstrip()
    return {"name": compiled.co_name, "file": file_name(filename), "first_line": first, "text": text}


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
        "outputs": [layer_tensor(value.name, value) for value in layer.outputs],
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
