"""Pooling over one to three axes. Where TensorRT's layer means something else, the windows are gathered."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from workbench.converters.convolution import Ints, per_axis
from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.graph.sizes import Dim, bounds, ceil_divide
from workbench.network import ops
from workbench.network.tensor import Tensor

_SMALL_WINDOW = 9
_WINDOW_LIMIT = 100_000  # the Pooling layer's


@dataclass(frozen=True)
class Sliding:
    """The windows along one axis of `size`."""

    size: Dim
    window: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @classmethod
    def over(cls, x: Tensor, count: int, *settings: Ints, ceil_mode: bool) -> list[Sliding]:
        columns = zip(x.shape[-count:], *(per_axis(each, count) for each in settings), strict=True)
        return [cls(size, window, stride, pad, gap, ceil_mode) for size, window, stride, pad, gap in columns]

    @property
    def count(self) -> Dim:
        """Ceil mode adds a partial window, unless that would start in the padding."""
        room = self.size + 2 * self.padding - self.dilation * (self.window - 1) - 1
        if not self.ceil_mode:
            return room // self.stride + 1
        return ops.minimum(ceil_divide(room, self.stride) + 1, ceil_divide(self.size + self.padding, self.stride))

    @property
    def starts(self) -> Tensor:
        return ops.arange(self.count) * self.stride - self.padding

    def positions(self) -> Tensor:
        """[windows, elements]. A position in the padding repeats the window's nearest real one."""
        if self.padding and bounds(self.size)[0] < self.dilation:
            raise Unsupported("a dilated window could hold only padding")
        at = self.starts[:, None] + ops.arange(self.window) * self.dilation
        return ops.minimum(
            ops.maximum(at, at % self.dilation), (at - self.size) % self.dilation - self.dilation + self.size
        )

    def covered(self, with_padding: bool) -> Tensor:
        """How many elements each window holds."""
        margin = self.padding * with_padding
        return ops.minimum(self.starts + self.window, self.size + margin) - ops.maximum(self.starts, -margin)


def _pool(kind: str, x: Tensor, axes: Sequence[Sliding]) -> Tensor:
    """The layer rounds sizes down, so for ceil mode the padding is written out, with room for the last window."""
    window, stride, padding = zip(*((axis.window, axis.stride, axis.padding) for axis in axes), strict=True)
    if not axes[0].ceil_mode:
        return ops.pool(kind, x, window, stride, padding)
    lead = x.shape[: -len(axes)]
    size = [*lead, *((axis.count - 1) * axis.stride + axis.window for axis in axes)]
    x = x.slice([0] * len(lead) + [-pad for pad in padding], size, mode="fill", fill=-math.inf if kind == "MAX" else 0)
    return ops.pool(kind, x, window, stride, [0] * len(axes))


def _shifted_copies(x: Tensor, axes: Sequence[Sliding]) -> Iterator[Tensor]:
    """For each place in the window, that element of all windows. The padding repeats the edge."""
    lead = x.rank - len(axes)
    size, stride = [*x.shape[:lead], *(axis.count for axis in axes)], [1] * lead + [axis.stride for axis in axes]
    for place in itertools.product(*(range(-axis.padding, axis.window - axis.padding) for axis in axes)):
        yield x.slice([0] * lead + list(place), size, stride, mode="clamp")


def _window_max(x: Tensor, positions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's largest element and its flat position: the first of equals, or the last NaN."""
    count, flat = len(positions), ops.as_tensor(0)
    for axis, at in enumerate(positions):
        spread = [at.shape[i // count] if i % count == axis else 1 for i in range(2 * count)]
        flat = flat * x.shape[axis - count] + at.reshape(spread)
    flat, plane = flat.flatten(count), x.flatten(-count)
    windows = plane.take(-1, flat)
    largest = windows.amax(-1)
    first = ops.where(windows == largest[..., None], flat, plane.shape[-1]).amin(-1)
    return largest, ops.where(largest.isnan(), ops.where(windows.isnan(), flat, 0).amax(-1), first)


def _adaptive_windows(size: Dim, count: Dim) -> tuple[Tensor, Tensor]:
    """Positions, as [windows, elements], and where each window ends. They differ in length, so some overshoot."""
    index = ops.arange(count)[:, None]
    longest = ops.minimum(ceil_divide(size, ops.maximum(count, 1)) + 1, size)
    return index * size // count + ops.arange(longest), ((index + 1) * size + (count - 1)) // count


def _adaptive_mean(x: Tensor, axis: int, count: Dim) -> Tensor:
    at, end = (each[(..., *[None] * (-1 - axis))] for each in _adaptive_windows(x.shape[axis], count))
    windows = x.take(axis, ops.minimum(at, end - 1).reshape(at.shape[:2]))
    return ops.where(at < end, windows, 0).sum(axis) / (at < end).sum(axis)


def _register(count: int) -> None:
    @converter(f"aten.max_pool{count}d.default")
    def max_pool(x: Tensor, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> Tensor:
        """The Pooling layer may pass over a NaN, so a small window is a chain of maxima, which fuses as well."""
        axes = Sliding.over(x, count, window, stride or window, padding, dilation, ceil_mode=ceil_mode)
        if max(dilation) == 1 and math.prod(axis.window for axis in axes) <= _SMALL_WINDOW:
            return functools.reduce(ops.maximum, _shifted_copies(x, axes))
        if max(dilation) == 1 and x.is_float:
            return ops.where(_pool("MAX", x.isnan().to(x.dtype), axes) > 0, math.nan, _pool("MAX", x, axes))
        return _window_max(x, [axis.positions() for axis in axes])[0]

    @converter(f"aten.max_pool{count}d_with_indices.default")
    def max_pool_with_indices(
        x: Tensor, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
    ) -> tuple[Tensor, Tensor]:
        axes = Sliding.over(x, count, window, stride or window, padding, dilation, ceil_mode=ceil_mode)
        return _window_max(x, [axis.positions() for axis in axes])

    @converter(f"aten.avg_pool{count}d.default")
    def avg_pool(
        x: Tensor, window: Ints, stride: Ints, padding: Ints, ceil_mode: bool, padded: bool, divisor: int | None = None
    ) -> Tensor:
        """A partial window is averaged as a whole one, and then scaled up by the share that counts."""
        axes = Sliding.over(x, count, window, stride or window, padding, [1], ceil_mode=ceil_mode)
        if not x.is_float:
            raise Unsupported("TensorRT averages only floats")
        if not ceil_mode and not divisor and (padded or not any(padding)):
            return _pool("AVERAGE", x, axes)
        held = divisor or math.prod(axis.covered(padded).along(i, count) for i, axis in enumerate(axes))
        return _pool("AVERAGE", x, axes) * (math.prod(axis.window for axis in axes) / held)

    @converter(f"aten.adaptive_max_pool{count}d.default")
    def adaptive_max_pool(x: Tensor, size: Sequence[Dim]) -> tuple[Tensor, Tensor]:
        windows = map(_adaptive_windows, x.shape[-count:], size)
        return _window_max(x, [ops.minimum(at, end - 1) for at, end in windows])


for _count in (1, 2, 3):
    _register(_count)


@converter("aten.adaptive_avg_pool1d.default", "aten.adaptive_avg_pool2d.default", "aten.adaptive_avg_pool3d.default")
@converter("aten._adaptive_avg_pool2d.default", "aten._adaptive_avg_pool3d.default")
def adaptive_avg_pool(x: Tensor, size: Sequence[Dim]) -> Tensor:
    """Windows of one length are a plain pooling. Uneven ones are averaged one axis at a time."""
    pairs = list(zip(x.shape[-len(size) :], size, strict=True))
    if all(new == 1 for new in size):
        return x.mean(range(-len(size), 0), keepdim=True)
    if all(isinstance(old, int) and isinstance(new, int) and new and old % new == 0 for old, new in pairs):
        window = [int(old // new) for old, new in pairs]
        if math.prod(window) < _WINDOW_LIMIT:
            return x if max(window) == 1 else ops.pool("AVERAGE", x, window, window, [0] * len(size))
    for axis, (old, new) in enumerate(pairs, -len(size)):
        x = x if old == new else _adaptive_mean(x.to(torch.float32), axis, new)
    return x
