"""Calls that export would record wrongly, or not at all, are swapped for others while it traces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from workbench.errors import InputError
from workbench.frontends import any_size, comparison, recurrent, slices, source_lines

_DATA: Any = torch.Tensor.data


class Rewrites(torch.overrides.TorchFunctionMode):
    def __init__(self, clamp_slices: bool) -> None:
        super().__init__()
        self._clamp_slices = clamp_slices

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        if func is torch.Tensor.__getitem__ and self._clamp_slices:
            args = (args[0], slices.clamped(*args))
        elif func is torch.Tensor.to and len(args) == 2 and isinstance(args[1], torch.Tensor) and not kwargs:
            func = torch.Tensor.type_as  # or the graph would name a dtype, and keep it at another precision
        elif getattr(func, "__self__", None) is _DATA:
            return _data(*args)
        return any_size.stand_in(recurrent.stand_in(func, args), args, kwargs)(*args, **(kwargs or {}))


def _data(x: torch.Tensor, new: torch.Tensor | None = None) -> torch.Tensor | None:
    """`x.data` and `x.data = new` are no ops of PyTorch's, so export loses track of the tensor."""
    if new is None:
        return x.detach()
    if not comparison.is_same_view(x, new):
        raise InputError(
            "torch.export cannot follow an assignment to .data. Use the new tensor itself, or x.copy_(new)."
            f"\n  at {source_lines.innermost()}"
        )
    return None
