"""Reading and writing windows of a tensor."""

from typing import Any

import torch
from torch import Tensor

from workbench.frontends.items import ITEM_BETWEEN
from workbench.frontends.paddle.rules.table import Floats, Ints, certainly, rule

aten = torch.ops.aten
_TO_THE_END = 2**31 - 1


def _forwards(size: int, start: int, end: int, step: int) -> tuple[int, int, int]:
    """A Python slice's bounds inside the axis. For a negative step they count along the flipped axis."""

    def inside(bound: int) -> Any:
        if certainly(bound >= _TO_THE_END) or certainly(bound <= -_TO_THE_END):
            return size if (bound > 0) == (step > 0) else 0
        bound = bound + size if bound < 0 else bound
        return torch.sym_min(torch.sym_max(bound if step > 0 else size - 1 - bound, 0), size)

    return inside(start), torch.sym_max(inside(start), inside(end)), abs(step)


@rule("strided_slice")
def strided_slice(x: Tensor, starts: Ints, ends: Ints, steps: Ints, *, axes: Ints) -> Tensor:
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = aten.slice(x if step > 0 else x.flip(axis), axis, *_forwards(x.shape[axis], start, end, step))
    return x


@rule("slice")
def slice_(x: Tensor, starts: Ints | Tensor, ends: Ints | Tensor, *, axes: Ints, decrease_axis: Ints) -> Tensor:
    """`decrease_axis` lists the axes that were indexed with one number."""
    for position, axis in sorted(enumerate(axes), key=lambda pair: -(pair[1] % x.ndim)):
        start: Any = starts[position]
        end: Any = ends[position]
        if isinstance(start, Tensor) or (isinstance(end, Tensor) and axis not in decrease_axis):
            x = _slice_by_data(x, axis, start, None if axis in decrease_axis else end)
        elif axis in decrease_axis:
            x = x.select(axis, start)
        else:
            x = strided_slice(x, [start], [end], [1], axes=[axis])
    return x


def _slice_by_data(x: Tensor, axis: int, start: Any, end: Any) -> Tensor:
    size = x.shape[axis]

    def inside(bound: Any) -> Tensor:
        given = bound if isinstance(bound, Tensor) else torch.full([], bound, device=x.device)
        return torch.where(given < 0, given + size, given).clamp(0, size)

    if end is None:
        return x.index_select(axis, inside(start).reshape(1)).squeeze(axis)
    length = read_count((inside(end) - inside(start)).clamp_min(0), 0, size)
    return x.index_select(axis, inside(start) + torch.arange(length, device=x.device))


def read_count(count: Tensor, low: int, high: int) -> Any:
    """A size that the data decides. TensorRT needs to know how far it can go."""
    size = ITEM_BETWEEN(count.reshape(()).long(), low, high)
    torch._check(size >= low)
    torch._check(size <= high)
    return size


@rule("set_value_with_tensor")
def set_value_with_tensor(
    x: Tensor, value: Tensor, starts: Ints, ends: Ints, steps: Ints, *, axes: Ints, decrease_axes: Ints, none_axes: Ints
) -> Tensor:
    """`x[...] = value`, where the index may drop axes, and add some with None."""
    window = strided_slice(x, starts, ends, steps, axes=axes).shape
    indexed: list[int] = []
    for axis in range(x.ndim + 1):
        indexed += [1] * list(none_axes).count(axis) + [*window[axis : axis + 1]] * (axis not in decrease_axes)
    value = value.to(x.dtype).expand([1] * (value.ndim - len(indexed)) + indexed).reshape(window)
    return _write(x, value, list(zip(axes, starts, ends, steps, strict=True)))


def _write(x: Tensor, value: Tensor, windows: list[tuple[int, int, int, int]]) -> Tensor:
    if not windows:
        return value
    (axis, start, end, step), *rest = windows
    x = x if step > 0 else x.flip(axis)
    bounds = _forwards(x.shape[axis], start, end, step)
    x = aten.slice_scatter(x, _write(aten.slice(x, axis, *bounds), value, rest), axis, *bounds)
    return x if step > 0 else torch.flip(x, [axis])


@rule("set_value")
def set_value(
    x: Tensor,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
    shape: Ints,
    values: Floats,
) -> Tensor:
    value = torch.tensor(values, dtype=torch.float64, device=x.device).reshape(shape)
    return set_value_with_tensor(
        x, value, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )
