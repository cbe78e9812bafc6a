"""Reading elements at indices that are tensors."""

from collections.abc import Sequence

import torch

from workbench.converters.registry import converter
from workbench.converters.selection import coordinates
from workbench.graph.sizes import Dim
from workbench.network import ops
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
    given = {axis: wrapped(each, x.shape[axis]) for axis, each in enumerate(per_axis) if each is not None}
    first, *others = given
    flat = given[first]
    for axis in others:
        flat = flat * x.shape[axis] + given[axis]
    if max(given) - first == len(others):
        return list(range(x.rank)), first, x.flatten(first, max(given)), flat
    order = [*given, *(axis for axis in range(x.rank) if axis not in given)]  # axes that were apart come first
    return order, 0, x.permute(order).flatten(0, len(others)), flat


@converter("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """A mask stands for the coordinates of its true elements."""
    _, axis, merged, flat = join_indices(x, indices)
    return merged.take(axis, flat)


@converter("aten.take.default")
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.flatten().take(0, wrapped(index, x.numel))
