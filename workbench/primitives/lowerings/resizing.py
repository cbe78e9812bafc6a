"""Resizing by a factor so near 1 that an axis keeps its size. PyTorch's kernels then copy, and its decompositions,
which lower all other resizing, do not."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.converters.resampling import keeps_size, new_size
from workbench.graph.sizes import Dim
from workbench.primitives import ops
from workbench.primitives.compound import along, widen
from workbench.primitives.lowerings.table import as_value, lowers
from workbench.primitives.ops import cast
from workbench.primitives.value import Value


def _step(scale: float | None, is_copy: Dim, dtype: torch.dtype) -> Value:
    return ops.select(as_value(is_copy, torch.int64) > 0, as_value(1.0, dtype), as_value(1 / (scale or 1), dtype))


def _at(x: Value, index: Value, axis: int) -> Value:
    return ops.gather(x, ops.minimum(index, x.shape[axis] - 1), axis)


@lowers("aten.upsample_nearest2d.default")
def nearest_to(x: Value, size: Sequence[Dim], *scales: float | None) -> Any:
    if (is_copy := keeps_size(x.shape[2:], size, scales)) == 0:
        return NotImplemented
    for axis, (new, scale) in enumerate(zip(size, scales, strict=True), 2):
        at = cast(ops.iota(new), torch.float32) * _step(scale, is_copy, torch.float32)
        x = _at(x, cast(at, torch.int64), axis)
    return x


@lowers("aten.upsample_nearest2d.vec")
def nearest(x: Value, size: Sequence[Dim] | None, factors: Sequence[float] | None) -> Any:
    size, scales = new_size(x.shape[2:], size, factors)
    return nearest_to(x, size, *scales)


@lowers("aten.upsample_linear1d.default", "aten.upsample_bilinear2d.default", "aten.upsample_trilinear3d.default")
def linear_to(x: Value, size: Sequence[Dim], align_corners: bool, *scales: float | None) -> Any:
    """Here each axis is copied on its own."""
    copies = [keeps_size([old], [new], [scale]) for old, new, scale in zip(x.shape[2:], size, scales, strict=True)]
    if align_corners or None in scales or all(copy == 0 or k == 1 for copy, k in zip(copies, scales, strict=True)):
        return NotImplemented
    x = widen(x)
    for axis, (new, scale, is_copy) in enumerate(zip(size, scales, copies, strict=True), 2):
        at = ops.maximum((cast(ops.iota(new), x.dtype) + 0.5) * _step(scale, is_copy, x.dtype) - 0.5, 0.0)
        left = cast(at, torch.int64)
        share = along(at - cast(left, x.dtype), axis, x.ndim)
        x = _at(x, left, axis) * (1 - share) + _at(x, left + 1, axis) * share
    return x


@lowers("aten.upsample_linear1d.vec", "aten.upsample_bilinear2d.vec", "aten.upsample_trilinear3d.vec")
def linear(x: Value, size: Sequence[Dim] | None, align_corners: bool, factors: Sequence[float] | None) -> Any:
    size, scales = new_size(x.shape[2:], size, factors)
    return linear_to(x, size, align_corners, *scales)
