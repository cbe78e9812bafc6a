"""Convolutions. Paddle may pad the two ends of an axis differently, which PyTorch's ops cannot."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends.paddle.rules.table import Ints, at_any_size, certainly, channels_first, per_channel, rule

Margins = Sequence[tuple[Any, Any]]  # before and after each spatial axis


def margins(x: Tensor, window: Ints, strides: Ints, paddings: Ints, algorithm: str) -> Margins:
    if algorithm == "SAME":
        axes = zip(x.shape[2:], window, strides, strict=True)
        totals = [torch.sym_max(span - 1 - (size - 1) % step, 0) for size, span, step in axes]
        return [(total // 2, total - total // 2) for total in totals]
    if algorithm == "VALID":
        return [(0, 0)] * len(window)
    if len(paddings) == len(window):
        return [(size, size) for size in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def are_even(ends: Margins) -> bool:
    return all(type(before) is int and certainly(before == after) for before, after in ends)


def pad(x: Tensor, ends: Margins, value: float = 0.0) -> Tensor:
    with at_any_size():
        return F.pad(x, [size for pair in reversed(ends) for size in pair], value=value)


@rule("conv2d", "depthwise_conv2d", "conv3d")
def conv(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Tensor:
    """Paddle ignores dilation under "SAME" padding."""
    function = F.conv2d if x.ndim == 4 else F.conv3d
    gaps = [1] * len(dilations) if padding_algorithm == "SAME" else list(dilations)

    def convolve(x: Tensor) -> Tensor:
        ends = margins(x, weight.shape[2:], strides, paddings, padding_algorithm)
        if are_even(ends):
            return function(x, weight, None, list(strides), [before for before, _ in ends], gaps, groups)
        return function(pad(x, ends), weight, None, list(strides), 0, gaps, groups)

    with at_any_size():
        return channels_first(convolve, x, data_format)


@rule("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    output_size: Ints = (),
    *,
    strides: Ints,
    paddings: Ints,
    output_padding: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Tensor:
    """Its padding crops the result, and `output_padding` or `output_size` gives some back at the far end."""
    function = F.conv_transpose2d if x.ndim == 4 else F.conv_transpose3d
    gaps = [1] * len(dilations) if padding_algorithm == "SAME" else list(dilations)

    def convolve(x: Tensor) -> Tensor:
        ends = margins(x, weight.shape[2:], strides, paddings, padding_algorithm)
        if are_even(ends) and not output_size:
            crop = [before for before, _ in ends]
            return function(x, weight, None, list(strides), crop, list(output_padding) or 0, groups, gaps)
        whole = function(x, weight, None, list(strides), 0, 0, groups, gaps)
        extra = output_padding or [0] * len(ends)
        if output_size:
            extra = [
                wanted - size + sum(pair) for wanted, size, pair in zip(output_size, whole.shape[2:], ends, strict=True)
            ]
        return pad(whole, [(-before, more - after) for (before, after), more in zip(ends, extra, strict=True)])

    with at_any_size():
        return channels_first(convolve, x, data_format)


@rule("fused_conv2d_add_act")
def fused_conv2d_add_act(
    x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, *, activation: str, **attributes: Any
) -> Tensor:
    functions: dict[str, Any] = {"identity": torch.clone, "relu": F.relu, "sigmoid": F.sigmoid, "swish": F.silu}
    if activation not in functions or attributes["split_channels"]:
        raise Unsupported(f"only one result with one of the activations {', '.join(functions)} is converted")
    names = ("strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format")
    x = conv(x, weight, **{name: attributes[name] for name in names})
    x = channels_first(lambda x: x + per_channel(bias, x), x, attributes["data_format"])
    result: Tensor = functions[activation](x if residual is None else x + residual)
    return result


@rule("unfold")
def unfold(x: Tensor, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    top, left, bottom, right = paddings
    return F.unfold(pad(x, [(top, bottom), (left, right)]), tuple(kernel_sizes), tuple(dilations), 0, tuple(strides))


@rule("deformable_conv")
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    *,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    deformable_groups: int,
    groups: int,
) -> Tensor:
    """Samples the image where each kernel tap has moved to. A 1×1 convolution then weighs the samples."""
    taps = weight.shape[2:]
    moved = torch.unflatten(offset.float(), 1, (deformable_groups, *taps, 2)).flatten(0, 1)

    def coordinates(axis: int) -> Tensor:
        within = torch.arange(taps[axis], device=x.device) * dilations[axis]
        corners = torch.arange(offset.shape[2 + axis], device=x.device) * strides[axis] - paddings[axis]
        pixel = moved[:, :, :, axis] + within.reshape(-1, *[1] * (3 - axis)) + corners.reshape(-1, *[1] * (1 - axis))
        return (2 * pixel + 1) / x.shape[2 + axis] - 1

    for axis, size in enumerate(x.shape[2:]):
        reach = size + 2 * paddings[axis] - dilations[axis] * (taps[axis] - 1) - 1
        torch._check(offset.shape[2 + axis] == reach // strides[axis] + 1)
    torch._check(offset.shape[0] == x.shape[0])
    grid = torch.stack([coordinates(1), coordinates(0)], -1).flatten(1, 3)
    images = x.unflatten(1, (deformable_groups, -1)).flatten(0, 1).float()
    samples = F.grid_sample(images, grid, align_corners=False).to(x.dtype)
    samples = samples.reshape(x.shape[0], deformable_groups, images.shape[1], taps.numel(), *offset.shape[2:])
    if mask is not None:
        samples = samples * mask.unflatten(1, (deformable_groups, 1, -1))
    with at_any_size():
        return F.conv2d(samples.flatten(1, 3), weight.flatten(1)[..., None, None], groups=groups)
