"""Compiles an engine's kernels, reusing those of its family."""

from __future__ import annotations

import threading
from typing import Any

from workbench.errors import EngineError
from workbench.network import flavour
from workbench.network.replay import plain
from workbench.runtime import cache

# TensorRT compiles one engine at a time anyway. Taking turns lets each find the kernels of the last.
_turn = threading.Lock()
_latest: dict[str, bytes] = {}  # one family's, for where the cache on disk is off or full


def new_context(engine: Any, family: str | None) -> tuple[Any, Any]:
    """As `flavour.new_context`. With no family, the kernels are compiled afresh."""
    key = family and cache.key("kernels", family, flavour.target())
    with _turn:
        known = (cache.read(key) or _latest.get(key)) if key else None
        with flavour.errors() as messages, flavour.exact_fp32():
            context, kernels = flavour.new_context(engine, known)
            compiled = bytes(kernels.serialize() if kernels and context else b"")
        if context is None:
            raise EngineError(f"TensorRT could not prepare the engine for this GPU: {plain(messages)}")
        if key and len(compiled) != len(known or b""):
            cache.write(key, compiled)
            _latest.clear()
            _latest[key] = compiled
    return context, kernels
