"""Bitwise ops. TensorRT has them only for booleans, so on integers they are arithmetic."""

import torch

from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.network import ops
from workbench.network.tensor import Operand, Tensor, as_tensor, result_type


def _overloads(name: str) -> list[str]:
    plain = [f"aten.{op}.{kind}" for op in (f"bitwise_{name}", f"__{name}__") for kind in ("Tensor", "Scalar")]
    return [*plain, f"aten.bitwise_{name}.Scalar_Tensor"]


def _powers_of_two(dtype: torch.dtype) -> list[int]:
    return [2**bit for bit in range(torch.iinfo(dtype).bits - 1)]


@converter(*_overloads("and"))
def bitwise_and(a: Operand, b: Operand) -> Tensor:
    """The bits lie along a new axis. The highest is the sign."""
    dtype = result_type(a, b)
    if dtype is torch.bool:
        return as_tensor(a) & b
    if isinstance(b, int) and 0 <= b < 2**30 and not b & (b + 1):  # the lowest few bits
        return as_tensor(a, dtype) % (b + 1)
    a, b, weights = as_tensor(a, dtype), as_tensor(b, dtype), as_tensor(_powers_of_two(dtype), dtype)
    both = (a[..., None] // weights % 2) * (b[..., None] // weights % 2)
    return (both * weights).reduce("SUM", -1) + ((a < 0) & (b < 0)).to(dtype) * torch.iinfo(dtype).min


@converter(*_overloads("or"))
def bitwise_or(a: Operand, b: Operand) -> Tensor:
    return as_tensor(a) | b if result_type(a, b) is torch.bool else a - bitwise_and(a, b) + b


@converter(*_overloads("xor"))
def bitwise_xor(a: Operand, b: Operand) -> Tensor:
    if result_type(a, b) is torch.bool:
        return as_tensor(a) ^ b
    both = bitwise_and(a, b)
    return (a - both) + (b - both)


@converter("aten.bitwise_not.default")
def bitwise_not(x: Tensor) -> Tensor:
    return ~x


def _shift(x: Operand, count: Operand) -> tuple[Tensor, Tensor, list[int]]:
    """As in PyTorch, a negative count shifts everything out."""
    dtype = result_type(x, count)
    if dtype.is_floating_point:
        raise Unsupported("only integers can be shifted")
    powers, count = _powers_of_two(dtype), as_tensor(count, dtype)
    return as_tensor(x, dtype), ops.where((count < 0) | (count > len(powers)), len(powers) + 1, count), powers


@converter("aten.__lshift__.Tensor", "aten.__lshift__.Scalar", "aten.bitwise_left_shift.Tensor")
@converter("aten.bitwise_left_shift.Tensor_Scalar", "aten.bitwise_left_shift.Scalar_Tensor")
def left_shift(x: Operand, count: Operand) -> Tensor:
    x, count, powers = _shift(x, count)
    return x * as_tensor([*powers, torch.iinfo(x.dtype).min, 0], x.dtype).take(0, count)


@converter("aten.__rshift__.Tensor", "aten.__rshift__.Scalar", "aten.bitwise_right_shift.Tensor")
@converter("aten.bitwise_right_shift.Tensor_Scalar", "aten.bitwise_right_shift.Scalar_Tensor")
def right_shift(x: Operand, count: Operand) -> Tensor:
    x, count, powers = _shift(x, count)
    return ops.where(count < len(powers), x // as_tensor([*powers, 1, 1], x.dtype).take(0, count), -(x < 0).to(x.dtype))
