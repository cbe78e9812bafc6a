"""Lower: an ATen graph as primitives, by a rule for each op or through PyTorch's decomposition of it."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from workbench.converters.registry import Registry
from workbench.errors import InputError, Unsupported, WorkbenchError
from workbench.frontends.fast_path import SKIPPED_WITH_GRADIENTS
from workbench.graph import sizes
from workbench.graph.program import Origin, Program, SourceOp, Spec, op_kind, op_name, origin
from workbench.graph.signature import Input
from workbench.graph.sizes import MAX_SIZE, Dim, Size
from workbench.network.tensor import Tensor
from workbench.primitives import compound
from workbench.primitives.graph import Graph, History, Rewrite, needed
from workbench.primitives.lowerings import RULES
from workbench.primitives.ops import cast, stop_gradient
from workbench.primitives.value import Builder, TensorType, Value, apply, same
from workbench.steps import arguments, decompose

_MAY_GIVE_ITS_INPUT = ("to", "type_as", "contiguous", "dropout")  # which then keeps its gradient, even in no_grad


def lower(source: Any, concrete: bool = False) -> Graph:
    """A conversion's graph in primitives. With `concrete`, dynamic sizes are fixed at those of the examples.

    An op that cannot be lowered stays as an `opaque` op, which is an error only where a derivative passes through it.
    """
    program = getattr(source, "program", source)
    if not isinstance(program, Program):
        raise InputError(f"lower takes a conversion, as wb.open gives, and not {type(source).__name__}.")
    at = program.signature.check(program.examples) if concrete else None
    converters = source.settings.converters if source is not program else Registry()
    return _Lowering(program, at, converters).run()


def _parameters(program: Program) -> dict[str, torch.Tensor]:
    """The weights by their names in the model, with the tied and unused ones that the graph leaves out."""
    known = dict(getattr(program, "parameters", {}))
    if isinstance(program.eager, torch.nn.Module):
        known = {name: each.detach() for name, each in program.eager.named_parameters(remove_duplicate=False)}
    return known | {origin(program.nodes[name]).op: weight for name, weight in program.weights.items()}


class _Lowering:
    def __init__(self, program: Program, at: Mapping[str, int] | None, converters: Registry) -> None:
        self.program, self.at, self.converters = program, at, converters
        self.builder = Builder()
        self.step = Rewrite(None, None, [])
        self._decomposing: list[Any] = []

    def run(self) -> Graph:
        program, builder = self.program, self.builder
        leaves = [self._fixed(each) if isinstance(each, Input) else each for each in program.signature.leaves]
        guards = program.signature.guards if self.at is None else ()
        signature = dataclasses.replace(program.signature, leaves=tuple(leaves), guards=guards)
        inputs = [Value(each.name, each.dtype, each.shape) for each in signature.inputs]
        builder.weights = {Value(k, w.dtype, tuple(w.shape), None, True): w for k, w in program.weights.items()}
        builder.reserve(program.nodes)
        if any(each.dtype is torch.float64 for each in inputs):
            builder.float_dtype = torch.float64
        results: dict[str, Any] = {each.name: each for each in (*inputs, *builder.weights)}
        steps = []
        with builder.active():
            for node in program.ops:
                results[node.name] = self._node(
                    node, *fx.node.map_arg((node.args, node.kwargs), lambda n: results[n.name])
                )
                steps.append(self.step)
        outputs = [results[each.name] if isinstance(each, fx.Node) else each for each in program.outputs]
        named = _parameters(program)
        ops, history = needed(builder.ops, results.values()), History("lower", program, steps)
        return Graph(
            program.name, inputs, builder.weights, ops, outputs, signature, program.examples, results, history, named
        )

    def _node(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        builder, start = self.builder, len(self.builder.ops)
        where: Origin = dataclasses.replace(origin(node), derived_from=node.name, phase="forward")
        stopped, skipped = where.gradient == "no_grad", where.gradient == SKIPPED_WITH_GRADIENTS
        if stopped or skipped:
            where = dataclasses.replace(where, gradient=None)
        builder.stem, builder.origin, builder.rule, builder.substep = node.name, where, None, None
        self.step = Rewrite(node, None, [])
        target = node.target
        if isinstance(target, SourceOp) and (found := self.converters.find(target.name)):
            target = dataclasses.replace(target, rule=found.function)
        result = args[0] if skipped else self._call(target, args, kwargs, node.meta["spec"])
        builder.rule = builder.substep = None
        if stopped and not (op_kind(target) in _MAY_GIVE_ITS_INPUT and result is args[0]):
            result = map_aggregate(result, lambda each: stop_gradient(each) if isinstance(each, Value) else each)
        if isinstance(result, Value):
            if result.op not in builder.ops[start:]:  # every node gets a value of its own
                result = apply("reshape", [result], result.shape, shape=result.shape)
            result.name = node.name
        self.step.emitted = needed(builder.ops[start:], [result])
        return result

    def _call(self, target: Any, args: Any, kwargs: Any, spec: Any) -> Any:
        if target is operator.getitem:
            return args[0][args[1]]
        builder, step = self.builder, self.step
        ops, substeps, substep = len(builder.ops), len(step.substeps), builder.substep
        try:
            return self._conform(self._rewrite(target, args, kwargs, spec), spec)
        except Exception as error:  # PyTorch's decompositions raise every kind
            del builder.ops[ops:], step.substeps[substeps:]
            builder.rule, builder.substep = None, substep
            step.note = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
        if spec is None or (isinstance(spec, list) and None in spec):
            if substep is not None:
                raise Unsupported(step.note)
            where = origin(step.source)
            raise InputError(f"Cannot lower {step.source.name} = {where.op}: {step.note}\n  at {where.source}")
        types = [self._type(each) for each in spec] if isinstance(spec, list) else self._type(spec)
        results = compound.opaque(target, args, kwargs, types, step.note)
        return results if isinstance(spec, list) else results[0]

    def _rewrite(self, target: Any, args: Any, kwargs: Any, spec: Any) -> Any:
        if found := RULES.find(op_name(target)):
            self._show(found.function)
            result = arguments.call(found.function, target, args, kwargs)
            if result is not NotImplemented:
                return result
        function = None if target in self._decomposing else decompose.find(target)
        is_pointwise = torch.Tag.pointwise in getattr(target, "tags", ()) and isinstance(spec, Spec)
        if is_pointwise and (function is None or not spec.dtype.is_floating_point):
            return compound.pointwise(target, *args, **kwargs, dtype=spec.dtype)
        if function is None:
            raise Unsupported("it has no rule in primitives, and PyTorch has no decomposition for it")
        if isinstance(target, SourceOp):
            self._show(function)
        self._decomposing.append(target)
        try:
            return self._decompose(target, args, kwargs)
        finally:
            self._decomposing.pop()

    def _show(self, rule: Any) -> None:
        self.builder.rule = rule
        if (substep := self.builder.substep) is None:
            self.step.rule = rule
        else:
            self.step.substeps[substep] = self.step.substeps[substep][0], rule

    def _decompose(self, target: Any, args: Any, kwargs: Any) -> Any:
        stand_ins: dict[Tensor, Value] = {}

        def stand_in(argument: Any) -> Any:
            if not isinstance(argument, Value):
                return argument
            stand_ins[tensor := Tensor(argument.name, argument.dtype, argument.shape)] = argument
            return tensor

        module, given = decompose.trace(target, *map_aggregate((args, kwargs), stand_in))
        operands = [stand_ins[each] if isinstance(each, Tensor) else each for each in given]
        values = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = self.builder.weight(getattr(module, node.target))
            elif node.op == "call_function":
                if node.target is not operator.getitem:
                    self.builder.substep = len(self.step.substeps)
                    self.step.substeps.append((op_name(node.target), None))
                inner: Any = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = self._call(node.target, inner[0], inner[1], node.meta["spec"])
        return fx.node.map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _conform(self, result: Any, spec: Any) -> Any:
        """Rounds a rule's results to the op's dtypes, and refuses ones of another shape."""
        if isinstance(spec, list):
            return [self._conform(*pair) for pair in zip(result, spec, strict=True)]
        if spec is None:
            return result
        pairs = zip(result.shape, spec.shape, strict=True)
        if result.ndim != len(spec.shape) or not all(b is None or same(a, self._dim(b)) for a, b in pairs):
            raise Unsupported(f"the op gives {spec}, and its rule {result.spec}")
        return cast(result, spec.dtype)

    def _type(self, spec: Spec) -> TensorType:
        return spec.dtype, [compound.size_from_data(0, MAX_SIZE) if x is None else self._dim(x) for x in spec.shape]

    def _dim(self, size: Dim) -> Dim:
        if self.at is None or not isinstance(size, Size) or any(each.from_data for each in sizes.symbols(size)):
            return size
        return sizes.evaluate(size, self.at)

    def _fixed(self, given: Input) -> Input:
        return dataclasses.replace(given, shape=tuple(map(self._dim, given.shape)))
