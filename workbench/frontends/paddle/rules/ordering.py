"""Ops that rank elements."""

import torch
from torch import Tensor

from workbench.frontends.paddle.rules.slicing import read_count
from workbench.frontends.paddle.rules.table import rule


@rule("argmax")
def argmax(x: Tensor, axis: int, *, keepdims: bool, flatten: bool, dtype: torch.dtype) -> Tensor:
    """Paddle passes over NaN, which PyTorch would choose."""
    if x.is_floating_point():
        x = torch.where(x > torch.finfo(x.dtype).min, x, torch.finfo(x.dtype).min)
    return (x if flatten else torch.atleast_1d(x)).argmax(None if flatten else axis, keepdims).to(dtype)


@rule("argmin")
def argmin(x: Tensor, axis: int, *, keepdims: bool, flatten: bool, dtype: torch.dtype) -> Tensor:
    """Paddle passes over NaN, which PyTorch would choose."""
    if x.is_floating_point():
        x = torch.where(x < torch.finfo(x.dtype).max, x, torch.finfo(x.dtype).max)
    return (x if flatten else torch.atleast_1d(x)).argmin(None if flatten else axis, keepdims).to(dtype)


@rule("argsort")
def argsort(x: Tensor, *, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    """Values and indices. Without `stable` ties may come in any order, so the stable one serves both."""
    values, indices = x.sort(dim=axis, descending=descending, stable=True)
    return values, indices


@rule("topk")
def topk(x: Tensor, k: int | Tensor, *, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    """Without `sorted` they may come in any order, so the sorted one serves both."""
    values, indices = x.topk(read_count(k, 1, x.shape[axis]) if isinstance(k, Tensor) else k, axis, largest)
    return values, indices
