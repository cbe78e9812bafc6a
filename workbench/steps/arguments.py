"""Fits an op's arguments to its converter, with the defaults that export leaves out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from workbench.errors import Unsupported

# These say where and how a tensor is stored, which is TensorRT's business.
_STORAGE = frozenset(
    {"device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "cudnn_enabled", "cudnn_enable"}
)


def call(function: Callable[..., Any], target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A converter may leave out trailing and keyword arguments. One that matters to the call is then refused."""
    if not isinstance(target, torch._ops.OpOverload):
        return function(*args, **kwargs)
    room, names, takes_any = _parameters(function)
    positional: list[Any] = []
    keywords = {}
    for position, (name, keyword_only, default) in enumerate(_schema(target)):
        value = args[position] if position < len(args) else kwargs.get(name, default)
        if not keyword_only and len(positional) < room and name not in _STORAGE:
            positional.append(value)
        elif takes_any or name in names[len(positional) :]:
            keywords[name] = value
        elif name not in _STORAGE and not (type(value) is type(default) and value == default):
            raise Unsupported(f"its converter does not take the argument {name}={value}")
    return function(*positional, **keywords)


def named(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by name."""
    names = [name for name, *_ in _schema(target)] if isinstance(target, torch._ops.OpOverload) else []
    return {names[i] if i < len(names) else str(i): value for i, value in enumerate(args)} | dict(kwargs)


@functools.cache
def _schema(op: torch._ops.OpOverload) -> list[tuple[str, bool, Any]]:
    return [(each.name, each.kwarg_only, each.default_value) for each in op._schema.arguments]


@functools.lru_cache(1024)
def _parameters(function: Callable[..., Any]) -> tuple[float, list[str], bool]:
    parameters = inspect.signature(function).parameters.values()
    kinds = [each.kind for each in parameters]
    by_position = sum(
        each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) and each.name not in _STORAGE
        for each in parameters
    )
    room = float("inf") if inspect.Parameter.VAR_POSITIONAL in kinds else by_position
    return room, [each.name for each in parameters], inspect.Parameter.VAR_KEYWORD in kinds
