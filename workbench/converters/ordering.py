"""Ops that rank elements. As in PyTorch, NaN ranks above infinity and ties keep their order."""

import math

import torch

from workbench.converters.long_sort import long_argsort
from workbench.converters.registry import converter
from workbench.graph.sizes import Dim, bounds
from workbench.network import ops
from workbench.network.flavour import TOPK_LIMIT
from workbench.network.shapes import index_dtype
from workbench.network.tensor import Tensor


def first_extreme(x: Tensor, dim: int | None, keepdim: bool, largest: bool) -> Tensor:
    """The lowest position that holds the extreme value. Two reductions are much faster than a TopK layer."""
    if dim is None or not x.rank:
        return first_extreme(x.flatten(), 0, False, largest).reshape([1] * x.rank if keepdim else [])
    size = x.shape[dim]
    position = ops.arange(size, index_dtype(size)).along(dim, x.rank)
    x = x.as_number()
    candidates = ops.where(x == x.reduce("MAX" if largest else "MIN", dim, keepdim=True), position, size)
    if x.is_float:  # a NaN wins either way, so its position is moved below all others
        return (ops.where(x.isnan(), position - size, candidates).amin(dim, keepdim) % size).to(torch.int64)
    return candidates.amin(dim, keepdim).to(torch.int64)


def ranked(x: Tensor, k: Dim, dim: int, largest: bool) -> Tensor:
    """The positions of the first `k` elements in order."""
    if bounds(k)[1] > TOPK_LIMIT:
        return long_argsort(x, dim, largest).narrow(dim, 0, k)
    if not x.is_float:
        return ops.top_k(x.as_number(), k, dim, largest)[1]
    # TopK has no place for NaN. It passes for infinity, and a second ranking settles the order of those two.
    _, positions = ops.top_k(ops.where(x.isnan(), math.inf, x), k, dim, largest)
    kind, tied = ops.top_k(x.isnan().as_number() * 2 + (x == math.inf).as_number(), k, dim, largest)
    return ops.where(kind > 0, tied, positions)


@converter("aten.argmax.default")
def argmax(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return first_extreme(x, dim, keepdim, largest=True)


@converter("aten.argmin.default")
def argmin(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return first_extreme(x, dim, keepdim, largest=False)


@converter("aten.max.dim")
def max_along(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.amax(dim, keepdim), argmax(x, dim, keepdim)


@converter("aten.min.dim")
def min_along(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.amin(dim, keepdim), argmin(x, dim, keepdim)


@converter("aten.topk.default")
def topk(x: Tensor, k: Dim, dim: int, largest: bool, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """Values are read back from `x`, so that a NaN stays one. Unsorted results may come in any order, also sorted."""
    if not x.rank:
        return x, ops.as_tensor(0)
    positions = ranked(x, k, dim, largest)
    return x.gather(dim, positions), positions.to(torch.int64)


@converter("aten.sort.default", "aten.sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    """A top-k of the whole axis, which is always stable."""
    return topk(x, x.with_rank(1).shape[dim], dim, descending)


@converter("aten.argsort.default", "aten.argsort.stable")
def argsort(x: Tensor, dim: int, descending: bool, stable: bool = False) -> Tensor:
    return ranked(x, x.shape[dim], dim, descending) if x.rank else ops.as_tensor(0)
