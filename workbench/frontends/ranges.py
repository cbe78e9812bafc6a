"""The `dynamic` argument: which axes of which inputs vary, and how far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from workbench.errors import InputError, UnknownName
from workbench.graph.sizes import MAX_SIZE

# An engine needs an upper limit, so an axis that was given none may grow to this multiple of its example.
OPEN_RANGE_GROWTH = 4


class TooWide(InputError):
    """The graph holds in only a part of a range that the user asked for."""


class Range(NamedTuple):
    low: int
    opt: int
    high: int


def check_names(dynamic: Mapping[str, Any], names: Sequence[str]) -> None:
    for name in dynamic:
        if name not in names:
            raise UnknownName("input", str(name), names)


def axes(name: str, given: Any, rank: int) -> dict[int, Any]:
    """One tensor's entry, a mapping or a list, by axis from the front. Fixed axes are left out."""
    if given is None:
        return {}
    if not isinstance(given, Mapping | list | tuple) or (not isinstance(given, Mapping) and len(given) != rank):
        raise InputError(f"`dynamic` for {name!r} must look like {{0: (min, opt, max)}}, and is {given!r}.")
    listed = dict(given.items() if isinstance(given, Mapping) else enumerate(given))
    for axis in listed:
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise InputError(f"`dynamic` names axis {axis!r} of {name!r}, which has {rank} axes.")
    return {axis % rank: size for axis, size in listed.items() if size is not None}


def parse_range(name: str, axis: int, given: Sequence[int], example: int) -> Range:
    """`(min, opt, max)`, or `(min, max)` to tune for the example."""
    place = f"The range of axis {axis} of {name!r}"
    if not isinstance(given, list | tuple) or len(given) not in (2, 3) or not all(isinstance(n, int) for n in given):
        raise InputError(f"{place} must be three integers, (min, opt, max), and is {given!r}.")
    if not given[0] <= example <= given[-1]:
        raise InputError(f"{place}, {tuple(given)}, leaves out the example's size of {example}.")
    found = Range(given[0], given[1] if len(given) == 3 else example, given[-1])
    if not 0 <= found.low <= found.opt <= found.high <= MAX_SIZE:
        raise InputError(f"{place} must have 0 <= min <= opt <= max < 2**31, and is {tuple(given)}.")
    return found
