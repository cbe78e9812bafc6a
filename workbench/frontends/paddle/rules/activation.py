"""Activations."""

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.frontends.paddle.rules.table import channels_first, rule


@rule("relu6")
def relu6(x: Tensor) -> Tensor:
    return F.hardtanh(x, 0, 6)


@rule("leaky_relu")
def leaky_relu(x: Tensor, *, negative_slope: float) -> Tensor:
    return F.leaky_relu(x, negative_slope)


@rule("prelu")
def prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: str) -> Tensor:
    if mode == "element":
        return torch.where(x > 0, x, x * alpha.reshape(x.shape[1:]))
    return channels_first(lambda x: F.prelu(x, alpha.flatten()), x, data_format)


@rule("thresholded_relu")
def thresholded_relu(x: Tensor, *, threshold: float, value: float = 0.0) -> Tensor:
    return torch.where(x > threshold, x, value)


@rule("elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@rule("celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return F.celu(x, alpha)


@rule("selu")
def selu(x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return F.elu(x, alpha) * scale


@rule("gelu")
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


@rule("silu", "swish")
def silu(x: Tensor) -> Tensor:
    return F.silu(x)


@rule("hardswish")
def hardswish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@rule("hardsigmoid")
def hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return (x * slope + offset).clamp(0, 1)


@rule("hardtanh")
def hardtanh(x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    return F.hardtanh(x, t_min, t_max)


@rule("softplus")
def softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return F.softplus(x, beta, threshold)


@rule("mish")
def mish(x: Tensor, *, lambda_: float) -> Tensor:
    return x * F.softplus(x, 1, lambda_).tanh()


@rule("softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@rule("logsigmoid")
def logsigmoid(x: Tensor) -> Tensor:
    return F.logsigmoid(x)


@rule("stanh")
def stanh(x: Tensor, *, scale_a: float, scale_b: float) -> Tensor:
    return (x * scale_a).tanh() * scale_b


@rule("tanh_shrink")
def tanh_shrink(x: Tensor) -> Tensor:
    return x - x.tanh()


@rule("hardshrink")
def hardshrink(x: Tensor, *, threshold: float) -> Tensor:
    """Paddle keeps a value that lies on the threshold, which PyTorch would drop."""
    return torch.where(x.abs() < threshold, 0, x)


@rule("softshrink")
def softshrink(x: Tensor, *, threshold: float) -> Tensor:
    return F.softshrink(x, threshold)


@rule("softmax")
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis)


@rule("log_softmax")
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.log_softmax(axis)
