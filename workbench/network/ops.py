"""What converters need beyond the methods of `Tensor`. Users know this module as `wb.ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import HALVES
from workbench.graph.sizes import Dim, Size, bounds
from workbench.network import block
from workbench.network.block import is_static
from workbench.network.flavour import TOPK_LIMIT
from workbench.network.shapes import index_dtype
from workbench.network.tensor import Operand, Tensor, as_tensor, elementwise, emit, is_unrolled, matmul, result_type
from workbench.network.tensor import select as where

__all__ = [
    "arange",
    "as_tensor",
    "clamp",
    "concat",
    "convolution",
    "deconvolution",
    "emit",
    "full",
    "matmul",
    "maximum",
    "minimum",
    "normalize",
    "pool",
    "read_size",
    "resize",
    "stack",
    "top_k",
    "where",
]


@overload
def maximum(a: Dim, b: Dim) -> Dim: ...
@overload
def maximum(a: Tensor, b: Operand) -> Tensor: ...
def maximum(a: Any, b: Any) -> Any:
    """Of two tensors, or of two sizes."""
    return _extreme("MAX", a, b) if Tensor in (type(a), type(b)) else sizes.maximum(a, b)


@overload
def minimum(a: Dim, b: Dim) -> Dim: ...
@overload
def minimum(a: Tensor, b: Operand) -> Tensor: ...
def minimum(a: Any, b: Any) -> Any:
    """Of two tensors, or of two sizes."""
    return _extreme("MIN", a, b) if Tensor in (type(a), type(b)) else sizes.minimum(a, b)


def _extreme(op: str, a: Operand, b: Operand) -> Tensor:
    """The MAX and MIN layers may drop a NaN, so floats are compared and chosen."""
    dtype = result_type(a, b)
    if not dtype.is_floating_point:
        return elementwise(op, a, b)
    a, b = as_tensor(a, dtype), as_tensor(b, dtype)
    b_wins = a < b if op == "MAX" else a > b
    may_be_nan = b.constant is None or bool(b.constant.tensor.isnan().any())
    return where(b_wins | b.isnan() if may_be_nan else b_wins, b, a)


def clamp(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def full(shape: Sequence[Dim], value: Operand, dtype: torch.dtype | None = None) -> Tensor:
    return as_tensor(value, dtype).expand(shape)


def arange(length: Dim, dtype: torch.dtype = torch.int64) -> Tensor:
    """0, 1, ... up to `length`, which is left out."""
    whole = torch.int32 if dtype is torch.int32 else torch.int64
    inputs = [as_tensor([length]) if isinstance(length, int) else block.current().vector([length])]
    inputs += [as_tensor(0, whole), as_tensor([1], whole)]
    return emit("Fill", inputs, whole, (length,), operation="LINSPACE", to_type=whole).to(dtype)


def concat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = result_type(*parts)
    filled = [part.to(dtype) for part in parts if part.shape[dim] != 0] or [parts[0].to(dtype)]
    if len(filled) == 1:
        return filled[0]
    length: Dim = sum(part.shape[dim] for part in filled)
    return emit("Concatenation", filled, dtype, filled[0].shape_with(dim, length), axis=filled[0].axis(dim))


def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return concat([part.unsqueeze(dim) for part in parts], dim)


def top_k(x: Tensor, k: Dim, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    """One TopK layer: values and indices. Ties keep their order. `x` must hold no NaN."""
    if bounds(k)[1] > TOPK_LIMIT:
        raise Unsupported(f"the TopK layer keeps at most {TOPK_LIMIT} items, and k can be {bounds(k)[1]}")
    if 0 not in (k, x.numel) and min(bounds(size)[0] for size in (k, *x.shape)) <= 0:  # the kernel crashes on nothing
        values, indices = top_k(x.never_empty(), sizes.maximum(k, 1), dim, largest)
        return values.slice([0] * x.rank, x.shape_with(dim, k)), indices.slice([0] * x.rank, x.shape_with(dim, k))
    if x.rank == 1:  # the layer needs two axes
        values, indices = top_k(x.unsqueeze(0), k, 1, largest)
        return values.squeeze(0), indices.squeeze(0)
    if x.axis(dim) < x.rank - 4:  # and ranks one of the last four
        values, indices = top_k(x.movedim(dim, -1), k, -1, largest)
        return values.movedim(-1, dim), indices.movedim(-1, dim)
    shape, positions = x.shape_with(dim, k), index_dtype(x.numel)
    attributes: dict[str, Any] = {"op": "MAX" if largest else "MIN", "axes": (x.axis(dim),)}
    attributes |= {"k": k} if isinstance(k, int) else {}
    attributes |= {"indices_type": positions} if positions is torch.int64 else {}  # or the build fails
    inputs = [x] if isinstance(k, int) else [x, as_tensor(k, torch.int32)]
    found = block.current().emit("TopK", inputs, [(x.dtype, shape), (positions, shape)], attributes)
    return Tensor.of(found[0]), Tensor.of(found[1])


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """Padded with zeros `before` and `after` each spatial axis."""
    spans = zip(x.shape[2 - weight.rank :], weight.shape[2:], stride, before, after, dilation, strict=True)
    spatial = [(size + a + b - gap * (kernel - 1) - 1) // step + 1 for size, kernel, step, a, b, gap in spans]
    shape = (*x.shape[: 1 - weight.rank], weight.shape[0], *spatial)
    return _convolve("Convolution", [x, weight, bias], shape, stride, before, after, dilation, groups)


def deconvolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """A transposed convolution, cropped by `before` and `after` on each spatial axis."""
    spatial = deconvolved_size(x, weight, stride, before, after, dilation)
    shape = (*x.shape[: 1 - weight.rank], weight.shape[1] * groups, *spatial)
    return _convolve("Deconvolution", [x, weight, bias], shape, stride, before, after, dilation, groups)


def deconvolved_size(
    x: Tensor, weight: Tensor, stride: Sequence[int], before: Sequence[int], after: Sequence[int], gaps: Sequence[int]
) -> list[Dim]:
    spans = zip(x.shape[2 - weight.rank :], weight.shape[2:], stride, before, after, gaps, strict=True)
    return [(size - 1) * step + gap * (kernel - 1) + 1 - a - b for size, kernel, step, a, b, gap in spans]


def _convolve(kind: str, inputs: Sequence[Any], shape: tuple[Dim, ...], *settings: Any) -> Tensor:
    x, weight, bias = inputs
    *per_axis, groups = settings
    if x.rank < weight.rank:  # the layer needs a batch axis
        return _convolve(kind, [x.unsqueeze(0), weight, bias], (1, *shape), *settings).squeeze(0)
    if bias is not None and bias.constant is None:  # as a sum of its own, a fence can guard it
        shift: Tensor = bias.to(x.dtype).along(1, x.rank)
        return _convolve(kind, [x, weight, None], shape, *settings) + shift
    if x.rank == 3:  # and two spatial ones
        planar = [[*values, neutral] for values, neutral in zip(per_axis, (1, 0, 0, 1), strict=True)]
        return _convolve(kind, [x.unsqueeze(3), weight.unsqueeze(3), bias], (*shape, 1), *planar, groups).squeeze(3)
    if not is_static([x.shape[1], *weight.shape]):
        raise Unsupported("TensorRT needs fixed channel counts and kernel sizes")
    names = ("stride_nd", "pre_padding", "post_padding", "dilation_nd")
    attributes = {name: tuple(map(int, values)) for name, values in zip(names, per_axis, strict=True)}
    operands = [None if each is None else each.to(x.dtype) for each in inputs]
    sized = {"num_output_maps": shape[1], "kernel_size_nd": weight.shape[2:], "num_groups": groups}
    return emit(kind, operands, x.dtype, shape, **sized, **attributes)


def pool(kind: str, x: Tensor, window: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> Tensor:
    """One Pooling layer, "MAX" or "AVERAGE", over the last one to three axes.

    It rounds sizes down, and an average counts the padding: the setting that leaves it out is not always heeded.
    """
    if x.rank == len(window) + 1:  # the layer needs a batch axis
        return pool(kind, x.unsqueeze(0), window, stride, padding).squeeze(0)
    if len(window) == 1:  # and two spatial ones
        return pool(kind, x.unsqueeze(3), [*window, 1], [*stride, 1], [*padding, 0]).squeeze(3)
    spans = zip(x.shape[2:], window, stride, padding, strict=True)
    shape = (*x.shape[:2], *((size + 2 * pad - span) // step + 1 for size, span, step, pad in spans))
    names = ("window_size_nd", "stride_nd", "padding_nd")
    attributes = {name: tuple(map(int, values)) for name, values in zip(names, (window, stride, padding), strict=True)}
    return emit("Pooling", [x], x.dtype, shape, type=kind, **attributes, average_count_excludes_padding=False)


def normalize(x: Tensor, count: int, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    """One Normalization layer over the last `count` axes. In a half it would round `epsilon`, and its result thrice."""
    if x.dtype in HALVES:
        return normalize(x.widen(), count, scale, shift, epsilon).to(x.dtype)
    # A scale or shift that varies by row would get TensorRT's group norm kernel, which has several faults.
    by_row = any(size != 1 for each in (scale, shift) for size in each.shape[:-count])
    if by_row or (length := sizes.product(x.shape[-count:])) == 1 or is_unrolled(length):  # over 1, the build can fail
        distance = x - x.mean(range(-count, 0), keepdim=True)
        deviation = ((distance * distance).mean(range(-count, 0), keepdim=True) + epsilon).sqrt()
        return distance / deviation * scale.widen() + shift.widen()
    inputs = [x, scale.to(x.dtype).with_rank(x.rank), shift.to(x.dtype).with_rank(x.rank)]
    return emit("Normalization", inputs, x.dtype, x.shape, axes=tuple(range(x.rank - count, x.rank)), epsilon=epsilon)


def resize(x: Tensor, shape: Sequence[Dim], coordinates: str) -> Tensor:
    """One linear Resize layer, at "HALF_PIXEL" or "ALIGN_CORNERS". Its scale is the ratio of the sizes."""
    if not is_static([*x.shape, *shape]):
        raise Unsupported("the Resize layer can give wrong values at dynamic sizes")
    attributes = {"resize_mode": "LINEAR", "coordinate_transformation": coordinates}
    return emit("Resize", [x], x.dtype, tuple(shape), shape=tuple(shape), **attributes)


def read_size(count: Tensor, low: int, high: int) -> Dim:
    """The value of an integer scalar, as a size between `low` and `high`. The engine splits here to read it."""
    if count.constant is not None:
        return int(count.constant.tensor)
    if low == high:
        return low
    size: Size = block.current().new_symbol(low, high)
    # An engine learns sizes from the shapes of its inputs, so an empty tensor carries this one.
    block.current().emit("ReadSize", [count], [(torch.int32, (size - low, 0))], {"low": low, "high": high}, fold=False)
    return size
