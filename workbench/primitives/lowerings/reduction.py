"""Reductions, and ops that choose elements by their order."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.network.shapes import Axes
from workbench.primitives import ops
from workbench.primitives.compound import axes_of, axis_of, flatten, opaque, pointwise, squeeze, widen
from workbench.primitives.lowerings.table import lowers, promoted
from workbench.primitives.ops import cast, reduce, select, shape_with
from workbench.primitives.value import Value, compare, fill_const, is_float, reshape

aten = torch.ops.aten


def _summable(x: Value, dtype: torch.dtype | None) -> Value:
    x = cast(x, dtype or x.dtype)
    return x if is_float(x) else cast(x, torch.int64)


@lowers("aten.sum.default", "aten.sum.dim_IntList")
def total(x: Value, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    return reduce(_summable(x, dtype), axes_of(x, dims), keepdim)


@lowers("aten.mean.default", "aten.mean.dim")
def mean(x: Value, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None) -> Value:
    return reduce(_summable(x, dtype), axes_of(x, dims), keepdim, "mean")


@lowers("aten.amax.default", "aten.max.default")
def amax(x: Value, dims: Axes = None, keepdim: bool = False) -> Value:
    return reduce(x, axes_of(x, dims), keepdim, "max")


@lowers("aten.amin.default", "aten.min.default")
def amin(x: Value, dims: Axes = None, keepdim: bool = False) -> Value:
    return reduce(x, axes_of(x, dims), keepdim, "min")


@lowers("aten.any.default", "aten.any.dim", "aten.any.dims")
def any_true(x: Value, dims: Axes = None, keepdim: bool = False) -> Value:
    return total(cast(x, torch.bool), dims, keepdim) > 0 if dims != [] else cast(x, torch.bool)


@lowers("aten.all.default", "aten.all.dim", "aten.all.dims")
def all_true(x: Value, dims: Axes = None, keepdim: bool = False) -> Value:
    return compare(any_true(compare(x, False, "eq"), dims, keepdim), False, "eq")


@lowers("aten.cumsum.default")
def cumsum(x: Value, dim: int, *, dtype: torch.dtype | None) -> Value:
    return ops.cumsum(_summable(x, dtype), dim) if x.ndim else x


@lowers("aten.prod.default", "aten.prod.dim_int")
def product(x: Value, dims: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    """Halves are multiplied until one element is left, so that a zero among them needs no special case."""
    x, axes = _summable(x, dtype), axes_of(x, dims)
    for axis in axes:
        while (size := int(x.shape[axis])) != 1:
            ones = fill_const(shape_with(x.shape, axis, size % 2 if size else 2), 1, x.dtype)
            left, right = ops.split(ops.concat([x, ones], axis) if size % 2 or not size else x, 2, axis)
            x = left * right
    return reshape(x, [size for axis, size in enumerate(x.shape) if keepdim or axis not in axes])


@lowers("aten.var.correction")
def variance(x: Value, dims: Axes, correction: float | None = None, keepdim: bool = False) -> Value:
    x, axes = widen(x), axes_of(x, dims)
    centred = x - reduce(x, axes, True, "mean")
    count = fill_const((), sizes.product(x.shape[axis] for axis in axes), x.dtype)
    return reduce(centred * centred, axes, keepdim) / ops.relu(count - (1 if correction is None else correction))


def _root(x: Value, power: float = 0.5) -> Value:
    """A power as in PyTorch's norms, with a derivative of 0 at 0."""
    is_zero = compare(x, 0, "eq")
    safe = select(is_zero, 1, x)
    return select(is_zero, 0, ops.sqrt(safe) if power == 0.5 else safe**power)


@lowers("aten.hypot.default")
def hypot(a: Value, b: Value) -> Value:
    """Scaled by most of the larger side, so that neither the squares nor a gradient times the scale overflow."""
    a, b = (widen(pointwise(aten.abs.default, x)) for x in promoted(a, b))
    larger = ops.stop_gradient(ops.maximum(a, b))
    scale = select(select(larger > 0, larger < math.inf, False), larger, 1) ** 0.75
    return scale * _root((a / scale) ** 2 + (b / scale) ** 2)


@lowers("aten.std.correction")
def deviation(x: Value, dims: Axes, correction: float | None, keepdim: bool) -> Value:
    return _root(variance(x, dims, correction, keepdim))


@lowers("aten.var_mean.correction")
def variance_and_mean(x: Value, dims: Axes, correction: float | None, keepdim: bool) -> list[Value]:
    return [variance(x, dims, correction, keepdim), mean(x, dims, keepdim, dtype=None)]


@lowers("aten.std_mean.correction")
def deviation_and_mean(x: Value, dims: Axes, correction: float | None, keepdim: bool) -> list[Value]:
    return [deviation(x, dims, correction, keepdim), mean(x, dims, keepdim, dtype=None)]


@lowers("aten.linalg_vector_norm.default")
def vector_norm(x: Value, order: float, dims: Axes, keepdim: bool, *, dtype: torch.dtype | None = None) -> Value:
    x, axes = widen(cast(x, dtype or x.dtype)), axes_of(x, dims)
    if order == 2:
        return _root(reduce(x * x, axes, keepdim))
    size = pointwise(aten.abs.default, x)
    if math.isinf(order):
        return reduce(size, axes, keepdim, "max" if order > 0 else "min")
    if order == 0:
        return reduce(cast(compare(x, 0, "ne"), x.dtype), axes, keepdim)
    norm = _root(reduce(_root(size, order), axes, keepdim), 1 / order)
    return norm if order > 0 else select(reduce(size, axes, keepdim, "min") > 0, norm, 0)


@lowers("aten._cdist_forward.default", "aten.cdist.default")
def distances(a: Value, b: Value, order: float, compute_mode: int | None) -> Value:
    differences = reshape(a, (*a.shape[:-1], 1, a.shape[-1])) - reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return vector_norm(differences, order, -1, False)


def _shifted(x: Value, axes: Sequence[int]) -> Value:
    """The shift keeps `exp` from overflowing. It cancels, so it needs no derivative."""
    return x if 0 in x.shape else x - reduce(ops.stop_gradient(x), axes, True, "max")


@lowers("aten.softmax.int", "aten._softmax.default")
def softmax(x: Value, dim: int, dtype: torch.dtype | bool | None = None) -> Value:
    x, axes = widen(cast(x, dtype) if isinstance(dtype, torch.dtype) else x), axes_of(x, dim)
    weights = ops.exp(_shifted(x, axes))
    return weights / reduce(weights, axes, keepdim=True)


@lowers("aten._safe_softmax.default")
def safe_softmax(x: Value, dim: int, dtype: torch.dtype | None) -> Value:
    """A row of nothing but -inf gives zeros."""
    visible = compare(x, -math.inf, "ne")
    return select(visible, softmax(select(visible, x, -math.inf), dim, dtype), 0)


@lowers("aten.log_softmax.int", "aten._log_softmax.default")
def log_softmax(x: Value, dim: int, dtype: torch.dtype | bool | None) -> Value:
    x, axes = widen(cast(x, dtype) if isinstance(dtype, torch.dtype) else x), axes_of(x, dim)
    x = _shifted(x, axes)
    return x - ops.log(reduce(ops.exp(x), axes, keepdim=True))


def position_of(target: Any, x: Value, dim: int) -> Value:
    axis = axis_of(x, dim)
    return opaque(target, (x, axis, True), {}, (torch.int64, shape_with(x.shape, axis, 1)), axes=[axis])[0]


def _extreme(name: str) -> None:
    target = getattr(aten, f"arg{name}").default

    @lowers(target)
    def position(x: Value, dim: int | None, keepdim: bool) -> Value:
        if dim is None or not x.ndim:
            return reshape(position_of(target, flatten(x), 0), [1] * x.ndim * keepdim)
        return position_of(target, x, dim) if keepdim else squeeze(position_of(target, x, dim), dim)

    @lowers(f"aten.{name}.dim")
    def extreme(x: Value, dim: int, keepdim: bool) -> list[Value]:
        """The value is read at its index, so only that element gets a derivative."""
        index = position(x, dim, keepdim=True)
        results = [ops.gather(x, index, dim) if x.ndim else x, index]
        return results if keepdim else [squeeze(each, dim) for each in results]


_extreme("max")
_extreme("min")


def _ordered(target: Any, x: Value, dim: int, count: Dim, /, *args: Any, **kwargs: Any) -> list[Value]:
    if not x.ndim:
        return [x, fill_const((), 0, torch.int64)]
    shape = shape_with(x.shape, axis_of(x, dim), count)
    types: Any = [(x.dtype, shape), (torch.int64, shape)]
    index = opaque(target, (ops.stop_gradient(x), *args), kwargs, types, axes=[axis_of(x, dim)])[1]
    return [ops.gather(x, index, dim), index]


@lowers("aten.topk.default")
def topk(x: Value, k: Dim, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    return _ordered(aten.topk.default, x, dim, k, k, dim, largest, is_sorted)


@lowers("aten.kthvalue.default")
def kth_value(x: Value, k: Dim, dim: int, keepdim: bool) -> list[Value]:
    return _chosen(aten.kthvalue.default, x, dim, keepdim, k)


@lowers("aten.median.dim")
def median(x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _chosen(aten.median.dim, x, dim, keepdim)


def _chosen(target: Any, x: Value, dim: int, keepdim: bool, *args: Any) -> list[Value]:
    results = _ordered(target, x, dim, 1, *args, dim, True)
    return results if keepdim else [squeeze(each, dim) for each in results]


@lowers("aten.cummax.default")
def running_max(x: Value, dim: int) -> list[Value]:
    return _ordered(aten.cummax.default, x, dim, x.shape[dim] if x.ndim else 1, dim)


@lowers("aten.cummin.default")
def running_min(x: Value, dim: int) -> list[Value]:
    return _ordered(aten.cummin.default, x, dim, x.shape[dim] if x.ndim else 1, dim)


@lowers("aten.sort.default", "aten.sort.stable")
def sort(x: Value, *, dim: int, descending: bool, stable: bool | None = None) -> list[Value]:
    count = x.shape[dim] if x.ndim else 1
    return _ordered(aten.sort.stable, x, dim, count, stable=True, dim=dim, descending=descending)
