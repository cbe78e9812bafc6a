"""What raising took for fixed. A conversion follows weights that change in place, and these choices cannot."""

from __future__ import annotations

import torch

from workbench.errors import InputError
from workbench.primitives.evaluator import Evaluator
from workbench.primitives.graph import Graph
from workbench.primitives.meanings import unexpanded
from workbench.primitives.value import Value


class Folds:
    """The constant conditions and indices of `graph` that decided which ATen ops it became."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._elements: dict[Value, torch.Tensor] = {}
        self._checked_at = self._versions()

    def add(self, value: Value, elements: torch.Tensor) -> None:
        self._elements[value] = unexpanded(elements).clone()

    def require_unchanged(self) -> None:
        if not self._elements or (versions := self._versions()) == self._checked_at:
            return
        now = Evaluator(self._graph)
        for value, before in self._elements.items():
            if not torch.equal(unexpanded(now[value]), before):
                raise InputError(
                    f"{self._graph.name} was made for the values that {value.name} had, and a weight or buffer "
                    "behind it has changed since. Call wb.vjp, wb.jvp or raise_to_aten again."
                )
        self._checked_at = versions

    def _versions(self) -> list[int]:
        return [each._version for each in self._graph.weights.values() if not each.is_inference()]
