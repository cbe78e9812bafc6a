"""Which line of the user's code made each op."""

from __future__ import annotations

import functools
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

from workbench.graph.program import SourceLine

_TORCH = str(Path(torch.__file__).parent)
_TORCH_LAYERS = str(Path(torch.nn.modules.__file__).parent)
_WORKBENCH = str(Path(__file__).parent.parent)
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')


class RecordLines(torch.overrides.TorchFunctionMode):
    """Export keeps only the frames of methods named `forward`, which loses functions and helpers."""

    def __init__(self) -> None:
        super().__init__()
        self._outermost = sys._getframe(1)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # in a branch of torch.cond, where Dynamo keeps the lines
            return func(*args, **(kwargs or {}))
        chosen = None
        for frame in frames_inside(self._outermost):
            if is_users(frame.f_code.co_filename):
                chosen = frame
                break
            if not chosen and frame.f_code.co_name == "forward" and frame.f_code.co_filename.startswith(_TORCH_LAYERS):
                chosen = frame
        if chosen:
            at = line_of(chosen)
            fx_traceback.set_stack_trace(
                [f'File "{at.file}", line {at.line}, in {chosen.f_code.co_name}\n    {at.text}\n']
            )
        return func(*args, **(kwargs or {}))


def frames_inside(outermost: FrameType | None) -> Iterator[FrameType]:
    """The running frames, from the caller's outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not outermost:
        yield frame
        frame = frame.f_back


@functools.lru_cache(4096)
def from_stack_trace(text: str | None) -> SourceLine | None:
    return _choose(SourceLine(file, int(line), code.strip()) for file, line, code in _FRAME.findall(text or ""))


def from_error(error: BaseException) -> SourceLine | None:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.line and "contextlib" not in f.filename]
    return _choose(SourceLine(f.filename, f.lineno or 0, f.line or "") for f in frames if is_users(f.filename))


def caller() -> SourceLine | None:
    """The line that called the function that calls this, if it is the user's."""
    frame = sys._getframe(2)
    if frame.f_code is torch.SymInt.__bool__.__code__:
        frame = sys._getframe(3)
    return line_of(frame) if is_users(frame.f_code.co_filename) else None


def innermost() -> SourceLine | None:
    """The user's line that is running."""
    return next((line_of(frame) for frame in frames_inside(None) if is_users(frame.f_code.co_filename)), None)


def line_of(frame: FrameType) -> SourceLine:
    file = frame.f_code.co_filename
    return SourceLine(file, frame.f_lineno, linecache.getline(file, frame.f_lineno).strip())


def _choose(lines: Iterable[SourceLine]) -> SourceLine | None:
    """The innermost line outside PyTorch or, for a model made only of its layers, inside."""
    found = list(lines)
    return next(reversed([line for line in found if is_users(line.file)] or found), None)


def is_users(file: str) -> bool:
    return not file.startswith((_TORCH + "/", _TORCH + "\\", _WORKBENCH + "/", _WORKBENCH + "\\", "<frozen", "<eval"))
