"""Python's and NumPy's random numbers. Export takes each for a constant."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from workbench.errors import InputError
from workbench.frontends import comparison, source_lines
from workbench.frontends.state import Eager
from workbench.graph.program import Program, SourceLine

_CALLS = 16  # a coin toss then goes unseen once in 30,000 times


def position() -> bytes:
    """It changes with each draw."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


def refuse_random(eager: Eager, program: Program) -> None:
    """For a model that drew some. Many draw a number that only training reads, or seed it themselves."""

    def call() -> list[Any]:
        return eager.outputs(program, list(eager.call.leaves().values()))[0]

    first = call()
    if not all(comparison.same(call(), first) for _ in range(_CALLS - 1)):
        raise InputError(
            "The model's result depends on Python's or NumPy's random numbers, of which an engine would keep one draw "
            f"for good. Draw them outside, and pass them in as a tensor.\n  at {_first_draw(call)}"
        )


def _first_draw(call: Callable[[], Any]) -> SourceLine | None:
    start, before = position(), sys.gettrace()
    last: SourceLine | None = None

    def watch(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal last
        if frame.f_code.co_filename == random.__file__ or not source_lines.is_users(frame.f_code.co_filename):
            return None
        if position() != start:
            sys.settrace(None)
        elif event != "call":
            last = source_lines.line_of(frame.f_back or frame if event == "return" else frame)
        return watch

    sys.settrace(watch)
    try:
        call()
    finally:
        sys.settrace(before)
    return last
