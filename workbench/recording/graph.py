"""A program's nodes as trace data, with the small values that give no weight away."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import fx
from torch.fx.node import map_aggregate

from workbench.graph import sizes
from workbench.graph.program import Program, Spec, is_random, on_device, op_name, origin, run_op, specs
from workbench.recording.text import as_text, source_line, tensor_type
from workbench.steps.arguments import named
from workbench.steps.precision import Precision
from workbench.trace import schema

_MAX_SHOWN_VALUES = 64
_MAX_COMPUTED_VALUES = 4096
_nodes: WeakKeyDictionary[Program | Precision, list[schema.Node]] = WeakKeyDictionary()


def nodes(program: Program, precision: Precision | None = None) -> list[schema.Node]:
    """With a `precision`, ops and weights have the dtypes that they would have in the cast model."""
    key = precision or program
    if key not in _nodes:
        values = _small_values(program)
        _nodes[key] = [_record_node(node, program, precision, values.get(node)) for node in program.graph.nodes]
    return _nodes[key]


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
    if value is not None and sum(map(_elements, results)) <= _MAX_SHOWN_VALUES:
        data["values"] = "\n".join(map(_values_text, results))
    if kind == "op" and where.derived_from:
        data["derived_from"] = where.derived_from
    if kind == "op" and where.phase:
        data["phase"] = where.phase
    return data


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
                values[node] = run_op(node.target, args, kwargs)
    return values
