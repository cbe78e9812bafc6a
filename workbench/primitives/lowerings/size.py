"""Arithmetic on sizes. Integers stay a formula, and a float that hangs on a dynamic size is a scalar tensor."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from workbench.converters.real_sizes import Real
from workbench.converters.size import size_sum
from workbench.errors import Unsupported
from workbench.frontends.items import ITEM_BETWEEN
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.primitives import ops
from workbench.primitives.compound import opaque, size_from_data
from workbench.primitives.lowerings.table import as_value, lowers
from workbench.primitives.ops import stop_gradient
from workbench.primitives.value import Value, compare, current_builder, is_float, reshape


@lowers("aten.sym_size.int")
def sym_size(x: Value, dim: int) -> Dim:
    return x.shape[dim]


@lowers("aten.sym_numel")
def sym_numel(x: Value) -> Dim:
    return sizes.product(x.shape)


@lowers("aten.item.default", "aten._local_scalar_dense.default")
def item(x: Value) -> Value:
    """A Python number carries no derivative."""
    return stop_gradient(reshape(x, ()))


@lowers(ITEM_BETWEEN)
def item_as_size(x: Value, low: int, high: Dim) -> Dim:
    size = size_from_data(low, sizes.bounds(high)[1])
    opaque(ITEM_BETWEEN, (x, low, high), {}, (torch.int64, ()), defines=size)
    return size


def in_floats(function: Callable[..., Any], *operands: Any) -> Value:
    """Its formula is remembered, in case it is rounded to a size again."""
    builder = current_builder()
    value: Value = function(*(as_value(each, builder.float_dtype) for each in operands))
    reals: list[Any] = [builder.memo.get((Real, each)) if isinstance(each, Value) else each for each in operands]
    if is_float(value) and all(each is not None for each in reals):
        builder.memo[Real, value] = Real.apply(_ON_REALS.get(function, function), *reals)
    return value


@lowers(torch.sym_float)
def sym_float(size: Any) -> Any:
    return float(size) if isinstance(size, int | float) else in_floats(operator.mul, size, 1)


def rounded(value: Any, rounding: Callable[..., Any]) -> Any:
    if not isinstance(value, Value):
        return rounding(value) if isinstance(value, float) else value
    if (formula := current_builder().memo.get((Real, value))) is None:
        raise Unsupported("it makes a size from a tensor's float; cast the tensor to an integer before .item()")
    return formula.rounded(rounding)


def _on_sizes(target: Any, on_integers: Callable[..., Any] | None, on_floats: Callable[..., Any] | None = None) -> None:
    @lowers(target)
    def size_arithmetic(*operands: Any) -> Any:
        if all(isinstance(each, int | float) for each in operands):
            return target(*operands)
        if on_integers is None or any(isinstance(each, float | Value) for each in operands):
            return in_floats(on_floats or target, *operands)
        return on_integers(*operands)


_ON_REALS: dict[Any, Any] = {ops.minimum: "min", ops.maximum: "max"}
for _function in (math.floor, math.ceil, math.trunc, round):
    lowers(_function)(functools.partial(rounded, rounding=_function))
lowers(torch.sym_int)(functools.partial(rounded, rounding=math.trunc))
for _name in ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "pow", "lt", "le", "gt", "ge"):
    _on_sizes(getattr(operator, _name), getattr(operator, _name))
_on_sizes(operator.truediv, None)
_on_sizes(torch._sym_sqrt, None, lambda a: a**0.5)  # type: ignore[attr-defined]
_on_sizes(operator.eq, sizes.equal, lambda a, b: compare(a, b, "eq"))
_on_sizes(operator.ne, sizes.unequal, lambda a, b: compare(a, b, "ne"))
_on_sizes(operator.and_, sizes.minimum, ops.minimum)
_on_sizes(operator.or_, sizes.maximum, ops.maximum)
_on_sizes(torch.sym_not, lambda a: 1 - a)
_on_sizes(torch.sym_min, sizes.minimum, ops.minimum)
_on_sizes(torch.sym_max, sizes.maximum, ops.maximum)
_on_sizes(torch.sym_ite, sizes.choose, lambda holds, a, b: ops.select(holds > 0, a, b))
lowers(torch.sym_sum)(size_sum)
