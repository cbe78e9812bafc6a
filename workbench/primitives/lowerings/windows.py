"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.converters.convolution import per_axis
from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.primitives import ops
from workbench.primitives.compound import along, narrow, opaque, pad, squeeze, unsqueeze
from workbench.primitives.lowerings.reduction import position_of
from workbench.primitives.lowerings.table import lowers
from workbench.primitives.ops import reduce, shape_with
from workbench.primitives.value import Value, fill_const, reshape

Ints = Sequence[int]


def _batched(function: Callable[[Value], Value], x: Value, spatial: int) -> Value:
    return function(x) if x.ndim == spatial + 2 else squeeze(function(unsqueeze(x, 0)), 0)


def _biased(y: Value, bias: Value | None, weight: Value) -> Value:
    return y if bias is None else y + along(bias, 1 - weight.ndim, y.ndim)


@lowers("aten.conv1d.default", "aten.conv2d.default", "aten.conv3d.default")
@lowers("aten.conv1d.padding", "aten.conv2d.padding", "aten.conv3d.padding")
def conv(
    x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints | str, dilation: Ints, groups: int
) -> Value:
    """With "same" padding, an odd amount puts its extra element at the end."""
    spatial = weight.ndim - 2
    if isinstance(padding, str):
        spans = zip(per_axis(dilation, spatial), weight.shape[2:], strict=True)
        total = [gap * (int(size) - 1) * (padding == "same") for gap, size in spans]
        x, padding = pad(x, [0] * spatial, [amount % 2 for amount in total]), [amount // 2 for amount in total]
    y = _batched(lambda x: ops.convolution(x, weight, stride, padding, dilation, groups), x, spatial)
    return _biased(y, bias, weight)


@lowers("aten.conv_transpose1d.default", "aten.conv_transpose2d.input", "aten.conv_transpose3d.input")
def conv_transpose(
    x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, extra: Ints, groups: int, dilation: Ints
) -> Value:
    settings = stride, padding, dilation, groups, extra
    y = _batched(lambda x: ops.convolution_transpose(x, weight, *settings), x, weight.ndim - 2)
    return _biased(y, bias, weight)


@lowers("aten.convolution.default")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


def _overhang(x: Value, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> list[Dim]:
    """How far past the padding the last window reaches when sizes round up. It must start before the padding does."""
    amounts = []
    for size, taps, step, margin, gap in zip(x.shape[-len(window) :], window, stride, padding, dilation, strict=True):
        room = size + 2 * margin - gap * (taps - 1) - 1
        last = sizes.minimum(sizes.ceil_divide(room, step), (size + margin - 1) // step)
        amounts.append(sizes.maximum(last * step - room, 0))
    return amounts


def _pools(count: int) -> None:
    @lowers(f"aten.max_pool{count}d.default")
    def max_pool(x: Value, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> Value:
        settings = [per_axis(each, count) for each in (window, stride or window, padding, dilation)]
        if ceil_mode:
            x = pad(x, [0] * count, _overhang(x, *settings), -math.inf)
        return _batched(lambda x: ops.max_pool(x, *settings), x, count)

    @lowers(f"aten.avg_pool{count}d.default")
    def avg_pool(
        x: Value,
        window: Ints,
        stride: Ints,
        padding: Ints,
        ceil_mode: bool,
        count_padding: bool,
        divisor: int | None = None,
    ) -> Value:
        """Each channel is convolved with ones. So is an image of ones, to count what each window holds."""
        window, stride, padding = (per_axis(each, count) for each in (window, stride or window, padding))
        extra = _overhang(x, window, stride, padding, [1] * count) if ceil_mode else [0] * count

        def sums(x: Value, margin: int | Ints = padding) -> Value:
            ones = fill_const((x.shape[1], 1, *window), 1, x.dtype)
            return ops.convolution(pad(x, [0] * count, extra), ones, stride, margin, groups=int(x.shape[1]))

        def average(x: Value) -> Value:
            if divisor or (not any(each != 0 for each in extra) and (count_padding or not any(padding))):
                return sums(x) / (divisor or math.prod(window))
            ones = fill_const((1, 1, *x.shape[2:]), 1, x.dtype)
            return sums(x) / (sums(pad(ones, padding, padding, 1), 0) if count_padding else sums(ones))

        return _batched(average, x, count)

    @lowers(f"aten.max_pool{count}d_with_indices.default")
    def max_pool_with_indices(x: Value, *settings: Any) -> list[Value]:
        y = max_pool(x, *settings)
        return [y, _indices(f"max_pool{count}d_with_indices", y, x, *settings)]

    @lowers(f"aten.adaptive_avg_pool{count}d.default", *[f"aten._adaptive_avg_pool{count}d.default"] * (count > 1))
    def adaptive_avg_pool(x: Value, size: Sequence[Dim]) -> Value:
        """A box's mean is taken one axis at a time."""
        if all(each == 1 for each in size):
            return reduce(x, range(-count, 0), True, "mean")
        for axis, cells in enumerate(size, x.ndim - count):
            x = _adaptive(x, axis, cells, lambda part, axis: reduce(part, axis, op="mean"))
        return x

    @lowers(f"aten.adaptive_max_pool{count}d.default")
    def adaptive_max_pool(x: Value, size: Sequence[Dim]) -> list[Value]:
        """From the last axis to the first, so that the first of tied elements wins."""
        y = x
        for axis, cells in reversed(list(enumerate(size, x.ndim - count))):
            y = _adaptive(y, axis, cells, _first_maximum)
        return [y, _indices(f"adaptive_max_pool{count}d", y, x, size)]


def _first_maximum(x: Value, axis: int) -> Value:
    return squeeze(ops.gather(x, position_of(torch.ops.aten.argmax.default, x, axis), axis), axis)


def _indices(name: str, y: Value, x: Value, *settings: Any) -> Value:
    types: Any = [(y.dtype, y.shape), (torch.int64, y.shape)]
    return opaque(getattr(torch.ops.aten, name).default, (x, *settings), {}, types)[1]


def _adaptive(x: Value, axis: int, cells: Dim, pool: Callable[[Value, int], Value]) -> Value:
    """Cells of one length are an axis to reduce. Others overlap, and are cut out one by one."""
    length = x.shape[axis]
    if length % cells == 0:
        return pool(reshape(x, shape_with(x.shape, axis, cells, length // cells)), axis + 1)
    edges = [(i * length // cells, sizes.ceil_divide((i + 1) * length, cells)) for i in range(cells)]
    return ops.concat([unsqueeze(pool(narrow(x, axis, a, b - a), axis), axis) for a, b in edges], axis)


for _count in (1, 2, 3):
    _pools(_count)
