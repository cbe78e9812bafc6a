"""Which function converts which op."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from workbench.errors import InputError, UnknownName
from workbench.graph.program import op_name

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Converter:
    function: Callable[..., Any]

    @property
    def is_builtin(self) -> bool:
        return str(getattr(_unwrapped(self.function), "__module__", "")).startswith("workbench.")


class Registry:
    """A conversion's own converters come before those of its `parent`, which are everybody's."""

    def __init__(self, parent: Registry | None = None) -> None:
        self.parent = parent
        self.own: dict[str, Converter] = {}
        self._changes = 0

    @property
    def version(self) -> int:
        return self._changes + (self.parent.version if self.parent else 0)

    def find(self, name: str) -> Converter | None:
        return self.own.get(name) or (self.parent.find(name) if self.parent else None)

    def copy(self) -> Registry:
        twin = Registry(self.parent)
        twin.own = dict(self.own)
        return twin

    def register(self, *ops: Any) -> Callable[[Function], Function]:
        """A decorator. "aten.topk" stands for all its overloads, and "aten.max.dim" for one.

        The function takes the op's own arguments, with `Tensor` for tensors. It may return `NotImplemented` to have
        the op decomposed, or raise `Unsupported` with the reason. For a Paddle op it is a rule written in PyTorch.
        """
        if not ops:
            raise InputError('Name the op, as in @converter("aten.topk").')
        names = [name for op in ops for name in _overloads(op)]

        def add(function: Function) -> Function:
            self.own |= dict.fromkeys(names, Converter(function))
            self._changes += 1
            return function

        return add


def _overloads(op: Any) -> list[str]:
    if isinstance(op, str):
        if op.startswith(("pd_op.", "custom_op.", "operator.", "higher_order.")):
            return [op]
        op = _look_up(op.removeprefix("torch.ops.").replace("::", "."))
    if isinstance(op, torch._ops.OpOverloadPacket):
        return [f"{op}.{overload}" for overload in op.overloads()]
    if isinstance(op, torch.library.CustomOpDef):  # type: ignore[attr-defined]
        return [str(op._opoverload)]
    home = getattr(op, "__module__", "")
    if home == "torch" and "sym_" not in op.__name__:  # torch.relu stands for aten.relu
        return _overloads(f"aten.{op.__name__}")
    if not isinstance(op, torch._ops.OperatorBase) and home not in ("_operator", "math", "torch", "builtins"):
        raise InputError(f'Name the op, as in @converter("aten.topk"), and not with {op!r}.')
    return [op_name(op)]


def _look_up(name: str) -> Any:
    try:
        found = operator.attrgetter(name)(torch.ops)
    except AttributeError:
        found = None
    if not isinstance(found, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        raise UnknownName("op", name, _known_ops())
    return found


def _known_ops() -> set[str]:
    return {name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names()}


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


def code_of(function: Callable[..., Any]) -> Any:
    """The code that the view shows for a converter."""
    return getattr(_unwrapped(function), "__code__", None)


EVERYWHERE = Registry()
converter = EVERYWHERE.register
