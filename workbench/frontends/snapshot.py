"""What a model holds in Python, so that the changes that a call makes can be listed and undone."""

from __future__ import annotations

import inspect
import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import nn

_DEPTH = 5  # below a module: as far as self.cache.layers[0].keys[0]
_LONGEST = 1000  # the items of a longer container, such as a vocabulary, are not looked into
_REGISTRIES = ("_buffers", "_parameters", "_modules")  # their entries go by the module's own path
_PLAIN = frozenset({bool, int, float, str, type(None)})


class Change(NamedTuple):
    path: str
    old: Any  # None also for an entry that is new
    new: Any


class Snapshot:
    """The attributes of a module and its children, and the contents of the containers and plain objects among them."""

    def __init__(self, model: nn.Module, depth: int = _DEPTH) -> None:
        self._depth = depth
        self._kept: dict[int, tuple[str, Any, dict[Any, Any]]] = {}  # by id: a container's path, itself, its entries
        self._add(model, "")

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *error: object) -> None:
        """Puts everything back."""
        for _, container, entries in list(self._changed()):
            container.clear()
            if isinstance(container, dict):
                for key, value in entries.items():
                    container[key] = value
            else:
                (container.update if isinstance(container, set) else container.extend)(entries.values())

    @contextmanager
    def following(self, check: Callable[[str, nn.Module], None] = lambda path, module: None) -> Iterator[None]:
        """Takes in the other modules that this thread calls. `check` sees every module before it runs."""
        thread = threading.get_ident()

        def before_call(module: nn.Module, args: Any) -> None:
            if not torch.compiler.is_dynamo_compiling() and threading.get_ident() == thread:
                if id(vars(module)) not in self._kept:
                    self._add(module, type(module).__name__)
                check(self._kept[id(vars(module))][0], module)

        with nn.modules.module.register_module_forward_pre_hook(before_call):
            yield

    def changes(self) -> Iterator[Change]:
        for path, container, old in self._changed():
            new = _entries(container)
            for key in old | new:
                if old.get(key) is not new.get(key):
                    yield Change(_join(path, key), old.get(key), new.get(key))

    def _changed(self) -> Iterator[tuple[str, Any, dict[Any, Any]]]:
        for path, container, old in self._kept.values():
            now = container.values() if isinstance(container, dict) else container
            if len(now) != len(old) or (old and any(map(operator.is_not, now, old.values()))):
                yield path, container, old

    def _add(self, root: nn.Module, prefix: str) -> None:
        for path, module in root.named_modules(prefix=prefix):
            self._keep(path, vars(module), self._depth)

    def _keep(self, path: str, container: Any, depth: int) -> None:
        if id(container) in self._kept:
            return
        entries = _entries(container) if container else {}
        self._kept[id(container)] = path, container, entries
        for key, value in entries.items() if depth and len(entries) <= _LONGEST else ():
            if type(value) not in _PLAIN and (inner := _container(value)) is not None:
                self._keep(_join(path, key), inner, depth - 1)


def modules_of(model: Callable[..., Any]) -> nn.Module:
    """The model, the module whose method it is, or a holder of the modules that a function names."""
    owner = getattr(model, "__self__", model)
    if isinstance(owner, nn.Module):
        return owner
    holder = nn.Module()
    if inspect.isfunction(function := inspect.unwrap(model)):
        for name, value in _named(function).items():
            if isinstance(value, nn.Module) and not hasattr(holder, name):
                holder.add_module(name, value)
    return holder


def _named(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        variables = inspect.getclosurevars(function)
    except ValueError:  # one of them has no value yet
        return {}
    return {**variables.globals, **variables.nonlocals}


def _container(value: Any) -> Any:
    """Where `value` keeps what a model might change. Loggers, locks and the like are not the model's."""
    if isinstance(value, dict | list | set | deque | tuple):
        return value
    if isinstance(value, torch.Tensor) or callable(value):
        return None
    is_pythons = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    return None if is_pythons and not isinstance(value, SimpleNamespace) else getattr(value, "__dict__", None)


def _entries(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _join(path: str, key: Any) -> str:
    if not isinstance(key, str | int) or key in _REGISTRIES:  # an optimizer's keys are tensors
        return path
    return f"{path}.{key}" if path else str(key)
