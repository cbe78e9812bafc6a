"""`as_strided` reads a tensor's memory, which TensorRT does not show. So it is given that memory as a tensor."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from workbench.errors import InputError
from workbench.frontends import comparison

aten = torch.ops.aten
_STRIDED = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default, aten.resize.default)


def reads_memory(graph: fx.Graph) -> bool:
    return any(node.target in _STRIDED for node in graph.nodes)


def settle(graph: fx.Graph, examples: Iterable[torch.Tensor] = ()) -> None:
    """Leaves each strided op with a first argument that is packed. The nodes still hold their fake values."""
    strided = [node for node in graph.nodes if node.target in _STRIDED]
    if strided and not all(map(_is_packed, examples)):
        raise InputError(f"{strided[0].target} reads memory, so inputs must be packed. Pass x.contiguous().clone().")
    for node in strided:
        view: Any = node.args[0]
        if _is_packed(view.meta["val"]):
            continue
        owner, offset = _owner(view), node.meta["val"].storage_offset()
        memory = owner.meta["val"].permute(order := owner.meta["val"].dim_order())
        if node.target is not aten.as_strided.default or not isinstance(offset, int) or not _is_packed(memory):
            raise InputError(f"{node.target} reads the memory behind a view. Call .contiguous().clone() before it.")
        with graph.inserting_before(node):
            packed = graph.call_function(aten.permute.default, (owner, list(order)))
        packed.meta = node.meta | {"val": memory, "spec": _permuted(owner.meta.get("spec"), order)}
        node.args, node.kwargs = (packed, *node.args[1:3], offset), {}


def _permuted(spec: Any, order: Iterable[int]) -> Any:
    return spec and type(spec)(spec.dtype, tuple(spec.shape[axis] for axis in order))


def _is_packed(x: torch.Tensor) -> bool:
    whole = x.untyped_storage().nbytes() == x.numel() * x.element_size()
    return x.is_contiguous() and statically_known_true(x.storage_offset() == 0) and statically_known_true(whole)


def _owner(node: Any) -> Any:
    """The tensor that `node` is a view of."""
    storage = comparison.memory(node.meta["val"])
    while True:
        made_by = node.args[0] if node.target is operator.getitem else node
        if not getattr(made_by.target, "is_view", False):
            return node
        if comparison.memory(made_by.args[0].meta["val"]) != storage:
            return node
        node = made_by.args[0]
