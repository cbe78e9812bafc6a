"""Export takes every dynamic size to be at least 2. So it builds in that `x[:2]` has length 2, and keeps no guard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch import fx

from workbench.frontends import source_lines
from workbench.graph import sizes
from workbench.graph.program import SourceLine
from workbench.graph.sizes import Dim
from workbench.graph.symbolic import Sizes


def assumptions(graph: fx.Graph, known: Mapping[sympy.Expr, Dim]) -> dict[sympy.Basic, SourceLine | None]:
    """Conditions that rule out a size of 1 where a slice, split or other view then has another shape than export's."""
    small = [symbol for symbol, ours in known.items() if sizes.bounds(ours)[0] <= 1]
    views = [node for node in graph.nodes if getattr(node.target, "is_view", False)] if small else []
    translate = Sizes(known)
    found: dict[sympy.Basic, SourceLine | None] = {}
    for ones in [[each] for each in small] + [small] * (len(small) > 1):
        if len(ones) > 1 and found:
            break
        at = {str(ours): 1 if symbol in ones else max(sizes.evaluate(ours), 2) for symbol, ours in known.items()}
        if node := next((each for each in views if _differs(each, translate, at)), None):
            condition = sympy.Or(*(sympy.Ne(each, 1) for each in ones))
            found[condition] = source_lines.from_stack_trace(node.meta.get("stack_trace"))
    return found


def _differs(view: Any, translate: Sizes, at: Mapping[str, int]) -> bool:
    def size(value: Any) -> int:
        if (dim := translate.dim(value)) is None:
            raise ValueError("the data decides it")
        return sizes.evaluate(dim, at)

    def stand_in(node: fx.Node) -> Any:
        value = node.meta["val"]
        if not isinstance(value, torch.Tensor):
            return size(value)
        return torch.empty(list(map(size, value.shape)), dtype=value.dtype, device="meta")

    try:
        args, kwargs = fx.node.map_arg((view.args, view.kwargs), stand_in)
        real, traced = (x if isinstance(x, list) else [x] for x in (view.target(*args, **kwargs), view.meta["val"]))
        return [list(x.shape) for x in real] != [list(map(size, x.shape)) for x in traced]
    except (ValueError, RuntimeError, IndexError):  # or the model cannot run there either
        return False
