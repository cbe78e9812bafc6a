"""Reductions along axes."""

import torch

from workbench.converters.registry import converter
from workbench.network.tensor import Axes, Tensor


@converter("aten.sum.default", "aten.sum.dim_IntList")
def total(x: Tensor, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).sum(dims, keepdim).to(dtype)


@converter("aten.mean.default", "aten.mean.dim")
def mean(x: Tensor, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).mean(dims, keepdim)


@converter("aten.cumsum.default")
def cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None) -> Tensor:
    x = x.to(dtype)
    return (x.widen() if x.is_float else x.to(torch.int64)).cumsum(dim).to(dtype)


@converter("aten.amax.default", "aten.max.default")
def amax(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return x.amax(dims, keepdim)


@converter("aten.amin.default", "aten.min.default")
def amin(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return x.amin(dims, keepdim)


@converter("aten.any.default", "aten.any.dim")
def any_true(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return x.any(dim, keepdim)


@converter("aten.all.default", "aten.all.dim")
def all_true(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return x.all(dim, keepdim)
