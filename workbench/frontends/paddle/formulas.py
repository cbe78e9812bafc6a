"""Turns a size's formula back into nodes, where an op takes it as an argument."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from workbench.graph import sizes
from workbench.graph.program import Origin
from workbench.graph.sizes import MAX_SIZE, Dim, Size, Symbol

_OURS = {torch.sym_min: sizes.minimum, torch.sym_max: sizes.maximum}
_MAX_TERMS = 64


class Formulas:
    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self._nodes: dict[Size, fx.Node] = {}
        self._unknown = 0

    def read(self, size: Dim, tensor: fx.Node, axis: int, origin: Origin) -> None:
        self._note(size, torch.ops.aten.sym_size.int, (tensor, axis), origin)

    def apply(self, origin: Origin, function: Any, a: Dim, b: Dim) -> Dim:
        size: Dim = _OURS.get(function, function)(a, b)
        if isinstance(size, Size) and (len(size.terms) > _MAX_TERMS or size.high - size.low >= 2**64):
            raise OverflowError("the formula is too large")
        self._note(size, function, (self.argument(a), self.argument(b)), origin)
        return size

    def argument(self, value: Any) -> Any:
        return self._nodes[value] if isinstance(value, Size) else value

    def unknown(self) -> Size:
        """Stands for a size with no formula, such as one that the data decides."""
        self._unknown += 1
        return Symbol(f"u{self._unknown}", 0, 16, MAX_SIZE, from_data=True).size

    def _note(self, size: Dim, target: Any, args: tuple[Any, ...], origin: Origin) -> None:
        if isinstance(size, Size) and size not in self._nodes:
            self._nodes[size] = self._graph.call_function(target, args)
            self._nodes[size].meta = {"origin": origin, "spec": None}
