"""Ops that make a tensor, or change its dtype."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from workbench.converters.registry import converter
from workbench.converters.size import in_floats, rounded
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Operand, Tensor, as_tensor


@converter("aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten._to_copy.default")
def to(x: Tensor, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype)


@converter("aten.type_as", "aten.to.other")
def type_as(x: Tensor, other: Tensor) -> Tensor:
    return x.to(other.dtype)


@converter("aten.copy.default")
def copy(target: Tensor, source: Operand) -> Tensor:
    return as_tensor(source, target.dtype).expand(target.shape)


@converter("aten.scalar_tensor.default")
def scalar_tensor(value: Operand, *, dtype: torch.dtype | None) -> Tensor:
    return as_tensor(value, dtype or torch.float32)


@converter("aten.full.default")
def full(size: Sequence[Dim], value: Operand, *, dtype: torch.dtype | None) -> Tensor:
    return ops.full(size, value, dtype)


@converter("aten.full_like.default", "aten.fill.Scalar", "aten.fill.Tensor")
def full_like(x: Tensor, value: Operand, *, dtype: torch.dtype | None = None) -> Tensor:
    return ops.full(x.shape, value, dtype or x.dtype)


@converter("aten.new_full.default")
def new_full(x: Tensor, size: Sequence[Dim], value: Operand, *, dtype: torch.dtype | None) -> Tensor:
    return ops.full(size, value, dtype or x.dtype)


def _filled_with(name: str, value: int) -> None:
    @converter(f"aten.{name}.memory_format" if name == "empty" else f"aten.{name}.default")
    def filled(size: Sequence[Dim], *, dtype: torch.dtype | None) -> Tensor:
        return ops.full(size, value, dtype or torch.float32)

    @converter(f"aten.{name}_like.default")
    def filled_like(x: Tensor, *, dtype: torch.dtype | None) -> Tensor:
        return ops.full(x.shape, value, dtype or x.dtype)

    @converter(f"aten.new_{name}.default")
    def new_filled(x: Tensor, size: Sequence[Dim], *, dtype: torch.dtype | None) -> Tensor:
        return ops.full(size, value, dtype or x.dtype)


_filled_with("zeros", 0)
_filled_with("ones", 1)
_filled_with("empty", 0)


@converter("aten.arange.default")
def arange_to(end: Operand, *, dtype: torch.dtype | None) -> Tensor:
    return arange(0, end, dtype=dtype)


@converter("aten.arange.start", "aten.arange.start_step")
def arange(start: Any, end: Any, step: Any = 1, *, dtype: torch.dtype | None) -> Tensor:
    if any(isinstance(each, float | Tensor) for each in (start, end, step)):
        count = rounded(in_floats(operator.truediv, in_floats(operator.sub, end, start), step), math.ceil)
        counting = ops.arange(ops.maximum(count, 0))
        if dtype is None or dtype.is_floating_point:
            counting = counting.widen()
        else:  # PyTorch cuts these two to integers before it counts
            start, step = as_tensor(start, torch.int64), as_tensor(step, torch.int64)
    else:
        counting = ops.arange(ops.maximum(-((start - end) // step), 0))
    is_plain = isinstance(start, int) and isinstance(step, int) and (start, step) == (0, 1)
    return (counting if is_plain else as_tensor(counting * step + start)).to(dtype)
