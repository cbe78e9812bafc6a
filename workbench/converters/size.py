"""Arithmetic on sizes. It emits nothing: a formula becomes layers in the step that needs its value."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.network.tensor import Tensor, as_tensor


def scaled(size: Dim, factor: float) -> Dim:
    """`int(size * factor)`."""
    if isinstance(size, int):
        return int(size * factor)
    top, bottom = factor.as_integer_ratio()
    if bottom > 2**20:
        raise Unsupported(f"{size} * {factor} has no exact formula in integers")
    return size * top // bottom


@converter("aten.sym_size.int")
def sym_size(x: Tensor, dim: int) -> Dim:
    return x.shape[dim]


@converter("aten.sym_numel")
def sym_numel(x: Tensor) -> Dim:
    return x.numel


@converter(torch.sym_float)
def sym_float(size: Dim) -> Tensor:
    return as_tensor(size, torch.float32)


@converter(operator.truediv)
def true_divide(a: Any, b: Any) -> Tensor:
    return as_tensor(a, torch.float32) / b  # type: ignore[no-any-return]


def _on_sizes(target: Any, function: Callable[..., Any]) -> None:
    @converter(target)
    def size_arithmetic(*operands: Any) -> Any:
        """Integers stay a formula. With a float among them, the result is a scalar tensor."""
        if any(isinstance(each, float | Tensor) for each in operands):
            return function(*(as_tensor(each, torch.float32) for each in operands))
        return function(*operands)


for _name in ("add", "sub", "mul", "floordiv", "mod", "neg", "pow", "lt", "le", "gt", "ge"):
    _on_sizes(getattr(operator, _name), getattr(operator, _name))
_on_sizes(operator.eq, sizes.equal)
_on_sizes(operator.ne, lambda a, b: 1 - sizes.equal(a, b))
_on_sizes(operator.and_, sizes.minimum)
_on_sizes(operator.or_, sizes.maximum)
_on_sizes(torch.sym_not, lambda a: 1 - a)
_on_sizes(torch.sym_min, sizes.minimum)
_on_sizes(torch.sym_max, sizes.maximum)
