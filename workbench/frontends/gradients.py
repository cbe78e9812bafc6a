"""Where autograd would not follow the ops that export records. Derivatives must know, and the graph does not say."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import fx
from torch.autograd import Function, forward_ad
from torch.fx import traceback as fx_traceback
from torch.utils import checkpoint

from workbench.frontends.source_lines import frames_inside
from workbench.frontends.subclasses import with_subclasses

_GRAD_MODES = torch.autograd.grad_mode.__file__


class RecordGradients(torch.overrides.TorchFunctionMode):
    """Export runs with gradients off throughout, so this follows the model's own `no_grad` blocks."""

    def __init__(self) -> None:
        super().__init__()
        self._outermost = sys._getframe(1)
        self._blocks: dict[Any, bool] = {}  # those that are open, and whether each turns gradients on
        self._began_in_inference_mode = torch.is_inference_mode_enabled()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        if func is torch._C._set_grad_enabled:
            self._switch(args[0])
        elif reason := self._reason(getattr(func, "__name__", "")):
            with fx_traceback.annotate({"gradient": reason}):
                return func(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _switch(self, enabled: bool) -> None:
        for frame in [each for each in frames_inside(self._outermost) if each.f_code.co_filename == _GRAD_MODES][-1:]:
            if frame.f_code.co_name == "__exit__":
                self._blocks.pop(frame.f_locals["self"], None)
            elif frame.f_back and frame.f_back.f_code.co_filename != checkpoint.__file__:  # which runs it again later
                self._blocks[frame.f_locals["self"]] = enabled

    def _reason(self, name: str) -> str | None:
        if function := self._users_function():
            return f"part of {function}, which has its own backward"
        if not next(reversed(self._blocks.values()), True):
            writes = name.startswith(("__i", "__setitem")) or (name.endswith("_") and not name.endswith("__"))
            return "a change in place under no_grad" if writes and name != "__invert__" else "no_grad"
        return None

    def _users_function(self) -> str | None:
        """The running `autograd.Function`. From PyTorch 2.14 on `apply` has no frame, but it turns forward mode off."""
        if torch._C._is_fwd_grad_enabled():
            return None
        functions = with_subclasses(Function.__subclasses__())
        owners = {getattr(inspect.unwrap(each.forward), "__code__", None): each for each in functions}
        running = [owners[frame.f_code] for frame in frames_inside(self._outermost) if frame.f_code in owners]
        if not running and torch.is_inference_mode_enabled() == self._began_in_inference_mode:
            return "an autograd.Function"  # that takes a view of the input which its `forward` has returned
        return next((each.__name__ for each in running if not each.__module__.startswith("torch.")), None)


def forward_mode() -> AbstractContextManager[None]:
    """Goes around `RecordGradients`, from which the caller's inference mode would otherwise hide a function."""
    return forward_ad._set_fwd_grad_enabled(True)


def stop(nodes: list[fx.Node]) -> None:
    """For the ops of a `no_grad` block that export kept."""
    for node in nodes:
        node.meta["custom"] = {"gradient": "no_grad"} | node.meta.get("custom", {})


def recorded(node: fx.Node) -> str | None:
    reason: str | None = node.meta.get("custom", {}).get("gradient")
    return reason
