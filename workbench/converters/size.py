"""Arithmetic on sizes. On integers it emits nothing: a formula becomes layers in the step that needs its value."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.converters.real_sizes import Real
from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Tensor, as_tensor


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class _FloatSize(Tensor):
    """A float made from sizes: a scalar for the ops that compute with it, and a formula for those that round it."""

    formula: Real | None = None


def scaled(size: Dim, factor: float) -> Dim:
    """`int(size * factor)`."""
    return Real.apply(operator.mul, size, factor).rounded(math.floor)


@converter("aten.sym_size.int")
def sym_size(x: Tensor, dim: int) -> Dim:
    return x.shape[dim]


@converter("aten.sym_numel")
def sym_numel(x: Tensor) -> Dim:
    return x.numel


def in_floats(function: Callable[..., Any], *operands: Any) -> Tensor:
    value: Tensor = function(*(as_tensor(each, torch.float32) for each in operands))
    reals: list[Any] = [getattr(each, "formula", None) if isinstance(each, Tensor) else each for each in operands]
    if not value.is_float or any(each is None for each in reals):
        return value
    return _FloatSize(value.name, value.dtype, value.shape, value.constant, formula=Real.apply(function, *reals))


@converter(torch.sym_float)
def sym_float(size: Any) -> Tensor:
    return in_floats(operator.mul, size, 1)


@converter(operator.truediv)
def true_divide(a: Any, b: Any) -> Tensor:
    return in_floats(operator.truediv, a, b)


@converter(torch.sym_sqrt)
def square_root(size: Any) -> Tensor:
    return in_floats(operator.pow, size, 0.5)


@converter(torch.sym_ite)
def choose(condition: Any, a: Any, b: Any) -> Any:
    if any(isinstance(each, float | Tensor) for each in (condition, a, b)):
        return ops.where(as_tensor(condition), a, b)
    return sizes.choose(condition, a, b)


def rounded(value: Any, rounding: Callable[..., Any]) -> Dim:
    if not isinstance(value, Tensor):
        return value  # type: ignore[no-any-return]
    if not isinstance(value, _FloatSize) or value.formula is None:
        raise Unsupported("it makes a size from a tensor's float; cast the tensor to an integer before .item()")
    return value.formula.rounded(rounding)


def _on_sizes(target: Any, on_integers: Callable[..., Any], on_floats: Callable[..., Any] | None = None) -> None:
    @converter(target)
    def size_arithmetic(*operands: Any) -> Any:
        """Integers stay a formula. With a float among them, the result is a scalar tensor."""
        if any(isinstance(each, float | Tensor) for each in operands):
            return in_floats(on_floats or target, *operands)
        return on_integers(*operands)


def _power(base: Dim, exponent: Dim) -> Dim:
    if not isinstance(exponent, int) or exponent < 0:
        raise Unsupported("a size's formula takes only a fixed exponent of 0 or more; with a float base, any will do")
    return base**exponent


@converter(round)
def round_size(value: Any, digits: int | None = None) -> Dim:
    if digits is not None:
        raise Unsupported("a size cannot be rounded to decimal digits")
    return rounded(value, round)


for _function in (math.floor, math.ceil, math.trunc):
    converter(_function)(functools.partial(rounded, rounding=_function))
converter(torch.sym_int)(functools.partial(rounded, rounding=math.trunc))
for _name in ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "lt", "le", "gt", "ge"):
    _on_sizes(getattr(operator, _name), getattr(operator, _name))
_on_sizes(operator.pow, _power)
_on_sizes(operator.eq, sizes.equal)
_on_sizes(operator.ne, sizes.unequal)
_on_sizes(operator.and_, sizes.minimum, lambda a, b: (a != 0) & (b != 0))
_on_sizes(operator.or_, sizes.maximum, lambda a, b: (a != 0) | (b != 0))
_on_sizes(torch.sym_not, lambda a: 1 - a, lambda a: a == 0)
_on_sizes(torch.sym_min, sizes.minimum, ops.minimum)
_on_sizes(torch.sym_max, sizes.maximum, ops.maximum)


@converter(torch.sym_sum)
def size_sum(*terms: Any) -> Any:
    return sum(terms[0] if isinstance(terms[0], list | tuple) else terms)
