"""PyTorch's slower way to a functional graph, which traces the program again. It also writes out autocast's casts."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import failures, functional, source_lines
from workbench.frontends.comparison import memory
from workbench.graph.program import HALVES, without_autocast

_AUTOCAST = {"cpu": torch.DispatchKey.AutocastCPU, "cuda": torch.DispatchKey.AutocastCUDA}


def is_under_autocast() -> bool:
    """A block around the model leaves no mark in the graph, unlike one inside it."""
    return any(map(torch.is_autocast_enabled, _AUTOCAST))


@failures.explained()
def retraced(exported: ExportedProgram) -> ExportedProgram:
    """The ops that it would get wrong are swapped for the while, since `exported` may be the user's."""
    modules = [each for each in exported.graph_module.modules() if isinstance(each, fx.GraphModule)]
    swaps = {node: swap for each in modules for node in each.graph.nodes if (swap := _swap(node))}
    originals = {node: (node.target, node.args) for node in swaps}

    def install(calls: dict[fx.Node, Any]) -> None:
        for node, call in calls.items():
            node.target, node.args = call
        for each in modules:
            each.recompile()

    try:
        install(swaps)
        result: ExportedProgram = exported.run_decompositions({})
        return result
    except AssertionError:
        _refuse_shared_state(exported)
        raise
    finally:
        if swaps:
            install(originals)


def _refuse_shared_state(exported: ExportedProgram) -> None:
    """PyTorch's own error for a change to tied buffers names neither them nor the cause."""
    graph, stored = functional.flat_copy(exported.graph_module), exported.state_dict | exported.constants
    placeholders = zip(graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True)
    held = {node: spec.target for node, spec in placeholders if isinstance(stored.get(spec.target), torch.Tensor)}
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable and node.all_input_nodes:
            changed = [memory(x) for x in pytree.tree_leaves(node.all_input_nodes[0].meta["val"])]
            roots = {memory(stored[name]) for each, name in held.items() if memory(each.meta["val"]) in changed}
            names = [repr(name.removeprefix("model.")) for name in held.values() if memory(stored[name]) in roots]
            if len(names) > 1:
                line = source_lines.from_stack_trace(node.meta.get("stack_trace"))
                raise InputError(
                    f"The model changes a buffer with {node.target}, and {' and '.join(names)} are tied: they share "
                    "that memory. An engine keeps each buffer apart. Register it once, and let the other places read "
                    "it there, or give each a clone." + (f"\n  at {line}" if line else "")
                ) from None


def _swap(node: fx.Node) -> tuple[Any, tuple[Any, ...]] | None:
    if functional.is_idle_dropout(node):
        return torch.ops.aten.alias.default, node.args[:1]
    if _is_cast_inside(node):
        return _cast_first, (node.target, node.meta["val"].dtype, *node.args)
    return None


def _is_cast_inside(node: fx.Node) -> bool:
    """Autocast reaches an op such as `einsum` only through the products that it calls, which the graph lacks."""
    op, result = node.target, node.meta.get("val")
    if not isinstance(op, torch._ops.OpOverload) or not isinstance(result, torch.Tensor) or not op._can_decompose():
        return False
    if result.dtype not in HALVES or op._schema.is_mutable or op.is_view:
        return False
    if result.device.type not in _AUTOCAST or op.has_kernel_for_dispatch_key(_AUTOCAST[result.device.type]):
        return False
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    if not any(getattr(each, "dtype", None) is torch.float32 for each in pytree.tree_leaves(args)):
        return False
    try:
        with result.fake_mode, without_autocast():  # type: ignore[attr-defined]
            return bool(op(*args, **kwargs).dtype is not result.dtype)
    except RuntimeError:  # its operands' dtypes differ
        return True


def _cast_first(op: Any, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    cast = pytree.tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.dtype is torch.float32 else x, args)
    return op(*cast, **kwargs)
