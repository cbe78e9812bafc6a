"""Activation functions."""

import torch

from workbench.converters.registry import converter
from workbench.converters.unary import expm1, log1p
from workbench.errors import Unsupported
from workbench.network import ops
from workbench.network.tensor import Tensor, as_tensor


@converter("aten.relu.default")
def relu(x: Tensor) -> Tensor:
    return x.activation("RELU")


@converter("aten.sigmoid.default")
def sigmoid(x: Tensor) -> Tensor:
    return x.activation("SIGMOID")


@converter("aten.tanh.default")
def tanh(x: Tensor) -> Tensor:
    return x.activation("TANH")


@converter("aten.gelu.default")
def gelu(x: Tensor, approximate: str) -> Tensor:
    return x.activation("GELU_TANH" if approximate == "tanh" else "GELU_ERF")


@converter("aten.silu.default")
def silu(x: Tensor) -> Tensor:
    x = x.widen()
    return x * x.activation("SIGMOID")


@converter("aten.softmax.int")
def softmax(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    return x.to(dtype).softmax(dim)


@converter("aten._softmax.default")
def softmax_kernel(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return (x.widen() if half_to_float else x).softmax(dim)


@converter("aten.log_softmax.int")
def log_softmax(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    """The logarithm of a softmax would be -inf wherever that underflows."""
    x = x.to(dtype).widen()
    x = x - x.reduce("MAX", dim, keepdim=True)
    return x - x.exp().sum(dim, keepdim=True).log()


@converter("aten._log_softmax.default")
def log_softmax_kernel(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return log_softmax(x, dim, None)


@converter("aten.leaky_relu.default")
def leaky_relu(x: Tensor, slope: float) -> Tensor:
    return x.activation("LEAKY_RELU", alpha=float(slope))


@converter("aten.prelu.default")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """One slope a channel, or one for all."""
    return prelu_kernel(x, slope.along(1, x.rank) if x.rank > 1 else slope.reshape([]))


@converter("aten._prelu_kernel.default")
def prelu_kernel(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x > 0, x, x * slope)


@converter("aten.elu.default")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    x = x.widen()
    result = ops.where(x > 0, x, expm1(x if input_scale == 1 else x * input_scale) * alpha)
    return result if scale == 1 else result * scale


@converter("aten.hardtanh.default")
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return ops.clamp(x, as_tensor(low, x.dtype), as_tensor(high, x.dtype))


@converter("aten.relu6.default")
def relu6(x: Tensor) -> Tensor:
    return hardtanh(x, 0, 6)


@converter("aten.hardsigmoid.default")
def hardsigmoid(x: Tensor) -> Tensor:
    return relu6(x.widen() + 3) * (1 / 6)


@converter("aten.hardswish.default")
def hardswish(x: Tensor) -> Tensor:
    return x.widen() * hardsigmoid(x)


@converter("aten.softplus.default")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    x = x.widen()
    return ops.where(x * beta > threshold, x, log1p((x * beta).exp()) / beta)


@converter("aten.mish.default")
def mish(x: Tensor) -> Tensor:
    return x.widen() * tanh(softplus(x))


@converter("aten.log_sigmoid.default")
def log_sigmoid(x: Tensor) -> Tensor:
    x = x.widen()
    return ops.minimum(x, 0) - log1p((-abs(x)).exp())


@converter("aten.threshold.default")
def threshold(x: Tensor, limit: float, value: float) -> Tensor:
    return ops.where(x <= limit, as_tensor(value, x.dtype), x)


@converter("aten.glu.default")
def glu(x: Tensor, dim: int) -> Tensor:
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half).widen() * sigmoid(x.narrow(dim, half, half).widen())


@converter("aten.rrelu.default")
def rrelu(x: Tensor, lower: float, upper: float, training: bool) -> Tensor:
    if training:
        raise Unsupported("its slopes are random in training mode; call model.eval() first")
    return leaky_relu(x, (lower + upper) / 2)
