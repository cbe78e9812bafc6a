"""Resizing and sampling, at PyTorch's own coordinates. The Resize layer serves at fixed sizes where it has the same."""

import functools
from collections.abc import Callable, Sequence

import torch

from workbench.converters.registry import converter
from workbench.converters.shape import repeat_interleave
from workbench.converters.size import scaled
from workbench.errors import Unsupported
from workbench.graph.sizes import Dim, bounds, ceil_divide, equal, product
from workbench.network import ops
from workbench.network.block import is_static
from workbench.network.shapes import index_dtype
from workbench.network.tensor import Tensor, as_tensor, emit

Scales = Sequence[float | None]


def _step(old: Dim, new: Dim, scale: float | None, align_corners: bool = False) -> Tensor:
    """The distance between two samples. A given scale factor counts, even where the new size was rounded."""
    if align_corners:
        return as_tensor((old - 1) * ops.minimum(new - 1, 1)) / ops.maximum(new - 1, 1)
    return as_tensor(1 / scale) if scale else as_tensor(old) / new


def _coordinates(old: Dim, new: Dim, scale: float | None, align_corners: bool) -> Tensor:
    index, step = ops.arange(new, torch.float32), _step(old, new, scale, align_corners)
    return step * index if align_corners else step * (index + 0.5) - 0.5


def _blend(x: Tensor, axis: int, at: Tensor, weights: Tensor) -> Tensor:
    """Each new element is a weighted sum of old ones. `at` and `weights` are [new, taps]."""
    taps = x.take(axis, ops.clamp(at.to(torch.int32), 0, x.shape[axis] - 1))
    return (taps * weights[(..., *[None] * (x.rank - 1 - axis))]).sum(axis + 1)


def _triangle(distance: Tensor) -> Tensor:
    return ops.maximum(1 - abs(distance), 0)


def _cubic(distance: Tensor, a: float) -> Tensor:
    d = abs(distance)
    return ops.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, ops.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def keeps_size(old_size: Sequence[Dim], size: Sequence[Dim], scales: Scales) -> Dim:
    """Whether scale factors just above 1 were rounded away. PyTorch then copies an image."""
    axes = list(zip(old_size, size, scales, strict=True))
    is_possible = all(scale and 0 <= (scale - 1) * bounds(old)[0] < 1 for old, _, scale in axes)
    return product(equal(old, new) for old, new, _ in axes) if is_possible else 0


def nearest(x: Tensor, size: Sequence[Dim], scales: Scales, offset: float) -> Tensor:
    """Doubling repeats each element. Other ratios hang on how float32 rounds, so they are computed as PyTorch does."""
    is_copy = keeps_size(x.shape[2:], size, scales) if x.rank == 4 and not offset else 0
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], size, scales, strict=True), 2):
        if factor := next((k for k in (1, 2, 4, 8) if new == old * k and scale in (None, k)), None):
            x = repeat_interleave(x, factor, axis, None)
        else:
            at = ((ops.arange(new, torch.float32) + offset) * _step(old, new, scale)).to(torch.int32)
            at = at if is_copy == 0 else ops.where(as_tensor(is_copy), ops.arange(new, torch.int32), at)
            x = x.take(axis, ops.minimum(at, old - 1))
    return x


def linear(x: Tensor, size: Sequence[Dim], scales: Scales, align_corners: bool) -> Tensor:
    axes = list(zip(x.shape[2:], size, scales, strict=True))
    by_ratio = all(not scale or (scale % 1 == 0 and new == old * int(scale)) for old, new, scale in axes)
    if is_static([*x.shape, *size]) and (1 not in size if align_corners else by_ratio):
        return ops.resize(x, [*x.shape[:2], *size], "ALIGN_CORNERS" if align_corners else "HALF_PIXEL")
    for axis, (old, new, scale) in enumerate(axes, 2):
        at = ops.maximum(_coordinates(old, new, scale, align_corners), 0)
        # An axis that keeps its size is copied.
        at = ops.where(as_tensor(equal(old, new)), ops.arange(new), at)[:, None]
        taps = at.floor() + ops.arange(2)
        x = _blend(x, axis, taps, _triangle(at - taps))
    return x


def cubic(x: Tensor, size: Sequence[Dim], scales: Scales, align_corners: bool) -> Tensor:
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], size, scales, strict=True), 2):
        at = _coordinates(old, new, scale, align_corners)[:, None]
        taps = at.floor() + (ops.arange(4) - 1)
        x = _blend(x, axis, taps, _cubic(at - taps, -0.75))
    return x


def antialiased(x: Tensor, size: Sequence[Dim], scales: Scales, align_corners: bool, radius: int) -> Tensor:
    """When shrinking, the filter widens to cover all that lies between two samples."""
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], size, scales, strict=True), 2):
        if old == new:
            continue
        step = _step(old, new, scale, align_corners)
        centre, width = step * (ops.arange(new, torch.float32)[:, None] + 0.5), ops.maximum(step, 1)
        count = 2 * radius * ceil_divide(old, ops.maximum(new - align_corners, 1)) + 1
        # TensorRT may compute a value twice, and round a sum of two products differently each time. With the brackets,
        # `floor` gives the weights and the pixels one answer.
        taps = ops.maximum((centre + (0.5 - width * radius)).floor(), 0) + ops.arange(count)
        distance = (taps - centre + 0.5) / width
        end = ops.minimum((centre + (0.5 + width * radius)).floor(), old)
        weights = ops.where(taps < end, _triangle(distance) if radius == 1 else _cubic(distance, -0.5), 0)
        total = weights.sum(1, keepdim=True)
        x = _blend(x, axis, ops.minimum(taps, end - 1), ops.where(total == 0, 0, weights / total))
    return x


def new_size(
    old_size: Sequence[Dim], size: Sequence[Dim] | None, scales: Sequence[float] | None
) -> tuple[Sequence[Dim], Scales]:
    if scales is None:
        return size or (), [None] * len(old_size)
    return [scaled(old, scale) for old, scale in zip(old_size, scales, strict=True)], scales


def _register_nearest(name: str, offset: float) -> None:
    @converter(f"aten.{name}.vec")
    def upsample_nearest(x: Tensor, size: Sequence[Dim] | None, scales: Sequence[float] | None) -> Tensor:
        return nearest(x, *new_size(x.shape[2:], size, scales), offset)

    @converter(f"aten.{name}.default")
    def upsample_nearest_to(x: Tensor, size: Sequence[Dim], *scales: float | None) -> Tensor:
        return nearest(x, size, scales, offset)


def _register(name: str, resample: Callable[..., Tensor]) -> None:
    @converter(f"aten.{name}.vec")
    def upsample(x: Tensor, size: Sequence[Dim] | None, align_corners: bool, factors: Sequence[float] | None) -> Tensor:
        size, scales = new_size(x.shape[2:], size, factors)
        return upsample_to(x, size, align_corners, *scales)

    @converter(f"aten.{name}.default")
    def upsample_to(x: Tensor, size: Sequence[Dim], align_corners: bool, *scales: float | None) -> Tensor:
        if not x.is_float:
            raise Unsupported("PyTorch interpolates integers in a fixed-point format of its own; cast to float first")
        return resample(x, size, scales, align_corners)


for _count in (1, 2, 3):
    _register_nearest(f"upsample_nearest{_count}d", offset=0)
    _register_nearest(f"_upsample_nearest_exact{_count}d", offset=0.5)
for _name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"):
    _register(_name, linear)
_register("upsample_bicubic2d", cubic)
_register("_upsample_bilinear2d_aa", functools.partial(antialiased, radius=1))
_register("_upsample_bicubic2d_aa", functools.partial(antialiased, radius=2))


@converter("aten.grid_sampler.default", "aten.grid_sampler_2d.default")
def grid_sample(x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    """In float32, since a half cannot tell the pixels of a large image apart."""
    if x.rank != 4 or interpolation == 1:  # halfway between two pixels, the layer can find the other one nearest
        return gathered_grid_sample(x, grid, interpolation, padding, align_corners)
    shape = (*x.shape[:2], *grid.shape[1:3])
    modes = {
        "interpolation_mode": "CUBIC" if interpolation else "LINEAR",
        "sample_mode": ("FILL", "CLAMP", "REFLECT")[padding],
    }
    return emit("GridSample", [x.widen(), grid.widen()], torch.float32, shape, **modes, align_corners=align_corners)


def _grid_taps(at: Tensor, size: Dim, interpolation: int, padding: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Positions and weights along one axis, for coordinates from -1 to 1."""
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    at = (at + 1) / 2
    if padding == 2:  # reflected before it is scaled, where nothing rounds: see `antialiased`
        at = abs(at) % 2
        at = ops.where(at > 1, 2 - at, at)
    at = ops.clamp(at * span + low, 0, size - 1) if padding else at * span + low
    taps = at.unary("ROUND") if interpolation else at.floor() + ops.arange(2)
    weights = ops.where((taps > -1) & (taps < size), 1.0 if interpolation else 1 - abs(at - taps), 0)
    return ops.clamp(taps.to(torch.int32), 0, size - 1), weights


@converter("aten.grid_sampler_3d.default")
def gathered_grid_sample(x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    """Gathers the neighbours of each point. Standard TensorRT's layer takes only images."""
    points = grid.widen().flatten(1, -2)
    flat, weights = as_tensor([0], index_dtype(product(x.shape[2:]))), as_tensor([1.0])
    for size, coordinate in zip(x.shape[2:], reversed(range(x.rank - 2)), strict=True):
        at, share = _grid_taps(points[..., coordinate, None], size, interpolation, padding, align_corners)
        flat = (flat[..., None] * size + at[..., None, :]).flatten(-2)
        weights = (weights[..., None] * share[..., None, :]).flatten(-2)
    index = flat.flatten(1)[:, None].expand([-1, x.shape[1], -1])
    corners = x.flatten(2).gather(2, index).reshape([*x.shape[:2], *flat.shape[1:]])
    shares = ops.where(weights[:, None] == 0, 0, corners * weights[:, None])  # a NaN at the edge stays inside
    return shares.sum(-1).reshape([*x.shape[:2], *grid.shape[1:-1]])
