"""Normalization, and dropout, as they act at inference."""

import torch.nn.functional as F
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends.paddle.rules.table import TRAINING, channels_first, per_channel, rule


@rule("batch_norm", "sync_batch_norm")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    data_format: str,
    is_test: bool,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Tensor:
    if not (use_global_stats or (is_test and not trainable_statistics)):
        raise Unsupported(f"it takes its statistics from the batch: {TRAINING}")
    return channels_first(lambda x: F.batch_norm(x, mean, variance, scale, bias, eps=epsilon), x, data_format)


@rule("layer_norm")
def layer_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int) -> Tensor:
    """Paddle keeps the scale and bias flat."""
    shape = x.shape[begin_norm_axis:]
    scale, bias = (None if each is None else each.reshape(shape).to(x.dtype) for each in (scale, bias))
    return F.layer_norm(x, shape, scale, bias, epsilon)


@rule("group_norm")
def group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_format: str
) -> Tensor:
    return channels_first(lambda x: F.group_norm(x, groups, scale, bias, epsilon), x, data_format)


@rule("instance_norm")
def instance_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@rule("affine_channel")
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str) -> Tensor:
    return channels_first(lambda x: x * per_channel(scale, x) + per_channel(bias, x), x, data_layout)


@rule("dropout")
def dropout(x: Tensor, seed_tensor: Tensor | None, p: float, *, is_test: bool, mode: str) -> Tensor:
    if p and not is_test:
        raise Unsupported(f"it is random: {TRAINING}")
    return x if mode == "upscale_in_train" else x * (1 - p)


@rule("fused_bias_dropout_residual_layer_norm")
def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    shift: Tensor | None,
    *,
    dropout_rate: float,
    is_test: bool,
    dropout_implementation: str,
    ln_epsilon: float,
) -> Tensor:
    x = dropout(x if bias is None else x + bias, None, dropout_rate, is_test=is_test, mode=dropout_implementation)
    return layer_norm(x + residual, scale, shift, epsilon=ln_epsilon, begin_norm_axis=-1)
