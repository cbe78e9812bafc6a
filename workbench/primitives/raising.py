"""Raise: a graph of primitives as an ATen program, ready to convert."""

from __future__ import annotations

import dataclasses
import functools
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from workbench.errors import InputError
from workbench.frontends import functional
from workbench.graph import sizes
from workbench.graph.program import Origin, Program, Spec, op_name
from workbench.graph.sizes import Call, Size, Symbol
from workbench.primitives.aten import AtenBuilder, Lazy, aten
from workbench.primitives.evaluator import Evaluator
from workbench.primitives.folds import Folds
from workbench.primitives.graph import Graph, History, Rewrite, Shown, needed
from workbench.primitives.meanings import filled
from workbench.primitives.raisings import RULES
from workbench.primitives.value import Op, Value

_SIZE_FUNCTIONS = {"//": operator.floordiv, "%": operator.mod, "min": torch.sym_min, "max": torch.sym_max}


@dataclass(eq=False, repr=False)
class Raised(Program, Shown):
    history: History | None = None
    parameters: dict[str, torch.Tensor] = field(default_factory=dict)  # the model's, also those that it does not read
    folds: list[Folds] = field(default_factory=list)  # its own, and those of the programs that it is derived from

    def weight_versions(self) -> list[int]:
        """A conversion asks this before it goes on, so here it is refused if its ops no longer suit the weights."""
        for each in self.folds:
            each.require_unchanged()
        return super().weight_versions()

    def __repr__(self) -> str:
        return f"Program({self.name}, {len(self.ops)} ATen ops)"


def raise_to_aten(graph: Graph) -> Raised:
    """The same function in ATen ops, for `wb.open`. Repeated and dead ops go."""
    if not isinstance(graph, Graph):
        raise InputError(f"raise_to_aten takes a graph of primitives, not {type(graph).__name__}.")
    builder = AtenBuilder(weights=dict(graph.weights), constants=Evaluator(graph), folds=Folds(graph))
    stored = {each: each for each in (*graph.inputs, *graph.weights)}
    builder.reserve(each.name for each in (*stored, *(value for op in graph.ops for value in op.outputs)))
    steps = []
    with builder.active():
        for op in needed(graph.ops, graph.outputs):
            start, rule = len(builder.ops), RULES[op.primitive]
            builder.rule, builder.origin, builder.stem = rule, op.origin, op.name
            made = rule(op.output, *(Lazy(each, stored[each]) for each in op.inputs), **op.params)
            for source, value in zip(op.outputs, made if isinstance(made, list) else [made], strict=True):
                stored[source] = value
                if value.op in builder.ops[start:]:
                    value.name = source.name
            steps.append(Rewrite(op, rule, builder.ops[start:]))
        builder.rule, builder.stem = None, "output"
        outputs = [Lazy(each, stored[each]).whole if isinstance(each, Value) else each for each in graph.outputs]
    ops = needed(builder.ops, outputs)
    live = set(ops)
    for step in steps:
        step.emitted = [op for op in step.emitted if op in live]
    used = {each for op in ops for each in op.inputs}.union(each for each in outputs if isinstance(each, Value))
    weights = {value: tensor for value, tensor in builder.weights.items() if value in used}

    writer = _Writer(builder)
    for value in (*weights, *graph.inputs):
        name = (value in weights and graph.model_name(weights[value])) or value.name
        writer.placeholder(value, Origin(name, name.rpartition(".")[0]))
    for op in ops:
        writer.call(op)
    writer.output(outputs)
    named = {value.name: tensor for value, tensor in weights.items()}
    history, folds = History("raise", graph, steps), [builder.folds, *_earlier_folds(graph)]
    return Raised(
        graph.name, writer.graph, named, graph.signature, graph.examples, None, history, graph.parameters, folds
    )


def _earlier_folds(source: Graph | Program) -> list[Folds]:
    while isinstance(source, Graph) and source.history:
        source = source.history.source
    return source.folds if isinstance(source, Raised) else []


class _Writer:
    """Writes the `fx` nodes, and the arithmetic behind each dynamic size where it is first needed."""

    def __init__(self, builder: AtenBuilder) -> None:
        self.builder, self.graph = builder, fx.Graph()
        self.nodes: dict[Any, Any] = {}  # by value, size or factor of a size
        self.read_from: dict[Symbol, tuple[Value, int]] = {}
        self.origin = Origin("")

    def placeholder(self, value: Value, origin: Origin) -> None:
        self._hold(value, self._node("placeholder", value.name, (), {}, value.name, _spec(value), origin))

    def call(self, op: Op) -> None:
        self.origin, target = op.origin, op.params["target"]
        args, kwargs = map_aggregate(filled((op.params["args"], op.params["kwargs"]), op.inputs), self._argument)
        if op.params.get("defines") is not None:
            self.nodes[next(sizes.symbols(op.params["defines"]))] = self._function(target, args, kwargs, op.name)
            return None
        if not op.params.get("is_list"):
            return self._hold(op.output, self._function(target, args, kwargs, op.name, _spec(op.output)))
        together = self._function(target, args, kwargs, None, [_spec(each) for each in op.outputs])
        for position, value in enumerate(op.outputs):
            self._hold(value, self._function(operator.getitem, (together, position), {}, value.name, _spec(value)))

    def output(self, outputs: list[Any]) -> None:
        results = [self._argument(each) for each in outputs]
        self._node("output", "output", (results,), {}, self.builder.fresh("output"), None, Origin("output"))
        functional.prune(self.graph)

    def _hold(self, value: Value, node: fx.Node) -> None:
        self.nodes[value] = node
        for axis, size in enumerate(value.shape):
            if line := sizes.linear(size):
                self.read_from.setdefault(line[0], (value, axis))

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Size) and given not in self.nodes:
            terms = [self._product([*map(self._factor, factors)], scale) for factors, scale in given.terms.items()]
            self.nodes[given] = functools.reduce(lambda a, b: self._function(operator.add, (a, b)), terms)
        return self.nodes[given] if isinstance(given, Value | Size) else given

    def _product(self, factors: list[Any], scale: int) -> Any:
        factors += [scale] if scale != 1 or not factors else []
        return functools.reduce(lambda a, b: self._function(operator.mul, (a, b)), factors)

    def _factor(self, factor: Symbol | Call) -> Any:
        if factor in self.nodes:
            return self.nodes[factor]
        if isinstance(factor, Call):
            operands = self._argument(factor.left), self._argument(factor.right)
            node = self._function(_SIZE_FUNCTIONS[factor.function], operands)
        else:
            value, axis = self.read_from[factor]
            _, scale, offset = sizes.linear(value.shape[axis]) or (factor, 1, 0)
            node = self._function(aten.sym_size.int, (self.nodes[value], axis))
            node = self._function(operator.sub, (node, offset)) if offset else node
            node = self._function(operator.floordiv, (node, scale)) if scale != 1 else node
        self.nodes[factor] = node
        return node

    def _function(
        self, target: Any, args: Any, kwargs: Any = None, name: str | None = None, spec: Any = None
    ) -> fx.Node:
        origin = dataclasses.replace(self.origin, op=op_name(target))
        name = name or self.builder.fresh("size" if spec is None else f"{origin.derived_from}_results")
        return self._node("call_function", target, tuple(args), dict(kwargs or {}), name, spec, origin)

    def _node(self, kind: str, target: Any, args: Any, kwargs: Any, name: str, spec: Any, origin: Origin) -> fx.Node:
        node = self.graph.create_node(kind, target, args, kwargs, name)
        node.name, node.meta = name, {"origin": origin, "spec": spec}  # fx would avoid names such as `input`
        return node


def _spec(value: Value) -> Spec:
    from_data = [any(symbol.from_data for symbol in sizes.symbols(size)) for size in value.shape]
    return Spec(
        value.dtype, tuple(None if unknown else size for size, unknown in zip(value.shape, from_data, strict=True))
    )
