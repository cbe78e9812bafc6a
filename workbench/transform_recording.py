"""Turns a transform of primitives into trace data: each rewritten op, with its rule and the ops that it emitted."""

from __future__ import annotations

import inspect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from workbench import primitives, recording
from workbench.errors import InputError
from workbench.graph.program import Program, op_name
from workbench.primitives.graph import Graph, History, Rewrite, Shown
from workbench.primitives.meanings import filled
from workbench.primitives.value import Op, Value
from workbench.recording.steps import add_code
from workbench.recording.text import as_text, layer_tensor, source_line, tensor_type, without_folders
from workbench.steps.arguments import named
from workbench.trace import schema
from workbench.views.saved import SavedTrace


def view(result: Shown) -> SavedTrace:
    if (history := result.history) is None:
        raise InputError("No transform made this graph. Print it, or view linearize(graph) or raise_to_aten(graph).")
    code: dict[str, schema.Code] = {}
    steps = [_step(step, history.kind, code) for step in history.steps]
    if isinstance(history.source, Program):
        nodes = recording.nodes(history.source)
    else:
        nodes = _nodes(history, history.source, result if isinstance(result, Graph) else history.source)
    blank = recording.blank(history.source.name, history.kind)
    return SavedTrace({**blank, "nodes": nodes, "steps": steps, "code": code})


def _step(step: Rewrite, kind: str, code: dict[str, schema.Code]) -> schema.Step:
    data: schema.Step = {
        "name": step.source.name,
        "state": "converted" if step.emitted else "folded",
        "code": add_code(step.rule, code),
        "layers": [_layer(op, is_aten=kind == "raise") for op in step.emitted],
        "substeps": [{"op": op, "code": add_code(rule, code)} for op, rule in step.substeps],
    }
    if step.note:
        data["note"] = without_folders(step.note)
    return data


def _layer(op: Op, is_aten: bool) -> schema.Layer:
    return {
        "name": op.name,
        "type": op_name(op.params["target"]) if is_aten else op.primitive,
        "attributes": _call_arguments(op) if is_aten else _attributes(op),
        "inputs": [each.name for each in op.inputs],
        "outputs": [layer_tensor(each.name, each.spec) for each in op.outputs],
        "line": op.line,
        "substep": op.substep,
        "is_shape": False,
    }


def _attributes(op: Op) -> dict[str, str]:
    return {name: without_folders(text) for name, text in op.attributes.items()}


def _call_arguments(op: Op) -> dict[str, str]:
    """Those that are no tensors."""
    given = named(op.params["target"], *filled((op.params["args"], op.params["kwargs"]), op.inputs))
    plain = {name: each for name, each in given.items() if each is not None and not _holds_values(each)}
    return {name: as_text(each) for name, each in plain.items() if name != "device"}


def _holds_values(argument: Any) -> bool:
    return isinstance(argument, Value) or (isinstance(argument, list | tuple) and any(map(_holds_values, argument)))


def _nodes(history: History, source: Graph, result: Graph) -> list[schema.Node]:
    """A transposed op takes its cotangent from the ops that read it, so the edges of those ops are turned round."""
    ops: list[Op] = [step.source for step in history.steps]
    inputs, outputs = source.inputs, [each for each in source.outputs if isinstance(each, Value)]
    readers: dict[Value, list[str]] = defaultdict(list)
    if history.backwards:
        inputs, outputs = result.inputs, [each for each in source.inputs if each not in result.inputs]
        for value, seed in history.seeds:
            readers[value].append(seed.name)

    def maker(value: Value) -> str:
        return value.op.name if value.op else value.name

    nodes = [_node("input", each.name, each.name, [], [each]) for each in inputs]
    used = {each for op in ops for each in op.inputs}.union(outputs)
    for value, tensor in source.weights.items():
        nodes += [_node("weight", value.name, source.model_name(tensor) or value.name, [], [value])] * (value in used)
    for op in ops:
        earlier = [maker(each) for each in op.inputs if each not in history.backwards]
        if op.output in history.backwards:
            earlier += [name for each in op.outputs for name in readers[each]]
            for each in op.inputs:
                readers[each].append(op.name)
        nodes.append(_op_node(op, earlier, "backward" if op.output in history.backwards else None, history.kind))
    last = [name for each in outputs for name in (readers[each] if history.backwards else [maker(each)])]
    taken = {node["name"] for node in nodes}
    return [*nodes, _node("output", "output_" if "output" in taken else "output", "output", last, outputs)]


def _node(
    kind: Literal["input", "weight", "op", "output"], name: str, op: str, inputs: list[str], values: Sequence[Value]
) -> schema.Node:
    return {
        "name": name,
        "kind": kind,
        "op": op,
        "module": op.rpartition(".")[0] if kind == "weight" else "",
        "module_type": "",
        "source": None,
        "inputs": list(dict.fromkeys(inputs)),
        "arguments": {},
        "outputs": [tensor_type(each.spec) for each in values],
    }


def _operands(op: Op) -> dict[str, str]:
    """By the names that the primitive's function gives them."""
    function = None if op.primitive == "concat" else getattr(primitives, op.primitive, None)
    names = inspect.signature(function).parameters if function else map(str, itertools.count())
    return {name: each.name for name, each in zip(names, op.inputs, strict=False)}


def _op_node(op: Op, inputs: list[str], phase: str | None, kind: str) -> schema.Node:
    where = op.origin
    node = _node("op", op.name, op.primitive, inputs, op.outputs)
    node["module"], node["module_type"] = where.module, where.module_type
    node["source"] = source_line(where.source)
    node["arguments"] = _operands(op) | _attributes(op)
    if where.derived_from:
        node["derived_from"] = where.derived_from
    if kind != "linearize" and (phase := phase or ("forward" if kind == "transpose" else where.phase)):
        node["phase"] = phase
    return node
