"""Convolutions and their transposes."""

from collections.abc import Sequence

import torch

from workbench.converters.half_convolution import convolve, mirrored
from workbench.converters.padding import pad
from workbench.converters.registry import converter
from workbench.network import ops
from workbench.network.tensor import Tensor

Ints = Sequence[int]


def per_axis(values: Ints, count: int) -> list[int]:
    """PyTorch lets one number stand for every spatial axis."""
    return list(values) * (count if len(values) == 1 else 1)


@converter("aten.conv1d.default", "aten.conv2d.default", "aten.conv3d.default")
@converter("aten.conv1d.padding", "aten.conv2d.padding", "aten.conv3d.padding")
def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Ints, padding: Ints | str, dilation: Ints, groups: int
) -> Tensor:
    """With "same" padding, an odd amount puts its extra element at the end."""
    stride, dilation = per_axis(stride, weight.rank - 2), per_axis(dilation, weight.rank - 2)
    if isinstance(padding, str):
        total = [
            gap * (int(size) - 1) * (padding == "same") for gap, size in zip(dilation, weight.shape[2:], strict=True)
        ]
        before, after = [amount // 2 for amount in total], [amount - amount // 2 for amount in total]
    else:
        before = after = per_axis(padding, weight.rank - 2)
    return convolve(x, weight, bias, stride, before, after, dilation, groups)


@converter("aten.conv_transpose1d.default", "aten.conv_transpose2d.input", "aten.conv_transpose3d.input")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    """Output padding crops less from the end. Beyond that it adds elements that hold only the bias."""
    stride, padding, extra, dilation = (
        per_axis(v, weight.rank - 2) for v in (stride, padding, output_padding, dilation)
    )
    if x.dtype is torch.bfloat16:  # the layer has no kernel for it
        return _as_convolution(_spread(x, stride), weight, bias, padding, extra, groups, dilation)
    after = [crop - more for crop, more in zip(padding, extra, strict=True)]
    ends_in_one = 1 in ops.deconvolved_size(x, weight, stride, padding, after, dilation)
    if max(stride) > 1 and (max(dilation) > 1 or ends_in_one):  # the layer has no kernel for a stride with these
        x, stride = _spread(x, stride), [1] * len(stride)
    if min(after) >= 0:
        return ops.deconvolution(x, weight, bias, stride, padding, after, dilation, groups)
    y = ops.deconvolution(x, weight, None, stride, padding, [0] * len(after), dilation, groups)
    size = [length - crop for length, crop in zip(y.shape, [0] * (y.rank - len(after)) + after, strict=True)]
    y = y.slice([0] * y.rank, size, mode="fill")
    return y if bias is None else y + bias.along(1 - weight.rank, y.rank)


def _as_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, padding: Ints, extra: Ints, groups: int, dilation: Ints
) -> Tensor:
    """At stride 1, a transposed convolution is a padded one with the kernel mirrored and its channels swapped."""
    count, kernel = weight.rank - 2, weight.shape[2:]
    margins = [gap * (size - 1) - crop for gap, size, crop in zip(dilation, kernel, padding, strict=True)]
    x = pad(x, [amount for a, b in zip(margins[::-1], extra[::-1], strict=True) for amount in (a, a + b)], "constant")
    return ops.convolution(x, mirrored(weight, groups), bias, [1] * count, [0] * count, [0] * count, dilation, groups)


def _spread(x: Tensor, stride: Ints) -> Tensor:
    """With `stride - 1` zeros between neighbours on each spatial axis."""
    for axis, step in enumerate(stride, x.rank - len(stride)):
        length, x = (x.shape[axis] - 1) * step + 1, x.unsqueeze(axis + 1)
        x = x.slice([0] * x.rank, x.shape_with(axis + 1, step), mode="fill").flatten(axis, axis + 1)
        x = x.narrow(axis, 0, length)
    return x


@converter("aten.convolution.default")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)
