"""A program in primitives, and running it in PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_aggregate

from workbench.errors import InputError
from workbench.graph import sizes
from workbench.graph.program import Program
from workbench.graph.signature import Signature
from workbench.graph.sizes import Size
from workbench.primitives.meanings import MEANINGS
from workbench.primitives.value import Op, Value


@dataclass(eq=False)
class Rewrite:
    """One step of a transform: what it rewrote, by which rule, and into what."""

    source: Any  # an op, or a node of an ATen graph
    rule: Callable[..., Any] | None
    emitted: list[Any]
    substeps: list[tuple[str, Callable[..., Any] | None]] = field(default_factory=list)  # of a decomposition
    note: str | None = None


@dataclass(eq=False)
class History:
    """How a transform made a graph."""

    kind: str  # "lower", "linearize", "transpose" or "raise"
    source: Graph | Program
    steps: list[Rewrite]


class Shown:
    """The result of a transform, which a notebook shows step by step."""

    history: History | None

    def view(self) -> Any:
        """The transform that made this, as a trace to display, step through or save."""
        return importlib.import_module("workbench.derivatives").view(self)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.view()._repr_mimebundle_(**options) if self.history else None


@dataclass(eq=False, repr=False)
class Graph(Shown):
    name: str
    inputs: list[Value]
    weights: dict[Value, torch.Tensor]
    ops: list[Op]
    outputs: list[Any]  # values, and any sizes or constants that the model returns
    signature: Signature
    examples: dict[str, torch.Tensor]  # by input name
    # After `lower`: each source node's result by its name, as a value, a list of them or a size.
    results: dict[str, Any] = field(default_factory=dict)
    tangents: list[Value] = field(default_factory=list)  # the inputs that it is linear in
    history: History | None = None

    def __repr__(self) -> str:
        returned = ", ".join(each.name if isinstance(each, Value) else repr(each) for each in self.outputs)
        head = f"def {self.name}({', '.join(map(repr, self.inputs))}):"
        return "\n    ".join([head, *map(repr, self.ops), f"return {returned}"])


def needed(ops: Sequence[Op], roots: Iterable[Any]) -> list[Op]:
    """`ops` without the dead ones."""
    live: set[Op | None] = set()
    map_aggregate(list(roots), lambda each: live.add(each.op) if isinstance(each, Value) else None)
    for op in reversed(ops):
        if op in live:
            live.update(each.op for each in op.inputs)
    return [op for op in ops if op in live]


class Evaluator:
    """Computes values in PyTorch on demand, and keeps them. With no inputs it computes the constant ones."""

    def __init__(self, graph: Graph, inputs: Mapping[str, torch.Tensor] | None = None) -> None:
        given = {each: inputs[each.name] for each in graph.inputs} if inputs else {}
        self.device = next((each.device for each in (*given.values(), *graph.weights.values())), torch.device("cpu"))
        self.known = {value: tensor.to(self.device) for value, tensor in graph.weights.items()} | given
        self.sizes: dict[str, int] = {}
        self._read_sizes(given)

    def __getitem__(self, value: Value) -> torch.Tensor:
        waiting = [value]
        while waiting:
            op = waiting[-1].op
            if waiting[-1] in self.known:
                waiting.pop()
            elif op is None:
                raise InputError(f"{value.name} depends on the input {waiting[-1].name}.")
            elif missing := [each for each in op.inputs if each not in self.known]:
                waiting += missing
            else:
                self._run(op)
        return self.known[value]

    def result(self, output: Any) -> Any:
        """A value's tensor, or a size's number."""
        if isinstance(output, Size):
            return sizes.evaluate(output, self.sizes)
        return self[output] if isinstance(output, Value) else output

    def _run(self, op: Op) -> None:
        inputs, params = [self.known[each] for each in op.inputs], map_aggregate(op.params, self.result)
        if op.primitive == "fill_const":  # one element will do
            made = torch.full((), params["value"], dtype=params["dtype"], device=self.device).expand(params["shape"])
        else:
            made = MEANINGS[op.primitive](*inputs, **params)
        results = made if isinstance(made, list | tuple) else [made if inputs else made.to(self.device)]
        computed = dict(zip(op.outputs, results, strict=True))
        self.known |= computed
        if op.primitive == "opaque":
            self._read_sizes(computed)

    def _read_sizes(self, tensors: Mapping[Value, torch.Tensor]) -> None:
        for value, tensor in tensors.items():
            for dim, size in zip(value.shape, tensor.shape, strict=True):
                if line := sizes.linear(dim):
                    self.sizes.setdefault(line[0].name, (size - line[2]) // line[1])
