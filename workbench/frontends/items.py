"""Numbers that a model reads from its data, as `k.item()` does."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import fx
from torch.utils import _pytree as pytree

from workbench.frontends.branches import add_node
from workbench.graph.program import op_kind, op_name
from workbench.graph.symbolic import Sizes

aten = torch.ops.aten
# An engine carries such an integer as a size, which must fit in 31 bits.
LIMIT = 1 << 29
_ITEMS = (aten.item.default, aten._local_scalar_dense.default)
_INDICES = (torch.int32, torch.int64)
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge", "scalar_tensor", "masked_fill")
_NUMBERS: dict[type, torch.dtype] = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float32,
    torch.SymBool: torch.bool,
}

_library = torch.library.Library("workbench", "FRAGMENT")
_library.define("item_between(Tensor x, int low, SymInt high) -> SymInt")
_library.impl("item_between", lambda x, low, high: int(x.item()), "CompositeExplicitAutograd")
ITEM_BETWEEN = torch.ops.workbench.item_between.default


def _unknown(x: torch.Tensor, low: int, high: int) -> Any:
    return aten._local_scalar_dense.default(x.to(torch.int64))


torch.library.register_fake("workbench::item_between", _unknown, lib=_library)


def mark_sizes(graph: fx.Graph) -> None:
    """Gives each item that serves as a size the range that export proved for it. Call this after pruning."""
    for node in list(graph.nodes):
        value = node.meta.get("val")
        if node.target not in _ITEMS or not isinstance(value, torch.SymInt):
            continue
        [source] = node.all_input_nodes
        for user in list(node.users):
            # `x[i]` is exported this way also where `i` is a tensor, which can stay one.
            if user.target is aten.select.int and not source.meta["val"].ndim and source.meta["val"].dtype in _INDICES:
                x, dim = user.all_input_nodes[0], cast(int, user.args[1])
                _replace(user, aten.index.Tensor, x, [*[None] * (dim % x.meta["val"].ndim), source])
        if not node.users:
            graph.erase_node(node)
        elif not all(map(_takes_tensors, node.users)):
            proved = value.node.shape_env.bound_sympy(value.node.expr)
            _replace(node, ITEM_BETWEEN, source, int(max(proved.lower, -LIMIT)), int(min(proved.upper, LIMIT)))


def _replace(node: fx.Node, target: Any, *args: Any) -> None:
    node.meta["written_op"], node.target, node.args = op_name(node.target), target, args


def _takes_tensors(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and op_kind(node.target) in _ARITHMETIC


def return_numbers(graph: fx.Graph, results: pytree.TreeSpec, translate: Sizes) -> pytree.TreeSpec:
    """Makes tensors of the results that are numbers from the data. Gives the nesting that turns them back."""
    output = graph.output_node()
    values = list(cast(Any, output.args[0]))
    nestings = [pytree.tree_structure(0)] * results.num_leaves
    for position, node in enumerate(values):
        value = node.meta.get("val") if isinstance(node, fx.Node) else None
        if type(value) in _NUMBERS and (isinstance(value, torch.SymFloat) or translate.dim(value) is None):
            with graph.inserting_before(output):
                values[position] = add_node(graph, node, aten.scalar_tensor.default, node, dtype=_NUMBERS[type(value)])
            nestings[position] = pytree.TreeSpec(Number, None, [nestings[position]])
    output.args = (values,)
    leaves = iter(nestings)

    def rebuilt(nesting: pytree.TreeSpec) -> pytree.TreeSpec:
        if nesting.is_leaf():
            return next(leaves)
        return pytree.TreeSpec(nesting.type, nesting.context, [rebuilt(child) for child in nesting.children()])

    return rebuilt(results)


class Number:
    """In a nesting of results: a scalar tensor that the model returns as a Python number."""


pytree.register_pytree_node(
    Number,
    lambda number: ([number], None),
    lambda children, _: next(x.item() if isinstance(x, torch.Tensor) else x for x in children),
    serialized_type_name="workbench.Number",
)
