"""`torch.cond` as straight-line code: both branches run, and the predicate picks the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from workbench.errors import InputError
from workbench.frontends import source_lines

aten = torch.ops.aten


def inline(graph: fx.Graph, cond: fx.Node, args: Any, copy: Callable[[Any, Sequence[Any]], Any]) -> list[Any]:
    """`args` are those of `cond`, in `graph`. `copy` writes out a branch on some operands, and gives its results."""
    predicate, if_true, if_false, operands = args
    if not isinstance(predicate, fx.Node):
        return list(copy(if_true if predicate else if_false, operands))

    def add(target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        return add_node(graph, cond, target, *args, **kwargs)

    if not isinstance(predicate.meta["val"], torch.Tensor):
        predicate = add(aten.scalar_tensor.default, predicate, dtype=torch.bool, device=_fake(cond).device)
    if predicate.meta["val"].dtype is not torch.bool:
        predicate = add(aten.ne.Scalar, predicate, 0)
    if predicate.meta["val"].ndim:
        predicate = add(aten.reshape.default, predicate, [])
    # The branch that is not taken reads ones, so that a NaN in it cannot reach a gradient.
    yes = copy(if_true, [add(aten.where.ScalarOther, predicate, x, 1.0) if _varies(x) else x for x in operands])
    no = copy(if_false, [add(aten.where.ScalarSelf, predicate, 1.0, x) if _varies(x) else x for x in operands])
    for a, b in zip(yes, no, strict=True):
        shapes = [getattr(each.meta["val"], "shape", None) if isinstance(each, fx.Node) else None for each in (a, b)]
        if (a, b) != (None, None) and (None in shapes or not statically_known_true(sym_eq(*shapes))):
            line = source_lines.from_stack_trace(cond.meta.get("stack_trace"))
            raise InputError(f"The branches of torch.cond must give tensors of the same shapes.\n  at {line}")
    return [a and add(aten.where.self, predicate, a, b) for a, b in zip(yes, no, strict=True)]


def add_node(graph: fx.Graph, like: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new op, with its fake result and the source line of `like`."""
    node = graph.call_function(target, args, kwargs)
    fake_args = fx.node.map_arg(args, lambda each: each.meta["val"])
    with next(x for each in graph.nodes if isinstance(x := each.meta.get("val"), torch.Tensor)).fake_mode:  # type: ignore[attr-defined]
        node.meta = {key: like.meta[key] for key in ("stack_trace", "nn_module_stack") if key in like.meta}
        node.meta["val"] = target(*fake_args, **kwargs)
    return node


def _fake(cond: fx.Node) -> Any:
    return next(each for each in cond.meta["val"] if isinstance(each, torch.Tensor))


def _varies(operand: Any) -> bool:
    """Whether it holds floats and is no weight. Export starts the names of those with p_, b_ or c_."""
    value = operand.meta.get("val") if isinstance(operand, fx.Node) else None
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return False
    return operand.op != "placeholder" or not operand.name.startswith(("p_", "b_", "c_"))
