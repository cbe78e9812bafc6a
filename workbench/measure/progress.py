"""Tells the user, or a view, how far a long job has come."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Callback = Callable[[int, int, str], None]  # done, total, and what is being done
Progress = Callback | bool


def silent(done: int, total: int, label: str) -> None:
    pass


@contextmanager
def reporting(progress: Progress | None) -> Iterator[Callback]:
    """True shows a bar once a job has taken a second, and False nothing."""
    if callable(progress):
        yield progress
        return
    from tqdm.auto import tqdm  # it imports Jupyter's widgets

    with tqdm(disable=not progress, delay=1, leave=False, bar_format="{desc} {bar} {n}/{total} {elapsed}") as bar:

        def show(done: int, total: int, label: str) -> None:
            bar.total = total
            bar.set_description_str(label, refresh=False)
            bar.update(done - bar.n)

        yield show
