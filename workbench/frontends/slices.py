"""Export ties a graph with `x[-7:]` to sizes on one side of 7, unless the bound comes clamped to the size."""

from __future__ import annotations

from typing import Any

import torch


def clamped(x: torch.Tensor, key: Any) -> Any:
    """`key`, with each fixed bound on a dynamic axis as a formula that lies inside the axis."""
    parts = key if isinstance(key, tuple) else (key,)
    if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        return key
    skipped = x.ndim - sum(part is not None and part is not ... for part in parts)
    axis, result = 0, []
    for part in parts:
        if isinstance(part, slice) and axis < x.ndim and isinstance(size := x.shape[axis], torch.SymInt):
            part = slice(_inside(part.start, size), _inside(part.stop, size), part.step)
        axis += skipped if part is ... else part is not None
        result.append(part)
    return tuple(result)


def _inside(bound: Any, size: torch.SymInt) -> Any:
    if type(bound) is not int or abs(bound) <= 2:  # export takes every size to be at least 2
        return bound
    return torch.sym_min(bound, size) if bound > 0 else torch.sym_max(size + bound, 0)
