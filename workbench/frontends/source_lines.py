"""Which line of the user's code made each op."""

from __future__ import annotations

import functools
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

from workbench.frontends import recurrent, slices
from workbench.graph.program import SourceLine

_TORCH = str(Path(torch.__file__).parent)
_TORCH_LAYERS = str(Path(torch.nn.modules.__file__).parent)
_WORKBENCH = str(Path(__file__).parent.parent)
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')


class RecordLines(torch.overrides.TorchFunctionMode):
    """Export keeps only the frames of methods named `forward`, which loses functions and helpers."""

    def __init__(self, clamp_slices: bool) -> None:
        super().__init__()
        self._clamp_slices = clamp_slices
        self._outermost = sys._getframe(1)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # in a branch of torch.cond, where Dynamo keeps the lines
            return func(*args, **(kwargs or {}))
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self._outermost:
            frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            if _is_users(frames[-1][0]):
                break
            frame = frame.f_back
        layers = (each for each in frames if each[0].startswith(_TORCH_LAYERS) and each[2] == "forward")
        chosen = frames[-1] if frames and _is_users(frames[-1][0]) else next(layers, None)
        if chosen:
            file, line, name = chosen
            text = f'File "{file}", line {line}, in {name}\n    {linecache.getline(file, line).strip()}\n'
            fx_traceback.set_stack_trace([text])
        if func is torch.Tensor.__getitem__ and self._clamp_slices:
            args = (args[0], slices.clamped(*args))
        return recurrent.stand_in(func, args)(*args, **(kwargs or {}))


@functools.lru_cache(4096)
def from_stack_trace(text: str | None) -> SourceLine | None:
    return _choose(SourceLine(file, int(line), code.strip()) for file, line, code in _FRAME.findall(text or ""))


def from_error(error: BaseException) -> SourceLine | None:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.line and "contextlib" not in f.filename]
    return _choose(SourceLine(f.filename, f.lineno or 0, f.line or "") for f in frames if _is_users(f.filename))


def caller() -> SourceLine | None:
    """The line that called the function that calls this, if it is the user's."""
    frame = sys._getframe(2)
    if frame.f_code is torch.SymInt.__bool__.__code__:
        frame = sys._getframe(3)
    return _line(frame) if _is_users(frame.f_code.co_filename) else None


def innermost() -> SourceLine | None:
    """The user's line that is running."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((_line(frame) for frame in frames if _is_users(frame.f_code.co_filename)), None)


def _line(frame: FrameType) -> SourceLine:
    file = frame.f_code.co_filename
    return SourceLine(file, frame.f_lineno, linecache.getline(file, frame.f_lineno).strip())


def _choose(lines: Iterable[SourceLine]) -> SourceLine | None:
    """The innermost line outside PyTorch or, for a model made only of its layers, inside."""
    found = list(lines)
    return next(reversed([line for line in found if _is_users(line.file)] or found), None)


def _is_users(file: str) -> bool:
    return not file.startswith((_TORCH + "/", _TORCH + "\\", _WORKBENCH + "/", _WORKBENCH + "\\", "<frozen", "<eval"))
