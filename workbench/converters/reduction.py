"""Reductions along axes."""

import math

import torch

from workbench.converters.registry import converter
from workbench.graph.sizes import bounds, product
from workbench.network import ops
from workbench.network.tensor import Axes, Tensor, as_tensor


@converter("aten.sum.default", "aten.sum.dim_IntList")
def total(x: Tensor, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).sum(dims, keepdim).to(dtype)


@converter("aten.mean.default", "aten.mean.dim")
def mean(x: Tensor, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).mean(dims, keepdim)


@converter("aten.cumsum.default")
def cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).for_totals().cumsum(dim).to(dtype)


@converter("aten.amax.default", "aten.max.default")
def amax(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return x.amax(dims, keepdim)


@converter("aten.amin.default", "aten.min.default")
def amin(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return x.amin(dims, keepdim)


@converter("aten.any.default", "aten.any.dim", "aten.any.dims")
def any_true(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    """Here an empty list of axes means none, where for `sum` it means all."""
    return x.to(torch.bool) if dims == [] else x.any(dims, keepdim)


@converter("aten.all.default", "aten.all.dim", "aten.all.dims")
def all_true(x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return x.to(torch.bool) if dims == [] else x.all(dims, keepdim)


@converter("aten.prod.default", "aten.prod.dim_int")
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).for_totals().reduce("PROD", dim, keepdim).to(dtype)


@converter("aten.cumprod.default")
def cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None) -> Tensor:
    """The Cumulative layer only adds. Each round here doubles the stretch that an element has multiplied."""
    x = x.to(dtype).for_totals()
    for reach in reaches(x, dim):
        x = x * shifted(x, dim, reach, fill=1)
    return x.to(dtype)


@converter("aten.logcumsumexp.default", "aten._logcumsumexp.default")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    x = x.widen()
    for reach in reaches(x, dim):
        x = logsumexp(ops.stack([x, shifted(x, dim, reach, fill=-math.inf)]), 0, keepdim=False)
    return x


def reaches(x: Tensor, dim: int) -> list[int]:
    """1, 2, 4 and so on, up to the longest that the axis can be."""
    return [2**power for power in range(max(bounds(x.with_rank(1).shape[dim])[1] - 1, 0).bit_length())]


def shifted(x: Tensor, dim: int, by: int, fill: float) -> Tensor:
    return x.slice([-by * (axis == x.axis(dim)) for axis in range(x.rank)], x.shape, mode="fill", fill=fill)


@converter("aten.logsumexp.default")
def logsumexp(x: Tensor, dims: Axes, keepdim: bool) -> Tensor:
    """Taking out the largest element first keeps `exp` from overflowing."""
    x = x.widen()
    top = x.reduce("MAX", dims, keepdim=True)
    top = ops.where(abs(top) == math.inf, 0, top)
    result = (x - top).exp().sum(dims, keepdim).log()
    return result + top.reshape(result.shape)


def variance(x: Tensor, dims: Axes, correction: float | None, keepdim: bool) -> Tensor:
    """From the distances to the mean: the mean of the squares would lose all digits far from zero."""
    distance = x.widen() - x.mean(dims, keepdim=True)
    count = as_tensor(product(x.shape[axis] for axis in x.axes(dims)))
    return (distance * distance).sum(dims, keepdim) / ops.maximum(count - (1 if correction is None else correction), 0)


@converter("aten.var.correction", "aten.var.dim")
def var(x: Tensor, dims: Axes, correction: float | None, keepdim: bool) -> Tensor:
    return variance(x, dims, correction, keepdim)


@converter("aten.std.correction", "aten.std.dim")
def std(x: Tensor, dims: Axes, correction: float | None, keepdim: bool) -> Tensor:
    return variance(x, dims, correction, keepdim).sqrt()


@converter("aten.var_mean.correction", "aten.var_mean.dim")
def var_mean(x: Tensor, dims: Axes, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return var(x, dims, correction, keepdim), x.mean(dims, keepdim)


@converter("aten.std_mean.correction", "aten.std_mean.dim")
def std_mean(x: Tensor, dims: Axes, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return std(x, dims, correction, keepdim), x.mean(dims, keepdim)


@converter("aten.linalg_vector_norm.default")
def vector_norm(x: Tensor, order: float, dims: Axes, keepdim: bool, *, dtype: torch.dtype | None) -> Tensor:
    x = abs(x.to(dtype).widen())
    if order in (math.inf, -math.inf):
        return (x.amax if order > 0 else x.amin)(dims, keepdim)
    if order in (0, 1):
        return (x if order else (x != 0).widen()).sum(dims, keepdim)
    return (x * x).sum(dims, keepdim).sqrt() if order == 2 else (x**order).sum(dims, keepdim) ** (1 / order)
