"""Brings an exported graph to the form that a `Program` promises: flat, functional and free of checks."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import branches, gradients
from workbench.frontends.comparison import memory
from workbench.graph.program import op_kind

aten = torch.ops.aten
_TRUTHS = ("eq_", "ne_", "lt_", "le_", "gt_", "ge_", "not_equal_", "less_", "greater_", "logical_")


def flat_copy(module: fx.GraphModule) -> fx.Graph:
    """A copy of the graph with branches, no-grad regions and regions that turn autocast off written out in place."""
    graph = fx.Graph()
    graph.output(_copy(module, graph, {}))
    return graph


def _copy(module: fx.GraphModule, graph: fx.Graph, values: dict[fx.Node, Any]) -> Any:
    def write_out(inner: fx.GraphModule, operands: Sequence[Any]) -> Any:
        return _copy(inner, graph, dict(zip(inner.graph.find_nodes(op="placeholder"), operands, strict=True)))

    for node in module.graph.nodes:
        if node in values:
            continue
        args: Any = fx.node.map_arg(node.args, values.__getitem__)
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif (start := _region_start(node)) is not None:
            before = len(graph.nodes)
            values[node] = write_out(args[start], args[start + 1 :])
            if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not args[0]:
                gradients.stop(list(graph.nodes)[before:])
        elif node.target is torch.ops.higher_order.cond:
            values[node] = branches.inline(graph, node, args, write_out)
        elif node.target is operator.getitem and isinstance(args[0], list | tuple):
            values[node] = args[0][args[1]]
        else:
            values[node] = graph.node_copy(node, values.__getitem__)


def _region_start(node: fx.Node) -> int | None:
    if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return 1
    return 4 if node.target is torch.ops.higher_order.wrap_with_autocast and not node.args[2] else None


def make_functional(graph: fx.Graph) -> bool:
    """Swaps `relu_` for `relu` and so on. False where that would not do, and PyTorch's slower pass is needed."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    sharing: dict[Any, list[fx.Node]] = defaultdict(list)  # by memory
    for node in graph.nodes:
        if node.target is torch.ops.higher_order.wrap_with_autocast or _is_function_transform(node):
            return False
        changed: Any = node.args[0] if node.args else None
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            if not isinstance(changed, fx.Node) or not isinstance(changed.meta.get("val"), torch.Tensor):
                return False
            aliases = sharing[memory(changed.meta["val"])]
            seen_later = any(position[user] > position[node] for alias in aliases for user in alias.users)
            twin = _out_of_place(node.target)
            if twin is None or seen_later or any(alias.op == "placeholder" for alias in aliases) or _retypes(node):
                return False
            node.meta["written_op"], node.target = str(node.target), twin
            aliases.clear()
        elif is_idle_dropout(node):
            sharing[memory(node.meta["val"])] = sharing[memory(changed.meta["val"])]
        for value in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(value, torch.Tensor):
                if value.layout is not torch.strided or value.is_nested:
                    raise InputError(f"{node.name} is a sparse or nested tensor, and TensorRT has only dense ones.")
                sharing[memory(value)].append(node)
    return True


def is_idle_dropout(node: fx.Node) -> bool:
    """It returns its own input, where export takes it to return a copy."""
    return node.target is aten.dropout.default and not (node.args[1] and node.args[2])


def _is_function_transform(node: fx.Node) -> bool:
    """Export records the machinery of `torch.vmap`, which the slower pass resolves into plain ops."""
    return str(getattr(node.target, "__module__", "")).startswith("torch._functorch")


def _retypes(node: fx.Node) -> bool:
    """An in-place op keeps its first operand's dtype, where its twin might not."""
    first, *others = (each.meta.get("val") for each in node.all_input_nodes)
    assert isinstance(first, torch.Tensor)
    if op_kind(node.target).startswith(_TRUTHS):
        return first.dtype is not torch.bool
    if op_kind(node.target) in ("cumsum_", "cumprod_") and not first.is_floating_point():
        return first.dtype is not torch.int64
    return any(isinstance(x, torch.Tensor) and torch.result_type(first, x) != first.dtype for x in others)


def _out_of_place(op: torch._ops.OpOverload) -> torch._ops.OpOverload | None:
    name = op_kind(op)
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    twin = getattr(getattr(aten, plain, None), op._overloadname, None) if op.namespace == "aten" else None
    if twin is None or twin._schema.is_mutable:
        return None
    kinds = [[str(argument.type) for argument in each._schema.arguments] for each in (op, twin)]
    return twin if kinds[0] == kinds[1] else None


def prune(graph: fx.Graph) -> None:
    """Drops checks, and the ops that no output needs."""
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)
