"""Finds the classes, users' own among them, that derive from a library's."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

_Base = TypeVar("_Base")


def with_subclasses(kinds: Iterable[type[_Base]]) -> Iterator[type[_Base]]:
    for kind in kinds:
        yield kind
        yield from with_subclasses(kind.__subclasses__())
