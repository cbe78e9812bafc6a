"""An op that stays in PyTorch, as a layer that runs between two engines."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree as pytree

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import Spec
from workbench.graph.sizes import Size
from workbench.network import block
from workbench.network.host import Slot
from workbench.network.layers import Value
from workbench.network.tensor import Tensor

# A result whose size depends on the data may be as long as the op's largest input, and at least this long.
_LEAST_LIMIT = 4096


def emit(target: Any, args: Any, kwargs: Any, spec: Any) -> Any:
    """`spec` is the type of the op's results."""
    results = [each for each in pytree.tree_leaves(spec) if each is not None]
    if not results:
        raise Unsupported("only an op that gives tensors can be left to PyTorch")
    inputs: list[Value] = []

    def slot(tensor: Tensor) -> Slot:
        inputs.append(tensor)
        return Slot(len(inputs) - 1)

    args, kwargs = pytree.tree_map_only(Tensor, slot, (args, kwargs))
    current = block.current()
    limit = max([_LEAST_LIMIT, *(sizes.bounds(sizes.product(each.shape))[1] for each in inputs)])
    dynamic = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Size)]
    inputs += [current.source(symbol).value for symbol in dict.fromkeys(sizes.symbols(*dynamic))]
    types = [
        (each.dtype, tuple(current.new_symbol(0, limit) if dim is None else dim for dim in each.shape))
        for each in results
    ]
    made = iter(current.emit("PyTorch", inputs, types, {"op": target, "args": args, "kwargs": kwargs}, fold=False))
    return pytree.tree_map_only(Spec, lambda _: Tensor.of(next(made)), spec)


def is_possible(target: Any) -> bool:
    """Export wraps a custom op that changes its arguments in one that changes copies."""
    wrappers = torch.ops.higher_order.auto_functionalized, torch.ops.higher_order.auto_functionalized_v2
    return isinstance(target, torch._ops.OpOverload) or target in wrappers
