"""Reductions and running totals. An empty list of axes means all of them."""

import torch
from torch import Tensor

from workbench.frontends.paddle.rules.table import Ints, rule
from workbench.graph.program import SMALL_INTEGERS


def _axes(x: Tensor, axes: Ints) -> list[int]:
    return list(axes or range(x.ndim))


@rule("sum")
def total(x: Tensor, axes: Ints, *, dtype: torch.dtype | None, keepdim: bool) -> Tensor:
    """Small integers keep their dtype, where PyTorch would widen them."""
    return x.sum(_axes(x, axes), keepdim, dtype=dtype or (x.dtype if x.dtype in SMALL_INTEGERS else None))


@rule("mean")
def mean(x: Tensor, axes: Ints, *, keepdim: bool) -> Tensor:
    return x.mean(_axes(x, axes), keepdim)


@rule("max")
def largest(x: Tensor, axes: Ints, *, keepdim: bool) -> Tensor:
    return x.amax(_axes(x, axes), keepdim)


@rule("min")
def smallest(x: Tensor, axes: Ints, *, keepdim: bool) -> Tensor:
    return x.amin(_axes(x, axes), keepdim)


@rule("amax")
def amax(x: Tensor, *, axis: Ints, keepdim: bool) -> Tensor:
    return x.amax(_axes(x, axis), keepdim)


@rule("amin")
def amin(x: Tensor, *, axis: Ints, keepdim: bool) -> Tensor:
    return x.amin(_axes(x, axis), keepdim)


@rule("prod")
def prod(x: Tensor, axes: Ints, *, keepdim: bool, reduce_all: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in _axes(x, [] if reduce_all else axes)), reverse=True):
        x = x.prod(axis, keepdim, dtype=x.dtype)
    return x


@rule("all")
def every(x: Tensor, *, axis: Ints, keepdim: bool) -> Tensor:
    return x.bool().all(_axes(x, axis), keepdim)


@rule("any")
def some(x: Tensor, *, axis: Ints, keepdim: bool) -> Tensor:
    return x.bool().any(_axes(x, axis), keepdim)


@rule("logsumexp")
def logsumexp(x: Tensor, *, axis: Ints, keepdim: bool, reduce_all: bool) -> Tensor:
    return x.logsumexp(_axes(x, [] if reduce_all else axis), keepdim)


@rule("p_norm")
def p_norm(x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(x, porder, _axes(x, [] if asvector else [axis]), keepdim)
    return norm


@rule("cumsum")
def cumsum(x: Tensor, axis: int, *, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    if flatten:
        x, axis = x.flatten(), 0
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x], axis).narrow(axis, 0, x.shape[axis])
    x = x.cumsum(axis, dtype=x.dtype)
    return x.flip(axis) if reverse else x
