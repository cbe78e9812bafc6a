"""Paddle models: saved ones, which need no Paddle, and live layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.frontends.paddle import layer, paths, saved
from workbench.graph.program import Program


def load(source: Any, inputs: Any, dynamic: Any) -> Program:
    if not isinstance(source, Path):
        return layer.load(source, inputs, dynamic)
    try:
        return saved.load(paths.graph_file(source), inputs, dynamic)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or source}: {error.strerror}.") from None
