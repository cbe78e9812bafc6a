"""Chooses the front end for a source."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch

from workbench.errors import InputError
from workbench.frontends import export, exported
from workbench.graph.program import Program
from workbench.graph.symbolic import TRACING


def load(source: Any, inputs: Any, dynamic: Any) -> Program:
    if isinstance(source, Program):
        return source
    with TRACING:
        return _load(source, inputs, dynamic)


def _load(source: Any, inputs: Any, dynamic: Any) -> Program:
    name = "model"
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() in (".pt", ".pth", ".onnx", ".safetensors"):
            raise InputError(
                f"Of files, only .pt2 (from torch.export.save) and Paddle's can be opened, and not {path.name}. "
                "Load the model in PyTorch, and pass the model."
            )
        if path.suffix.lower() == ".pt2":
            if not path.is_file():
                raise InputError(f"There is no file {path}.")
            name, source = path.stem, exported.read(path)
        else:
            return _paddle(path, inputs, dynamic)
    if isinstance(source, torch.export.ExportedProgram):
        if dynamic is not None:
            raise InputError(
                "An exported program has its size ranges already. Pass `dynamic_shapes` when you export it."
            )
        return exported.load(source, name, inputs)
    if any(kind.__module__.startswith("paddle.") for kind in type(source).__mro__):
        return _paddle(source, inputs, dynamic)
    if isinstance(source, torch.jit.ScriptModule | type) or not callable(source):
        raise InputError(
            "The source must be an nn.Module, a function, an ExportedProgram, a .pt2 file or a Paddle model, "
            f"and is {source if isinstance(source, type) else type(source).__name__}."
        )
    return export.load(source, inputs, dynamic)


def _paddle(source: Any, inputs: Any, dynamic: Any) -> Program:
    from workbench.frontends import paddle  # its rules cost PyTorch users nothing this way

    return paddle.load(source, inputs, dynamic)
