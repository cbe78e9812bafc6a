"""Which rule raises which primitive."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from workbench.graph.sizes import Dim

Ints = Sequence[int]
Dims = Sequence[Dim]
Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}


def raising(*primitives: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return add
