"""Converts one node: by folding it, by its converter, through its decomposition, or by leaving it to PyTorch."""

from __future__ import annotations

import dataclasses
import operator
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.fx.node import map_aggregate

from workbench.converters.registry import Converter, Registry, code_of
from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import SourceOp, Spec, is_random, op_name, origin, specs, without_autocast
from workbench.graph.sizes import Size, Symbol
from workbench.network import replay
from workbench.network.block import FOLD_LIMIT, Block, SizeSource, is_static
from workbench.network.layers import Value
from workbench.network.tensor import Tensor, as_tensor
from workbench.steps import arguments, decompose, fallback, small_integers
from workbench.steps.folding import fold, is_rounded
from workbench.steps.precision import Precision
from workbench.steps.results import AnyFloat, conform
from workbench.steps.step import Blocker, Step, Substep


@dataclass
class Settings:
    precision: Precision
    converters: Registry
    fallback: bool = False
    accumulate_in_fp32: bool = True


class Failed(Exception):
    """Its cause is the converter's own exception."""

    def __init__(self, blocker: Blocker) -> None:
        super().__init__(str(blocker))
        self.blocker = blocker


def convert(
    node: fx.Node, values: Mapping[fx.Node, Any], sources: Mapping[Symbol, SizeSource], settings: Settings
) -> Step:
    work = _Work(node, Block(node.name, sources, settings.accumulate_in_fp32), settings)
    with work.block.active(), without_autocast():
        try:
            return work.finish(work.run(values), [values[each] for each in node.all_input_nodes])
        except Exception as error:
            raise Failed(work.blocker(error, values)) from error


def stand_in(node: fx.Node, sources: Mapping[Symbol, SizeSource], settings: Settings) -> Step:
    """Results of the right type for an op that failed, so that the ops after it can still be tried."""
    work = _Work(node, Block(node.name, sources), settings)
    with work.block.active():
        return work.finish(fallback.emit(node.target, (), {}, work.expected()), [])


class _Work:
    def __init__(self, node: fx.Node, block: Block, settings: Settings) -> None:
        self.node, self.block, self.settings = node, block, settings
        self.substeps: list[Substep] = []
        self.looked_up: dict[str, Converter | None] = {}
        self.function: Callable[..., Any] | None = None  # the one that the step shows
        self.note: str | None = None
        self._decomposing: list[Any] = []
        self._in_users_code = False

    def run(self, values: Mapping[fx.Node, Any]) -> Any:
        node = self.node
        if node.target is operator.getitem:
            return _item(node, values)
        given: Any = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        can_fold = self._can_fold(node.target, given, node.meta["spec"])
        if can_fold and not any(is_rounded(each, values) for each in node.all_input_nodes):
            return fold(node, *fx.node.map_arg((node.args, node.kwargs), lambda a: small_integers.declared(a, values)))
        args, kwargs = map_aggregate((node.args, node.kwargs), lambda argument: self._prepare(argument, values))
        if can_fold:
            return conform(fold(node, args, kwargs), self.expected())
        return self._attempt(node.target, args, kwargs, self.expected(), may_fall_back=self.settings.fallback)

    def expected(self) -> Any:
        """The types of the node's results at this precision."""

        def retype(spec: Any) -> Any:
            if spec is None:
                return None
            dtype = self.settings.precision.result_dtype(self.node, spec.dtype)
            return Spec(dtype, spec.shape) if dtype else AnyFloat(spec.dtype, spec.shape)

        return map_aggregate(self.node.meta["spec"], retype)

    def finish(self, result: Any, given: list[Any]) -> Step:
        aliases: dict[str, Value] = {}

        def name(value: Any, label: str) -> Any:
            if isinstance(value, list | tuple):
                return [name(each, f"{label}[{i}]") for i, each in enumerate(value)]
            if not isinstance(value, Tensor):
                return value
            if value.constant is None:
                aliases[label] = value
            return dataclasses.replace(value, name=label)

        layers = self.block.layers
        fell_back = any(layer.type == "PyTorch" for layer in layers)
        return Step(
            self.node,
            "fallback" if fell_back else "converted" if layers else "folded",
            self.function,
            layers,
            self.substeps,
            name(result, self.node.name),
            aliases,
            given,
            self.looked_up,
            self.block.new_sources,
            "fp32" if self.node.name in self.settings.precision.keep_fp32 else None,
            self.note,
        )

    def blocker(self, error: Exception, values: Mapping[fx.Node, Any]) -> Blocker:
        node, code = self.node, self.function and code_of(self.function)
        given = arguments.named(node.target, *fx.node.map_arg((node.args, node.kwargs), values.__getitem__))
        call = f"{origin(node).op}({', '.join(f'{name}={value!r}' for name, value in given.items())})"
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is code]
        line = error.layer.line if isinstance(error, replay.Refused) and error.layer.substep is None else None
        reason = _reason(error)
        if self.block.substep is not None:
            reason = f"it decomposes into {self.substeps[self.block.substep].op}, and {reason}"
        return Blocker(
            node.name, origin(node).op, reason, origin(node).source, call, self.function, lines[-1] if lines else line
        )

    def _prepare(self, argument: Any, values: Mapping[fx.Node, Any]) -> Any:
        precision = self.settings.precision
        if not isinstance(argument, fx.Node):
            return precision.scalar(self.node, argument)
        value, types = small_integers.declared(argument, values), specs(argument)
        if not types:
            return value
        dtype = precision.argument_dtype(self.node, argument, types[0].dtype)
        return map_aggregate(value, lambda each: each.to(dtype) if isinstance(each, Tensor) and each.is_float else each)

    def _find(self, target: Any) -> Converter | None:
        name = op_name(target)
        found = self.looked_up[name] = self.settings.converters.find(name)
        return found

    def _can_fold(self, target: Any, given: Any, spec: Any) -> bool:
        if isinstance(target, SourceOp) or is_random(target):
            return False
        leaves: list[Any] = []
        map_aggregate(given, leaves.append)
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        if any(each.constant is None for each in tensors) or any(isinstance(each, Size) for each in leaves):
            return False
        if (found := self._find(target)) and not found.is_builtin:
            return False
        results = [each.shape for each in (spec if isinstance(spec, list) else [spec]) if each is not None]
        count = sum(sizes.product(shape) for shape in results if None not in shape and is_static(shape))
        return bool(count <= max(FOLD_LIMIT, sum(int(each.numel) for each in tensors)))

    def _attempt(self, target: Any, args: Any, kwargs: Any, spec: Any, may_fall_back: bool) -> Any:
        """Converts an op, and has TensorRT check its layers."""
        layers, substeps, substep = len(self.block.layers), len(self.substeps), self.block.substep
        try:
            result = self._convert(target, args, kwargs, spec)
            replay.check(self.block.layers)
        except Exception as error:
            users_fault = self._in_users_code and not isinstance(error, Unsupported)
            if not may_fall_back or users_fault or not fallback.is_possible(target):
                raise
            self.block.rewind(layers)
            del self.substeps[substeps:]
            self.block.substep, self.note, self._in_users_code = substep, _reason(error), False
            args, kwargs = small_integers.for_pytorch((args, kwargs))
            return fallback.emit(target, args, kwargs, small_integers.unwrapped(spec))
        return result

    def _convert(self, target: Any, args: Any, kwargs: Any, spec: Any) -> Any:
        found = self._find(target)
        if isinstance(target, SourceOp):
            return conform(self._decompose(target, args, kwargs), spec)
        result = NotImplemented
        if found:
            self._show(found.function)
            self._in_users_code = not found.is_builtin
            result = arguments.call(found.function, target, *small_integers.widened(target, args, kwargs))
            self._in_users_code = False
        if result is NotImplemented:
            result = self._decompose(target, args, kwargs)
        in_range = small_integers.only_moves(target, args, spec)
        return conform(result, small_integers.unwrapped(spec) if in_range else spec)

    def _show(self, function: Callable[..., Any]) -> None:
        self.block.code = code_of(function)
        if self.block.substep is None:
            self.function = function
        else:
            self.substeps[self.block.substep] = dataclasses.replace(
                self.substeps[self.block.substep], converter=function
            )

    def _decompose(self, target: Any, args: Any, kwargs: Any) -> Any:
        if is_random(target) and not target._can_decompose():
            raise Unsupported(
                "an engine cannot draw from PyTorch's random generator; pass the numbers in, or use fallback=True"
            )
        function = decompose.find(target)
        if function is None or target in self._decomposing:
            kind = "rule" if isinstance(target, SourceOp) else "converter"
            raise Unsupported(f'there is no {kind} for it; add one with @c.converter("{op_name(target)}")')
        if isinstance(target, SourceOp):
            self._show(function)
        module, given = decompose.trace(target, args, kwargs)
        values = dict(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))
        outer = self.block.substep
        self._decomposing.append(target)
        try:
            for node in module.graph.nodes:
                if node.op == "get_attr":
                    values[node] = as_tensor(getattr(module, node.target))
                elif node.op == "call_function":
                    values[node] = self._substep(node, values, self.settings.fallback and isinstance(target, SourceOp))
        finally:
            self._decomposing.pop()
        self.block.substep, self.block.code = outer, None
        return fx.node.map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _substep(self, node: fx.Node, values: Mapping[fx.Node, Any], may_fall_back: bool) -> Any:
        if node.target is operator.getitem:
            return _item(node, values)
        args, kwargs = given = fx.node.map_arg((node.args, node.kwargs), lambda a: small_integers.declared(a, values))
        self.block.substep = len(self.substeps)
        self.substeps.append(Substep(op_name(node.target), None))
        if self._can_fold(node.target, given, node.meta["spec"]):
            return fold(node, args, kwargs)
        if may_fall_back:
            return self._attempt(node.target, args, kwargs, node.meta["spec"], may_fall_back=True)
        return self._convert(node.target, args, kwargs, node.meta["spec"])


def _item(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """One of an op's results. A converter may give None for those that models seldom read."""
    source: Any
    source, position = node.args
    if (result := values[source][position]) is None and node.meta["spec"] is not None:
        raise Unsupported(f"the converter of {op_name(source.target)} does not compute its result {position}")
    return result


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
