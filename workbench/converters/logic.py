"""Comparisons, boolean logic and choosing between values."""

import operator
from collections.abc import Callable

import torch

from workbench.converters.registry import converter
from workbench.network import ops
from workbench.network.tensor import Operand, Tensor, as_tensor

Binary = Callable[[Tensor, Operand], Tensor]


def _comparison(name: str, holds: Binary) -> None:
    @converter(f"aten.{name}.Tensor", f"aten.{name}.Scalar")
    def compare(a: Tensor, b: Operand) -> Tensor:
        return holds(a, b)


def _connective(name: str, join: Binary) -> None:
    @converter(f"aten.logical_{name}.default")
    def logical(a: Tensor, b: Tensor) -> Tensor:
        return join(a.to(torch.bool), b.to(torch.bool))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))
for _name in ("and", "or", "xor"):
    _connective(_name, getattr(operator, f"__{_name}__"))


@converter("aten.logical_not.default")
def logical_not(x: Tensor) -> Tensor:
    return ~x.to(torch.bool)


@converter("aten.where.self", "aten.where.ScalarSelf", "aten.where.ScalarOther", "aten.where.Scalar")
def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return ops.where(condition, a, b)


@converter("aten.masked_fill.Scalar", "aten.masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(mask, as_tensor(value, x.dtype), x)
