"""A transform's table of rules."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Rules(dict[Any, Callable[..., Any]]):
    def register(self, *keys: Any) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            self.update(dict.fromkeys(keys, rule))
            return rule

        return add
