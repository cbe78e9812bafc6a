"""Types, arguments and messages as a trace holds them: short, and with no folders."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from workbench.graph.program import SourceLine, Spec, dtype_name, file_name
from workbench.network.layers import Value
from workbench.trace import schema

_MAX_TEXT = 200
_SEPARATOR = r"(?:/|\\{1,2})"  # an OSError doubles the backslashes
_MORE_WORDS = r"(?: [\w.-]+)?(?: [A-Z(][\w.()-]*)?"  # as in "Program Files (x86)"
_FOLDERS = re.compile(rf"(?<![\w.)\]/])(?:[A-Za-z]:)?(?:{_SEPARATOR}[\w.@+~-]+{_MORE_WORDS})+{_SEPARATOR}(?=\w)")


def source_line(line: SourceLine | None) -> schema.SourceLine | None:
    return {"file": file_name(line.file), "line": line.line, "text": line.text} if line else None


def tensor_type(tensor: Spec | Value) -> schema.TensorType:
    shape = [size if isinstance(size, int) else "?" if size is None else str(size) for size in tensor.shape]
    return {"dtype": dtype_name(tensor.dtype), "shape": shape}


def layer_tensor(name: str, tensor: Spec | Value) -> schema.LayerTensor:
    described = tensor_type(tensor)
    return {"name": name, "dtype": described["dtype"], "shape": described["shape"]}


def without_folders(message: str) -> str:
    return _FOLDERS.sub("", message)


def as_text(value: Any) -> str:
    """A node goes by its name, and a tensor by its type alone."""
    if isinstance(value, list | tuple):
        text = f"[{', '.join(map(as_text, value[:_MAX_TEXT]))}]"
    elif isinstance(value, Mapping):
        text = ", ".join(f"{name}={as_text(each)}" for name, each in value.items())
    elif isinstance(value, torch.Tensor):
        text = str(Spec(value.dtype, tuple(value.shape)))
    elif isinstance(value, torch.dtype):
        text = dtype_name(value)
    else:
        text = "subgraph" if isinstance(value, torch.nn.Module) else str(value)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"
