"""Small tensors whose values are known when the model is opened, as numbers or as formulas of the dynamic sizes.

Paddle computes axes and shapes with ordinary ops on such tensors. Following them gives rules plain numbers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from workbench.graph import sizes
from workbench.graph.sizes import Dim, Size

MAX_ELEMENTS = 64

# Given an operator and two sizes, gives the result and remembers how it came about.
Arithmetic = Callable[[Any, Dim, Dim], Dim]

_MOVING = (
    *("slice", "strided_slice", "concat", "stack", "split", "split_with_num", "unbind", "unstack", "reshape"),
    *("flatten", "squeeze", "unsqueeze", "flip", "tile", "expand", "assign", "share_data", "assign_out"),
)
_HOLD_SIZES = (torch.int32, torch.int64, torch.float32, torch.float64)
_PICKING = ("gather", "gather_nd", "index_select")
_OPERATORS = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "floor_divide": operator.floordiv,
    "remainder": operator.mod, "maximum": torch.sym_max, "minimum": torch.sym_min,
}  # fmt: skip
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "less_than": operator.lt, "less_equal": operator.le, "greater_than": operator.gt, "greater_equal": operator.ge,
    "equal": sizes.equal, "not_equal": sizes.unequal,
}  # fmt: skip


@dataclass(frozen=True)
class Known:
    elements: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Known | None:
        small = tensor.numel() <= MAX_ELEMENTS
        return cls(tuple(tensor.flatten().tolist()), tuple(tensor.shape), tensor.dtype) if small else None

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(each, Size) for each in self.elements)

    def tensor(self) -> torch.Tensor:
        return torch.tensor(self.elements, dtype=self.dtype).reshape(self.shape)


def follow(kind: str, run: Callable[..., Any], args: list[Any], attributes: dict[str, Any], apply: Arithmetic) -> Any:
    """The result of an op whose tensor operands are all `Known`, or None where it has no formula."""
    leaves = pytree.tree_leaves(args)
    if any(isinstance(each, Size) for each in leaves):
        return None
    if all(each.is_fixed for each in leaves if isinstance(each, Known)):
        results = run(*pytree.tree_map_only(Known, Known.tensor, args), **attributes)
        return pytree.tree_map_only(torch.Tensor, Known.of, results)
    if kind in _MOVING:
        return _moved(lambda *given: run(*given, **attributes), args)
    if kind in _PICKING and args[1].is_fixed:
        return _moved(lambda x: run(x, args[1].tensor(), *args[2:], **attributes), args[:1])
    if kind == "cast" and attributes["dtype"] in _HOLD_SIZES:
        x, number = args[0], float if attributes["dtype"].is_floating_point else int
        return Known(tuple(n if isinstance(n, Size) else number(n) for n in x.elements), x.shape, attributes["dtype"])
    if any(each.dtype not in (torch.int32, torch.int64) for each in leaves if isinstance(each, Known)):
        return None
    return _computed(kind, args, attributes, apply)


def _moved(run: Callable[..., Any], args: list[Any]) -> Any:
    """Runs the op's own rule on tickets that stand for the elements."""
    elements: list[Any] = []

    def tickets(known: Known) -> torch.Tensor:
        elements.extend(known.elements)
        return torch.arange(len(elements) - len(known.elements), len(elements)).reshape(known.shape)

    dtype = next(each.dtype for each in pytree.tree_leaves(args) if isinstance(each, Known))
    return pytree.tree_map_only(
        torch.Tensor,
        lambda result: Known(tuple(elements[i] for i in result.flatten().tolist()), tuple(result.shape), dtype),
        run(*pytree.tree_map_only(Known, tickets, args)),
    )


def _computed(kind: str, args: list[Any], attributes: dict[str, Any], apply: Arithmetic) -> Known | None:
    x = args[0]
    if kind == "scale" and isinstance(args[1], int | float):
        steps = [(operator.mul, int(args[1])), (operator.add, int(attributes["bias"]))]
        for function, number in steps if attributes["bias_after_scale"] else reversed(steps):
            x = _pairwise(functools.partial(apply, function), x, Known((number,), (), x.dtype), x.dtype)
        return x  # type: ignore[no-any-return]
    if kind == "prod" and len(x.shape) == 1:
        total = functools.reduce(functools.partial(apply, operator.mul), x.elements)
        return Known((total,), (1,) * attributes["keepdim"], x.dtype)
    if kind in _OPERATORS:
        return _pairwise(functools.partial(apply, _OPERATORS[kind]), x, args[1], x.dtype)
    if kind in _COMPARISONS and (truth := _pairwise(_COMPARISONS[kind], x, args[1], torch.bool)).is_fixed:
        return truth
    return None


def _pairwise(function: Callable[[Any, Any], Any], a: Known, b: Known, dtype: torch.dtype) -> Known:
    left, right = np.broadcast_arrays(*(np.arange(len(each.elements)).reshape(each.shape) for each in (a, b)))
    results = (function(a.elements[i], b.elements[j]) for i, j in zip(left.flat, right.flat, strict=True))
    return Known(tuple(results), left.shape, dtype)
