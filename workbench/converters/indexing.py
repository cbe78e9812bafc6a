"""Reading elements at indices that are tensors."""

from collections.abc import Sequence

import torch

from workbench.converters.registry import converter
from workbench.converters.selection import coordinates
from workbench.graph.sizes import Dim, product
from workbench.network import ops
from workbench.network.shapes import index_dtype, indexing_order
from workbench.network.tensor import Tensor


def wrapped(index: Tensor, size: Dim) -> Tensor:
    """TensorRT takes no index that counts from the end."""
    return ops.where(index < 0, index + size, index)


@converter("aten.embedding.default")
def embedding(weight: Tensor, index: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool) -> Tensor:
    """The last three arguments matter only to gradients."""
    return weight.take(0, index)


@converter("aten.index_select.default")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x.take(dim, index.flatten()) if x.rank else x


@converter("aten.gather.default")
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    return x.with_rank(1).gather(dim, index.with_rank(max(x.rank, 1))).reshape(index.shape)


def join_indices(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[int], int, Tensor, Tensor]:
    """Makes the indexed axes one. Gives the new order of the axes, that axis, `x` in that form, and the flat index."""
    per_axis: list[Tensor | None] = []
    for each in indices:
        per_axis += coordinates(each) if each is not None and each.dtype is torch.bool else [each]
    given = {axis: each for axis, each in enumerate(per_axis) if each is not None}
    if index_dtype(product(x.shape[axis] for axis in given)) is torch.int64:
        given = {axis: each.to(torch.int64) for axis, each in given.items()}
    given = {axis: wrapped(each, x.shape[axis]) for axis, each in given.items()}
    first, *others = given
    flat = given[first]
    for axis in others:
        flat = flat * x.shape[axis] + given[axis]
    order = indexing_order(list(given), x.rank)
    axis = order.index(first)
    return order, axis, x.permute(order).flatten(axis, axis + len(others)), flat


@converter("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """A mask stands for the coordinates of its true elements."""
    _, axis, merged, flat = join_indices(x, indices)
    return merged.take(axis, flat)


@converter("aten.take.default")
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.flatten().take(0, wrapped(index, x.numel))
