"""Distances between all pairs of rows."""

import torch

from workbench.converters.reduction import vector_norm
from workbench.converters.registry import converter
from workbench.network import ops
from workbench.network.tensor import Tensor


@converter("aten.cdist.default", "aten._cdist_forward.default")
def cdist(a: Tensor, b: Tensor, order: float, compute_mode: int | None) -> Tensor:
    """From the differences. A matrix product, as PyTorch uses for many rows, loses the digits of short distances."""
    return vector_norm(a.widen().unsqueeze(-2) - b.widen().unsqueeze(-3), order, -1, False, dtype=None)


@converter("aten.pdist.default", "aten._pdist_forward.default")
def pdist(x: Tensor, order: float) -> Tensor:
    """The pairs above the diagonal, row by row."""
    first, second = map(ops.as_tensor, torch.triu_indices(int(x.shape[0]), int(x.shape[0]), 1))
    return vector_norm(x.widen().take(0, first) - x.widen().take(0, second), order, -1, False, dtype=None)
