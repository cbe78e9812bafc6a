"""Activation functions."""

import torch

from workbench.converters.registry import converter
from workbench.network.tensor import Tensor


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
