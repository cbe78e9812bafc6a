"""What each op should give: the graph run by PyTorch in float64."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.errors import InputError
from workbench.graph.program import Program, on_device, op_kind, op_name, origin, run_op, specs
from workbench.measure.distance import leaves

DESCRIPTION = "PyTorch, float64"
Values = Mapping[str, Any]  # by node name
Cast = Callable[[fx.Node, torch.Tensor], torch.Tensor]

_STAIRS = ("floor", "ceil", "round", "trunc", "sign", "sgn", "heaviside", "floor_divide")
# What these mean depends on the dtype that they are given.
_TYPED = ("nan_to_num", "nextafter", "frexp")
_UNFILLED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted")
_FLOAT32_MAX = torch.finfo(torch.float32).max


class Reference:
    """Ops that compare, round or count keep the graph's dtypes, so that `x == 0.1` means what it does in the model."""

    def __init__(self, program: Program, inputs: Mapping[str, torch.Tensor], device: torch.device) -> None:
        self.program, self.device = program, device
        self.inputs = {name: value.to(device) for name, value in inputs.items()}
        self._fixed = program.weights | self.inputs
        self._wide: set[fx.Node] = set()
        from_floats: set[fx.Node] = set()
        for node in program.graph.nodes:
            has_floats = any(spec.dtype.is_floating_point for spec in specs(node))
            if has_floats and (node.op == "placeholder" or from_floats.intersection(node.all_input_nodes)):
                from_floats.add(node)
                if node.op != "placeholder" and not is_stair(node) and not _is_typed(node):
                    self._wide.add(node)

    def walk(self, change: Callable[[fx.Node, Any], Any] | None = None) -> Iterator[tuple[fx.Node, Any]]:
        """Each op with its result, and last the output node with the flat outputs. `change` may replace a result."""
        values: dict[str, Any] = {}
        for node, finished in zip(self.program.ops, last_uses(self.program), strict=True):
            try:
                result = self.call(node, values)
            except (RuntimeError, IndexError, ValueError) as error:
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                where = f"{node.name} = {origin(node).op}" + (f" at {line}" if (line := origin(node).source) else "")
                raise InputError(f"PyTorch itself cannot run {where} on these inputs: {error}") from error
            values[node.name] = change(node, result) if change else result
            yield node, values[node.name]
            for name in finished:
                del values[name]
        yield self.program.graph.output_node(), self.outputs(values)

    def run(self, change: Callable[[fx.Node, Any], Any] | None = None) -> Any:
        return next(value for node, value in self.walk(change) if node.op == "output")

    def outputs(self, values: Values) -> list[Any]:
        return [self.value(each, values) if isinstance(each, fx.Node) else each for each in self.program.outputs]

    def value(self, node: fx.Node, values: Values) -> Any:
        """The node's entry in `values`, or the input or weight that it stands for."""
        found = values[node.name] if node.name in values else self._fixed[node.name]
        return map_tensors(lambda x: x.to(self.device), found)

    def arguments(self, node: fx.Node, values: Values, change: Callable[[torch.Tensor], Any]) -> dict[str, Any]:
        """The node's arguments by name, with each float tensor through `change`."""
        return {
            each.name: map_tensors(lambda x: change(x) if x.is_floating_point() else x, self.value(each, values))
            for each in node.all_input_nodes
        }

    def call(self, node: fx.Node, values: Values) -> Any:
        """The op's exact result, given `values` for its arguments."""
        if node in self._wide:
            try:
                return map_tensors(_within_float32, self.call_as(node, values, lambda _, x: x.double(), torch.float64))
            except (RuntimeError, TypeError, AssertionError) as error:  # a custom op may have no float64 kernel
                if isinstance(error, torch.OutOfMemoryError):
                    raise
        return self.call_as(node, values, lambda argument, x: x.to(graph_dtype(argument, x)))

    def call_as(self, node: fx.Node, values: Values, cast: Cast, named: torch.dtype | None = None) -> Any:
        """With each float tensor through `cast`, and `named` in place of each float dtype that the op names."""

        def prepare(argument: Any) -> Any:
            if isinstance(argument, fx.Node):
                given = self.value(argument, values)
                return map_tensors(lambda x: cast(argument, x) if x.is_floating_point() else x, given)
            if named and isinstance(argument, torch.dtype) and argument.is_floating_point:
                return named
            return on_device(argument, self.device)

        args, kwargs = map_aggregate((node.args, node.kwargs), prepare)
        gives_positions = any(spec.dtype is torch.int64 for spec in specs(node))
        with _StableTies() if gives_positions else contextlib.nullcontext():  # type: ignore[no-untyped-call]
            result = run_op(node.target, args, kwargs)
        return result.zero_() if op_kind(node.target) in _UNFILLED else result


class _StableTies(TorchDispatchMode):
    """PyTorch leaves the order of equal elements open, and TensorRT keeps it."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = {each.name: each.default_value for each in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | (kwargs or {})
        name = str(func)
        if name not in ("aten.topk.default", "aten.sort.default", "aten.kthvalue.default") or not args[0].ndim:
            return func(*args, **(kwargs or {}))
        axis = given["dim"]
        ranked = args[0].sort(dim=axis, descending=given.get("largest", given.get("descending", False)), stable=True)
        if name == "aten.kthvalue.default":
            picked = [each.narrow(axis, given["k"] - 1, 1) for each in ranked]
            return tuple(each if given["keepdim"] else each.squeeze(axis) for each in picked)
        return tuple(each.narrow(axis, 0, given.get("k", each.shape[axis])).contiguous() for each in ranked)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_tensors(function, each) for each in value]
    return function(value) if isinstance(value, torch.Tensor) else value


def floats(value: Any) -> list[torch.Tensor]:
    return [each for each in leaves(value) if isinstance(each, torch.Tensor) and each.is_floating_point()]


def last_uses(program: Program) -> list[list[str]]:
    """For each op, the ops whose results nothing after it reads."""
    last = {node.name: position for position, node in enumerate(program.ops)}
    for position, node in enumerate(program.ops):
        last |= {each.name: position for each in node.all_input_nodes if each.name in last}
    finished: list[list[str]] = [[] for _ in program.ops]
    kept = {each.name for each in program.graph.output_node().all_input_nodes}
    for name, position in last.items():
        if name not in kept:
            finished[position].append(name)
    return finished


def is_stair(node: fx.Node) -> bool:
    """Whether its float result jumps, as that of `floor` does."""
    return op_kind(node.target) in _STAIRS or bool(node.kwargs.get("rounding_mode"))


def _is_typed(node: fx.Node) -> bool:
    uses_own_epsilon = op_kind(node.target) == "rms_norm" and not any(isinstance(each, float) for each in node.args)
    return op_kind(node.target) in _TYPED or uses_own_epsilon or op_name(node.target) == "aten.view.dtype"


def graph_dtype(node: fx.Node, x: torch.Tensor) -> torch.dtype:
    return next((spec.dtype for spec in specs(node) if spec.dtype.is_floating_point), x.dtype)


def _within_float32(x: torch.Tensor) -> torch.Tensor:
    """What is infinite in the user's own float32 model is infinite in the reference."""
    if x.dtype is not torch.float64 or not x.numel():
        return x
    low, high = torch.stack(x.detach().aminmax()).tolist()
    if low >= -_FLOAT32_MAX and high <= _FLOAT32_MAX:
        return x
    narrow = x.detach().float()
    return torch.where(narrow.isinf(), narrow, x)
