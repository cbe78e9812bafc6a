"""Ops that make a tensor, copy one or change its dtype."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.converters.shape import dropout
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.primitives.lowerings.table import as_value, lowers, promoted
from workbench.primitives.ops import cast, iota, stop_gradient
from workbench.primitives.value import Operand, Value, broadcast, fill_const

lowers("aten.dropout", "aten.feature_dropout", "aten.alpha_dropout", "aten.feature_alpha_dropout")(dropout)


@lowers("aten.alias", "aten.clone", "aten.contiguous", "aten.lift_fresh_copy", "aten.lift_fresh")
def identity(x: Value) -> Value:
    return x


@lowers("aten.detach", "aten.detach_copy.default")
def detach(x: Value) -> Value:
    return stop_gradient(x)


@lowers("aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten._to_copy.default")
def to(x: Value, *, dtype: torch.dtype | None) -> Value:
    return cast(x, dtype or x.dtype)


@lowers("aten.type_as", "aten.to.other")
def type_as(x: Value, other: Value) -> Value:
    return cast(x, other.dtype)


@lowers("aten.copy.default", "aten.fill.Scalar", "aten.fill.Tensor")
def copy(target: Value, source: Operand) -> Value:
    return full(target.shape, source, dtype=target.dtype)


@lowers("aten.full.default")
def full(size: Sequence[Dim], value: Operand, *, dtype: torch.dtype | None) -> Value:
    return broadcast(as_value(value, dtype) if dtype else promoted(value)[0], size)


@lowers("aten.scalar_tensor.default")
def scalar_tensor(value: Operand, *, dtype: torch.dtype | None) -> Value:
    return as_value(value, dtype or torch.get_default_dtype())


@lowers("aten.full_like.default")
def full_like(x: Value, value: Operand, *, dtype: torch.dtype | None) -> Value:
    return full(x.shape, value, dtype=dtype or x.dtype)


@lowers("aten.new_full.default")
def new_full(x: Value, size: Sequence[Dim], value: Operand, *, dtype: torch.dtype | None) -> Value:
    return full(size, value, dtype=dtype or x.dtype)


def _filled_with(name: str, value: int) -> None:
    @lowers(f"aten.{name}.memory_format" if name == "empty" else f"aten.{name}.default")
    def filled(size: Sequence[Dim], *, dtype: torch.dtype | None) -> Value:
        return fill_const(size, value, dtype or torch.float32)

    @lowers(f"aten.{name}_like.default")
    def filled_like(x: Value, *, dtype: torch.dtype | None) -> Value:
        return fill_const(x.shape, value, dtype or x.dtype)

    @lowers(f"aten.new_{name}.default")
    def new_filled(x: Value, size: Sequence[Dim], *, dtype: torch.dtype | None) -> Value:
        return fill_const(size, value, dtype or x.dtype)


_filled_with("zeros", 0)
_filled_with("ones", 1)
_filled_with("empty", 0)


@lowers("aten.arange.default")
def arange_to(end: Dim, *, dtype: torch.dtype | None) -> Any:
    return arange(0, end, dtype=dtype)


@lowers("aten.arange.start", "aten.arange.start_step")
def arange(start: Dim, end: Dim, step: Dim = 1, *, dtype: torch.dtype | None) -> Any:
    if any(isinstance(each, float | Value) for each in (start, end, step)):
        return NotImplemented
    count = sizes.ceil_divide(end - start, step) if step > 0 else sizes.ceil_divide(start - end, -step)
    counting = iota(sizes.maximum(count, 0))
    return counting if (start, step) == (0, 1) else counting * step + start
