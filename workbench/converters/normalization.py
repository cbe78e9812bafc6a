"""Normalization."""

from collections.abc import Sequence
from typing import Any

from workbench.converters.registry import converter
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Tensor


@converter("aten.batch_norm.default")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """With stored statistics it is one scale and one shift a channel, which TensorRT folds into a convolution."""
    if training:
        return NotImplemented
    scale = (1 if weight is None else weight.widen()) / (var.widen() + eps).sqrt()
    shift = (0 if bias is None else bias.widen()) - mean.widen() * scale
    return x * scale.to(x.dtype).along(1, x.rank) + shift.to(x.dtype).along(1, x.rank)


@converter("aten.layer_norm.default")
def layer_norm(x: Tensor, shape: Sequence[Dim], weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    scale = ops.full(shape, 1.0) if weight is None else weight
    return ops.normalize(x, len(shape), scale, ops.full(shape, 0.0) if bias is None else bias, eps)
