"""Which dtype each op computes in, when the model is to run as if it had been cast.

Weights, inputs and results are rounded where an op reads them, not where they are made. So ops that are kept in
float32 see unrounded weights, and pass float32 to each other.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from workbench.errors import UnknownName
from workbench.graph.program import HALVES, Program, op_kind, specs

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_PROMOTING = ("cat", "concat", "stack", "where", "rsub", "floor_divide")
_CLAMPING = ("clamp", "clamp_min", "clamp_max", "clip")
_FILLING = ("masked_fill", "where", "full_like", "new_full", "fill", "pad", *_CLAMPING)
_COPYING = ("clone", "dropout", "_unsafe_view")
_CASTING = ("to", "_to_copy", "type_as")


class Precision:
    def __init__(self, program: Program, name: str | None, keep_fp32: Iterable[str] = ()) -> None:
        if name is not None and name not in DTYPES:
            raise UnknownName("precision", str(name), DTYPES)
        self.name = name
        self.dtype = DTYPES[name] if name else None
        self.keep_fp32 = frozenset(keep_fp32)
        self._cast: set[fx.Node] = set()  # those whose floats would have `dtype` in the cast model
        for node in program.graph.nodes if name else ():
            if self._is_cast(node, program):
                self._cast.add(node)

    def nominal(self, node: fx.Node, dtype: torch.dtype) -> torch.dtype:
        """What a result of `node`, which has `dtype` in the graph, would have in the cast model."""
        return self.dtype if self.dtype and node in self._cast and dtype.is_floating_point else dtype

    def argument_dtype(self, node: fx.Node, argument: fx.Node, dtype: torch.dtype) -> torch.dtype | None:
        """What `node` casts a result of `argument` to, which has `dtype` in the graph. None to take it as it is."""
        if not dtype.is_floating_point or passes_through(node):
            return None
        if node.name in self.keep_fp32:
            return torch.float32
        if argument in self._cast:
            return self.dtype
        is_mask = "attention" in _kind(node) and argument not in node.args[:3]
        if node in self._cast and not _promotes(node) and not is_mask and _has_axes(argument):
            return self.dtype
        return dtype

    def result_dtype(self, node: fx.Node, dtype: torch.dtype) -> torch.dtype | None:
        """What `node` gives in place of `dtype`. None where that is whatever it was given."""
        if dtype.is_floating_point and passes_through(node):
            return None
        return torch.float32 if dtype.is_floating_point and node.name in self.keep_fp32 else self.nominal(node, dtype)

    def scalar(self, node: fx.Node, value: Any) -> Any:
        """`torch.finfo(x.dtype)` differs in the cast model: "very negative" stays finite, and "tiny" above 0."""
        if node.name in self.keep_fp32 and value in HALVES:
            return torch.float32
        if not isinstance(value, float) or not self.dtype or node not in self._cast or node.name in self.keep_fp32:
            return value
        info = torch.finfo(self.dtype)
        limit, least = info.max, info.tiny * info.eps
        if value == torch.finfo(torch.float32).tiny:
            return info.tiny
        if _kind(node) in _CLAMPING and 0 < abs(value) < least:  # it keeps a divisor from 0, as in `F.normalize`
            return math.copysign(least, value)
        saturates = _kind(node) in _FILLING or abs(value) == torch.finfo(torch.float32).max
        return math.copysign(limit, value) if saturates and limit < abs(value) < math.inf else value

    def _is_cast(self, node: fx.Node, program: Program) -> bool:
        if node.op == "placeholder":
            return node.name not in program.weights or _has_axes(node)
        floats = [each for each in node.all_input_nodes if any(spec.dtype.is_floating_point for spec in specs(each))]
        if _kind(node) == "type_as":
            return node.args[1] in self._cast
        if not floats or _names_a_dtype(node):
            return False
        if not _promotes(node):
            return any(each in self._cast for each in floats)
        deciding = [each for each in floats if _has_axes(each)] or floats
        dtypes = [self.nominal(each, specs(each)[0].dtype) for each in deciding]
        return functools.reduce(torch.promote_types, dtypes) == self.dtype


def passes_through(node: fx.Node) -> bool:
    """Whether it only rearranges its argument, and so works in any precision."""
    kind = _kind(node)
    if kind in _CASTING:
        return kind != "type_as" and not _names_a_dtype(node)
    return node.target is operator.getitem or kind in _COPYING or bool(getattr(node.target, "is_view", False))


def _kind(node: fx.Node) -> str:
    return op_kind(node.target) if node.op == "call_function" else ""


def _names_a_dtype(node: fx.Node) -> bool:
    named = [each for each in (*node.args, *node.kwargs.values()) if isinstance(each, torch.dtype)]
    # `x.to(device)` is exported with the dtype that x had.
    implied = node.target is torch.ops.aten.to.dtype_layout
    return bool(named) and not (implied and named[0] == specs(node.all_input_nodes[0])[0].dtype)


def _promotes(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or _kind(node) in _PROMOTING


def _has_axes(node: fx.Node) -> bool:
    return any(spec.shape for spec in specs(node))
