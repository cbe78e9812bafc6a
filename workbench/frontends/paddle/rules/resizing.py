"""Resizing and sampling images."""

from fractions import Fraction
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends.paddle.rules.convolution import pad
from workbench.frontends.paddle.rules.table import Floats, Ints, certainly, channels_first, rule


@rule("nearest_interp", "linear_interp", "bilinear_interp", "trilinear_interp", "bicubic_interp")
def interpolate(
    x: Tensor,
    out_size: Ints | None,
    size_list: Ints | None,
    scale_list: Floats | None,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: Floats,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    """The size may come in five ways. `align_mode` 1 measures from pixels' corners, which PyTorch cannot."""
    count = x.ndim - 2
    given = [] if size_list or out_size else list(scale_list or scale)
    factors = (given * count)[:count] if given and given[0] > 0 else None

    def run(x: Tensor) -> Tensor:
        if not factors:
            return resize(x, list(size_list or out_size or [out_d, out_h, out_w][-count:]))
        sizes = [_scaled(size, factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
        return (
            _unless_same_size(x, resize(x, sizes)) if min(factors) >= 1 and 1 < max(factors) < 2 else resize(x, sizes)
        )

    def resize(x: Tensor, sizes: Ints) -> Tensor:
        for axis, size in enumerate(sizes, start=2):
            may_shrink = not factors or factors[axis - 2] < 1
            if interp_method in ("bilinear", "bicubic") and not align_corners and may_shrink:
                x = _if_one_pixel(x, axis, size, interp_method)
        from_centres = interp_method == "bicubic" or (interp_method != "nearest" and align_mode == 0)
        whole = not factors or all(factor == int(factor) for factor in factors)
        if interp_method == "nearest" and not align_corners and whole and factors:
            return F.interpolate(x, sizes)
        if interp_method != "nearest" and (align_corners or (from_centres and whole)):
            return F.interpolate(x, sizes, mode=interp_method, align_corners=align_corners)
        if interp_method == "bicubic":
            return F.interpolate(x, scale_factor=factors, mode="bicubic")
        for axis, size in enumerate(sizes, start=2):
            at = _positions(x, axis, size, factors[axis - 2] if factors else None, align_corners, from_centres)
            x = _read(x, axis, at + 0.5 * align_corners) if interp_method == "nearest" else _blend(x, axis, at)
        return x

    return channels_first(run, x, data_format)


def _scaled(size: int, factor: float) -> int:
    if type(size) is int:
        return int(size * factor)
    exact = Fraction(factor)
    if exact.denominator > 1024:
        raise Unsupported(f"a dynamic size times {factor} would round unlike in Paddle; give the result's size instead")
    return size * exact.numerator // exact.denominator


def _unless_same_size(x: Tensor, resized: Tensor) -> Tensor:
    """Where the factors are too small to add a pixel to any axis, Paddle moves none."""
    growth = [new - old for new, old in zip(resized.shape[2:], x.shape[2:], strict=True)]
    if certainly(sum(growth) > 0):
        return resized
    is_same = torch.full([], sum(growth), device=x.device) == 0
    return torch.where(is_same, pad(x, [(0, each) for each in growth]), resized)


def _if_one_pixel(x: Tensor, axis: int, size: int, method: str) -> Tensor:
    """In an image, Paddle takes a result of one pixel from the start of the axis, and PyTorch from its middle."""
    if type(size) is int and size != 1:
        return x
    if method != "bicubic":
        return x.narrow(axis, 0, 1 + (x.shape[axis] - 1) * torch.sym_min(size - 1, 1))
    first, second = (_read(x, axis, torch.full([1], at, device=x.device)) for at in (0, 1))
    return torch.where(torch.full([], size, device=x.device) == 1, first + (first - second) * 3 / 32, x)


def _positions(x: Tensor, axis: int, size: int, factor: float | None, corners: bool, from_centres: bool) -> Tensor:
    """Where each new pixel lies among the old ones, in float32 as in Paddle."""
    old, new = (torch.full([], each, dtype=torch.float32, device=x.device) for each in (x.shape[axis], size))
    ratio: Any = (old - 1) / (new - 1).clamp_min(1) if corners else 1 / factor if factor else old / new
    pixels = torch.arange(size, dtype=torch.float32, device=x.device)
    at: Tensor = ((pixels + 0.5) * ratio - 0.5).clamp_min(0) if from_centres else pixels * ratio
    return at


def _read(x: Tensor, axis: int, at: Tensor) -> Tensor:
    return x.index_select(axis, at.long().clamp_max(x.shape[axis] - 1))


def _blend(x: Tensor, axis: int, at: Tensor) -> Tensor:
    share = (at - at.floor()).reshape(-1, *[1] * (x.ndim - 1 - axis)).to(x.dtype)
    return _read(x, axis, at) * (1 - share) + _read(x, axis, at.floor() + 1) * share


@rule("grid_sample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)
