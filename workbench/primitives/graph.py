"""A program in primitives."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.fx.node import map_aggregate

from workbench.errors import InputError
from workbench.graph import sizes
from workbench.graph.program import Program
from workbench.graph.signature import Signature
from workbench.graph.sizes import Call, Dim, Size, Symbol
from workbench.network.shapes import symbol_values
from workbench.primitives.evaluator import Evaluator, size_sources
from workbench.primitives.value import Builder, Op, Value, active_builder, is_tensor, require, same_shape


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
    # For a transpose: the source's values that it is linear in, and its outputs with their cotangents.
    backwards: set[Value] = field(default_factory=set)
    seeds: list[tuple[Value, Value]] = field(default_factory=list)


class Shown:
    """The result of a transform, which a notebook shows step by step."""

    history: History | None

    def view(self) -> Any:
        """The transform that made this, as a trace to display, step through or save."""
        return importlib.import_module("workbench.transform_recording").view(self)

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
    history: History | None = None
    parameters: dict[str, torch.Tensor] = field(default_factory=dict)  # the weights, by their names in the model
    # After `linearize` or `linear_transpose`: how many of the last inputs and outputs make up its linear map.
    linear: tuple[int, int] | None = None

    def model_name(self, weight: torch.Tensor) -> str | None:
        return self._model_names.get(id(weight))

    @cached_property
    def _model_names(self) -> dict[int, str]:
        return {id(tensor): name for name, tensor in self.parameters.items()}

    def to_program(self) -> Program:
        """What `wb.open` converts."""
        program: Program = importlib.import_module("workbench.primitives.raising").raise_to_aten(self)
        return program

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs in PyTorch. Inside `trace`, where the arguments are values, it adds its ops to that graph."""
        if builder := active_builder():
            return self.signature.results.unflatten(self._inline(builder, args))
        tensors = self.signature.bind(args, kwargs) | {k: v.clone() for k, v in self.signature.state.items()}
        self.signature.check(tensors)
        evaluator = Evaluator(self, tensors)
        return self.signature.finish([evaluator.result(each) for each in self.outputs], tensors)

    def _inline(self, builder: Builder, args: Sequence[Any]) -> list[Any]:
        if len(args) != len(self.inputs):
            raise InputError(f"{self.name} takes ({', '.join(map(repr, self.inputs))}), by position.")
        values: dict[Value, Value] = {}
        known: dict[str, Dim] = {}
        for ours, given in zip(self.inputs, args, strict=True):
            require(is_tensor(given) and given.ndim == ours.ndim, self.name, ours.name, f"be {ours.spec}", given)
            known = symbol_values(ours.shape, given.shape) | known
            fits = same_shape([_substituted(size, known) for size in ours.shape], given.shape)
            require(fits and given.dtype == ours.dtype, self.name, ours.name, f"be {ours.spec}", given)
            values[ours] = given
        values |= {ours: builder.weight(tensor, ours.name) for ours, tensor in self.weights.items()}

        def translate(each: Any) -> Any:
            return values[each] if isinstance(each, Value) else _substituted(each, known)

        for op in needed(self.ops, self.outputs):
            types = [(each.dtype, [translate(size) for size in each.shape]) for each in op.outputs]
            params = dict(map_aggregate(op.params, translate))
            copy = builder.add(op.primitive, [values[each] for each in op.inputs], params, types)
            copy.origin = op.origin
            values |= zip(op.outputs, copy.outputs, strict=True)
        return [translate(each) for each in self.outputs]

    def __repr__(self) -> str:
        returned = ", ".join(each.name if isinstance(each, Value) else repr(each) for each in self.outputs)
        head = f"def {self.name}({', '.join(map(repr, self.inputs))}):"
        return "\n    ".join([head, *map(repr, self.ops), f"return {returned}"])


def _substituted(size: Any, known: Mapping[str, Dim]) -> Any:
    def factor(each: Symbol | Call) -> Dim:
        if isinstance(each, Symbol):
            return known.get(each.name, each.size)
        return sizes.apply(each.function, _substituted(each.left, known), _substituted(each.right, known))

    if not isinstance(size, Size):
        return size
    return sum(scale * sizes.product(map(factor, factors)) for factors, scale in size.terms.items())


def needed(ops: Sequence[Op], roots: Iterable[Any]) -> list[Op]:
    """`ops` without the dead ones."""
    live: set[Op | None] = set(size_sources(ops).values())
    map_aggregate(list(roots), lambda each: live.add(each.op) if isinstance(each, Value) else None)
    for op in reversed(ops):
        if op in live:
            live.update(each.op for each in op.inputs)
    return [op for op in ops if op in live]
