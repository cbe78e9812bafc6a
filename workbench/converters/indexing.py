"""Reading elements at indices that are tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.converters.registry import converter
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


@converter("aten.index.Tensor", "aten._unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """The indexed axes become one, read at one flat index. If they were apart, the result's axes come first."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype is torch.bool for each in given.values()):
        return NotImplemented
    axes = list(given)
    flat = wrapped(given[axes[0]], x.shape[axes[0]])
    for axis in axes[1:]:
        flat = flat * x.shape[axis] + wrapped(given[axis], x.shape[axis])
    if axes[-1] - axes[0] + 1 == len(axes):
        return x.flatten(axes[0], axes[-1]).take(axes[0], flat)
    return (
        x.permute([*axes, *(axis for axis in range(x.rank) if axis not in given)])
        .flatten(0, len(axes) - 1)
        .take(0, flat)
    )
