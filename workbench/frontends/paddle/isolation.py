"""Paddle's kernels trust their operands, and some crash on them. So they run in a child process."""

from __future__ import annotations

import contextlib
import faulthandler
import linecache
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from workbench.errors import InputError
from workbench.graph.program import SourceLine

_Result = TypeVar("_Result")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (\S+)')


class Crashed(InputError):
    """Paddle ended the process that it ran in."""


def run(paddle: Any, function: Callable[[], _Result]) -> _Result:
    """The function's result, which must pickle. The child is forked, so it has classes that a notebook defined."""
    if not hasattr(os, "fork"):  # Windows
        return function()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with receiver, sender, tempfile.TemporaryFile("w+") as stack:

        def in_child() -> None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Paddle logs its start in each process
            faulthandler.disable()  # or enabling it would not put it back in charge
            paddle.disable_signal_handler()
            faulthandler.enable(stack, all_threads=False)
            torch.set_num_threads(1)  # a pool of threads does not survive the fork
            paddle.base.core.set_num_threads(1)
            try:
                sender.send((function(), None))
            except Exception as error:
                sender.send((None, f"{type(error).__name__}: {error}"))

        child = context.Process(target=in_child)
        child.start()
        try:
            sender.close()
            with contextlib.suppress(EOFError):
                result: _Result
                result, failure = receiver.recv()
                if failure:
                    raise RuntimeError(failure)
                return result
        finally:
            child.kill()
            child.join()
        stack.seek(0)
        raise Crashed(_describe(stack.read(), str(Path(paddle.__file__).parent)))


def _describe(stack: str, inside: str) -> str:
    """From faulthandler's report, whose innermost frame is first."""
    frames = _FRAME.findall(stack.partition(str(Path(__file__).parent))[0])
    text = "Paddle's own CPU kernel crashes on this model"
    if frames:
        text += f", in {frames[0][2]} ({Path(frames[0][0]).name}:{frames[0][1]})"
    text += ", so there is no result to convert it to."
    if frames and Path(frames[0][0]).name == "rnn.py":
        text += " Its rnn op needs both biases: keep them and set them to zero, in place of bias_*_attr=False."
    users = [(file, int(line)) for file, line, _ in frames if not file.startswith(inside)]
    return f"{text}\n  at {SourceLine(*users[0], linecache.getline(*users[0]).strip())}" if users else text
