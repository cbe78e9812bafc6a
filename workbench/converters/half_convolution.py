"""A float16 convolution that adds up in float32.

TensorRT's Convolution layer adds up in float16, and between casts it is eight times slower. Its Deconvolution layer
adds up in float32 at full speed, and with the kernel mirrored it computes the same thing at stride 1.
"""

import math
from collections.abc import Sequence

import torch

from workbench.graph.sizes import Dim, ceil_divide
from workbench.network import block, ops
from workbench.network.tensor import Tensor

Ints = Sequence[int]
_CHANNEL_TILE = 64  # the kernel takes as long over fewer input channels


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Ints, before: Ints, after: Ints, dilation: Ints, groups: int
) -> Tensor:
    """As `ops.convolution`, with the accumulation that the conversion asks for."""
    is_narrow = groups > 1 and int(weight.shape[1]) <= 4  # these have kernels of their own, which add up in float32
    if x.dtype is not torch.float16 or is_narrow or not block.current().accumulate_in_fp32:
        return ops.convolution(x, weight, bias, stride, before, after, dilation, groups)
    if x.rank < weight.rank:
        return convolve(x.unsqueeze(0), weight, bias, stride, before, after, dilation, groups).squeeze(0)
    spans = [gap * (int(size) - 1) for gap, size in zip(dilation, weight.shape[2:], strict=True)]
    pads_too_much = any(max(a, b) > span for a, b, span in zip(before, after, spans, strict=True))
    if pads_too_much or (max(stride) > 1 and max(dilation) > 1):
        return ops.convolution(x.widen(), weight, bias, stride, before, after, dilation, groups).to(x.dtype)
    if max(stride) > 1:
        x, weight = _without_stride(x, weight, stride, before, after)
        return convolve(x, weight, bias, dilation, [0] * len(stride), [0] * len(stride), dilation, groups)
    if groups == 1 and x.rank > 3 and 1 < int(weight.shape[-1]) <= _CHANNEL_TILE // int(weight.shape[1]):
        x, weight = _taps_to_channels(x, weight, before[-1], after[-1], dilation[-1])
        return convolve(x, weight, bias, stride, [*before[:-1], 0], [*after[:-1], 0], dilation, groups)
    crops = ([span - pad for span, pad in zip(spans, side, strict=True)] for side in (before, after))
    return ops.deconvolution(x, mirrored(weight, groups), bias, stride, next(crops), next(crops), dilation, groups)


def mirrored(weight: Tensor, groups: int) -> Tensor:
    """Each window back to front, and within each group the input and output channels swapped."""
    window = weight.shape[2:]
    weight = weight.slice(
        [0, 0, *(size - 1 for size in window)], weight.shape, [1, 1, *(-1 if size != 1 else 1 for size in window)]
    )
    return weight.reshape([groups, -1, *weight.shape[1:]]).transpose(1, 2).flatten(0, 1)


def _taps_to_channels(x: Tensor, weight: Tensor, before: int, after: int, dilation: int) -> tuple[Tensor, Tensor]:
    """The neighbours that the kernel reads along the last axis become channels."""
    taps = int(weight.shape[-1])
    shape = x.shape_with(-1, x.shape[-1] + before + after - dilation * (taps - 1))
    shifted = [x.slice([0] * (x.rank - 1) + [tap * dilation - before], shape, mode="fill") for tap in range(taps)]
    return ops.concat(shifted, 1), ops.concat([weight.narrow(-1, tap, 1) for tap in range(taps)], 1)


def _without_stride(x: Tensor, weight: Tensor, stride: Ints, before: Ints, after: Ints) -> tuple[Tensor, Tensor]:
    """Each cell of `stride` elements becomes channels, in the input and the kernel alike."""
    if math.prod(map(int, weight.shape[2:])) == 1:
        return x[(..., *(slice(None, None, step) for step in stride))], weight
    cells = [ceil_divide(size, step) for size, step in zip(weight.shape[2:], stride, strict=True)]
    axes = zip(x.shape[2:], weight.shape[2:], stride, before, after, cells, strict=True)
    counts = [(size + a + b - window) // step + reach for size, window, step, a, b, reach in axes]
    return _cells_to_channels(x, before, counts, stride), _cells_to_channels(weight, [0] * len(stride), cells, stride)


def _cells_to_channels(x: Tensor, before: Ints, counts: Sequence[Dim], cell: Ints) -> Tensor:
    pairs = list(zip(counts, cell, strict=True))
    x = x.slice(
        [0, 0, *(-pad for pad in before)], [*x.shape[:2], *(count * size for count, size in pairs)], mode="fill"
    )
    x = x.reshape([*x.shape[:2], *(size for pair in pairs for size in pair)])
    return x.permute([0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)]).flatten(1, 1 + len(cell))
