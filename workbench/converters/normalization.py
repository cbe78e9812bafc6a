"""Normalization. The "native" ops also give their statistics, which cost nothing where nobody reads them."""

from collections.abc import Sequence

import torch

from workbench.converters.reduction import variance
from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Axes, Tensor

Maybe = Tensor | None
WithStatistics = tuple[Tensor, Tensor, Tensor]
_TAME = 16  # standard deviations
_LEARNING = "it updates its running statistics; call model.eval() first"


def _statistics(x: Tensor, axes: Axes, eps: float, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The mean, and one over the standard deviation."""
    return x.mean(axes, keepdim), 1 / (variance(x, axes, 0, keepdim) + eps).sqrt()


def _per_channel(x: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
    x = x if weight is None else x * weight.to(x.dtype).along(1, x.rank)
    return x if bias is None else x + bias.to(x.dtype).along(1, x.rank)


@converter("aten._native_batch_norm_legit_no_training.default")
def stored_batch_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, var: Tensor, momentum: float, eps: float
) -> WithStatistics:
    """One scale and one shift a channel, which TensorRT folds into a convolution."""
    scale = (1 if weight is None else weight.widen()) / (var.widen() + eps).sqrt()
    shift = (0 if bias is None else bias.widen()) - mean.widen() * scale
    return _per_channel(x if _is_tame(x, mean, var, eps) else x.widen(), scale, shift), mean[:0], var[:0]


def _is_tame(x: Tensor, mean: Tensor, var: Tensor, eps: float) -> bool:
    """Whether `x`'s own dtype will do. Far from 0, a half's scaled value and its shift cancel, or overflow."""
    if x.dtype is torch.float32 or mean.constant is None or var.constant is None:
        return x.dtype is torch.float32
    spread = (var.constant.tensor.float() + eps).sqrt()
    return bool((mean.constant.tensor.abs().clamp(min=0.01) < _TAME * spread).all())  # the clamp bounds the scale


@converter("aten._native_batch_norm_legit.no_stats")
def measured_batch_norm(
    x: Tensor, weight: Maybe, bias: Maybe, training: bool, momentum: float, eps: float
) -> WithStatistics:
    mean, scale = _statistics(x, [0, *range(2, x.rank)], eps)
    normal = (x.widen() - mean.along(1, x.rank)) * scale.along(1, x.rank)
    return _per_channel(normal, weight, bias), mean, scale


@converter("aten.native_batch_norm.default")
def native_batch_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, var: Maybe, training: bool, momentum: float, eps: float
) -> WithStatistics:
    if mean is None or var is None:
        return measured_batch_norm(x, weight, bias, training, momentum, eps)
    if training:
        raise Unsupported(_LEARNING)
    return stored_batch_norm(x, weight, bias, mean, var, momentum, eps)


@converter("aten.batch_norm.default")
def batch_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, var: Maybe, training: bool, momentum: float, eps: float
) -> Tensor:
    return native_batch_norm(x, weight, bias, mean, var, training, momentum, eps)[0]


@converter("aten.layer_norm.default")
def layer_norm(x: Tensor, shape: Sequence[Dim], weight: Maybe, bias: Maybe, eps: float) -> Tensor:
    scale = ops.full(shape, 1.0) if weight is None else weight
    return ops.normalize(x, len(shape), scale, ops.full(shape, 0.0) if bias is None else bias, eps)


@converter("aten.native_layer_norm.default")
def native_layer_norm(x: Tensor, shape: Sequence[Dim], weight: Maybe, bias: Maybe, eps: float) -> WithStatistics:
    return layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(-len(shape), 0), eps, keepdim=True)


def _grouped(x: Tensor, groups: int) -> Tensor:
    return x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]]).flatten(2)


@converter("aten.group_norm.default")
def group_norm(x: Tensor, groups: int, weight: Maybe, bias: Maybe, eps: float) -> Tensor:
    """Each group becomes one row, which is normalized by itself."""
    normal = ops.normalize(_grouped(x.widen(), groups), 1, ops.full([1], 1.0), ops.full([1], 0.0), eps)
    return _per_channel(normal.reshape(x.shape), weight, bias)


@converter("aten.native_group_norm.default")
def native_group_norm(
    x: Tensor, weight: Maybe, bias: Maybe, batch: Dim, channels: Dim, area: Dim, groups: int, eps: float
) -> WithStatistics:
    return group_norm(x, groups, weight, bias, eps), *_statistics(_grouped(x, groups), 2, eps)


@converter("aten.instance_norm.default")
def instance_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, var: Maybe, measure: bool, momentum: float, eps: float
) -> Tensor:
    if not measure:
        return batch_norm(x, weight, bias, mean, var, False, momentum, eps)
    if mean is not None:
        raise Unsupported(_LEARNING)
    return group_norm(x, int(x.shape[1]), weight, bias, eps)


@converter("aten.rms_norm.default")
def rms_norm(x: Tensor, shape: Sequence[Dim], weight: Maybe, eps: float | None) -> Tensor:
    """In float32, since the squares overflow a half."""
    x = x.widen()
    square = (x * x).mean(range(-len(shape), 0), keepdim=True)
    normal = x / (square + (torch.finfo(x.dtype).eps if eps is None else eps)).sqrt()
    return normal if weight is None else normal * weight
