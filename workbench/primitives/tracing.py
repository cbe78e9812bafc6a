"""A Python function that is written in primitives, as a graph."""

from __future__ import annotations

import dataclasses
import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from workbench.frontends import ranges
from workbench.frontends.call import Call
from workbench.graph.program import Origin, SourceLine
from workbench.graph.signature import Fixed, Input, Signature
from workbench.graph.sizes import Dim, Symbol
from workbench.primitives.graph import Graph, needed
from workbench.primitives.value import Builder, Op, TensorType, Value

_PACKAGE = Path(__file__).parent


class _UsersBuilder(Builder):
    """Marks each op with the line of the user's function that made it."""

    def add(self, primitive: str, inputs: Sequence[Any], params: dict[str, Any], types: Sequence[TensorType]) -> Op:
        op = super().add(primitive, inputs, params, types)
        frame: FrameType = sys._getframe(1)
        while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
            frame = frame.f_back
        file, line = frame.f_code.co_filename, frame.f_lineno
        source = SourceLine(file, line, linecache.getline(file, line).strip())
        op.origin = Origin(primitive, source=source, derived_from=op.name, phase="forward")
        return op


def trace(function: Callable[..., Any], inputs: Any, dynamic: Mapping[str, Any] | None = None) -> Graph:
    """Calls `function` with a `Value` for each tensor in `inputs`. Tensors that it closes over become weights.

    `dynamic` is `{"x": {0: (min, opt, max)}}`. Axes with the same range and example size are one size.
    """
    call = Call.of(function, inputs)
    axes = call.dynamic_axes(dynamic or {})
    symbols: dict[tuple[ranges.Range, int], Symbol] = {}

    def size(name: str, axis: int, example: int) -> Dim:
        if axis not in axes[name]:
            return example
        asked = ranges.parse_range(name, axis, axes[name][axis], example)
        symbol = symbols.setdefault((asked, example), Symbol(f"s{len(symbols)}", asked.low, asked.opt, asked.high))
        return symbol.size if asked.low < asked.high else example

    examples = {name: leaf.detach() for name, leaf in call.leaves().items() if isinstance(leaf, torch.Tensor)}
    values = {
        name: Value(name, x.dtype, tuple(size(name, *each) for each in enumerate(x.shape)))
        for name, x in examples.items()
    }
    builder = _UsersBuilder()
    builder.reserve(values)
    with builder.active():
        returned, nesting = pytree.tree_flatten(call.with_leaves([values.get(k, v) for k, v in call.leaves().items()]))
    outputs = [builder.weight(each) if isinstance(each, torch.Tensor) else each for each in returned]
    leaves = tuple(
        Input(name, values[name].dtype, values[name].shape) if name in values else Fixed(name, leaf)
        for name, leaf in call.leaves().items()
    )
    graph = Graph(
        getattr(function, "__name__", "program").strip("<>"),
        list(values.values()),
        {value: tensor.detach() for value, tensor in builder.weights.items()},
        needed(builder.ops, outputs),
        outputs,
        Signature(call.nestings, leaves, nesting),
        examples,
    )
    return dataclasses.replace(graph, parameters={value.name: tensor for value, tensor in graph.weights.items()})
