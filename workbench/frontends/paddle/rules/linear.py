"""Matrix products."""

import torch
from torch import Tensor

from workbench.frontends.paddle.rules.table import Tensors, rule


@rule("matmul", "bmm")
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    x = x.transpose(-1, -2) if transpose_x and x.ndim > 1 else x
    return x @ (y.transpose(-1, -2) if transpose_y and y.ndim > 1 else y)


@rule("linear_v2")
def linear(x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False) -> Tensor:
    return matmul(x, weight, transpose_y=transpose_weight) + bias


@rule("addmm")
def addmm(addend: Tensor, x: Tensor, y: Tensor, *, beta: float, alpha: float) -> Tensor:
    return torch.addmm(addend, x, y, beta=beta, alpha=alpha)


@rule("dot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Matrices give one product for each row."""
    return (x * y).sum(-1, dtype=x.dtype)


@rule("einsum")
def einsum(operands: Tensors, *, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)
