"""Shrinks a list for as long as something stays true of it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def shrink(items: Sequence[Item], holds: Callable[[list[Item]], bool], trials: int) -> list[Item]:
    """Drops ever smaller blocks, from the end first. Given enough trials, no single item of the result can go."""
    kept, size = list(items), (len(items) + 1) // 2
    while kept and trials > 0:
        before = len(kept)
        for stop in range(before, 0, -size):
            rest = kept[: max(stop - size, 0)] + kept[stop:]
            if (trials := trials - 1) >= 0 and holds(rest):
                kept = rest
        if size == 1 and len(kept) == before:
            break
        size = max(1, (min(size, len(kept)) + 1) // 2)
    return kept
