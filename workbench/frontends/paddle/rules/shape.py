"""Ops that rearrange a tensor's elements."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.frontends.paddle.rules.table import Ints, Tensors, certainly, channels_first, rule
from workbench.graph.symbolic import holds_in_range


@rule("reshape")
def reshape(x: Tensor, shape: Ints) -> Tensor:
    """A 0, given or computed, copies that axis's size. For an empty tensor it means 0, and -1 passes over the zeros."""
    sizes = [_unless_zero(size, x, axis) for axis, size in enumerate(shape)]
    given = [size for size in sizes if not certainly(size == -1)]
    if len(given) == len(sizes) or all(holds_in_range(size > 0) for size in given):
        return x.reshape(sizes)
    rest = math.prod(map(_at_least_one, x.shape)) // math.prod(map(_at_least_one, given))
    rest *= torch.sym_max(_none_zero(x.shape), 1 - _none_zero(given))
    return x.reshape([rest if certainly(size == -1) else size for size in sizes])


def _unless_zero(size: int, x: Tensor, axis: int) -> int:
    if axis >= x.ndim or holds_in_range(size != 0):
        return size
    copied = x.shape[axis] * _none_zero([*x.shape[:axis], *x.shape[axis + 1 :]])
    if certainly(size == 0):
        return copied
    is_zero_only_if_empty = any(certainly(size >= n) for n in (*x.shape, x.numel()))
    return size if is_zero_only_if_empty else size + (1 - _none_zero([size])) * copied


def _at_least_one(size: int) -> int:
    return size if holds_in_range(size > 0) else torch.sym_max(size, 1)


def _none_zero(sizes: Ints) -> int:
    """1 or 0, as a formula."""
    return math.prod(torch.sym_min(size, 1) for size in sizes if not holds_in_range(size > 0))


@rule("flatten")
def flatten(x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    return x.flatten(start_axis, stop_axis)


@rule("squeeze")
def squeeze(x: Tensor, axes: Ints) -> Tensor:
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


@rule("unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    """Each axis counts in the result of the one before."""
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


@rule("transpose")
def transpose(x: Tensor, *, perm: Ints) -> Tensor:
    return x.permute(list(perm))


@rule("expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(shape)


@rule("expand_as")
def expand_as(x: Tensor, y: Tensor | None, *, target_shape: Ints) -> Tensor:
    return x.expand(target_shape if y is None else y.shape)


@rule("broadcast_tensors")
def broadcast_tensors(tensors: Tensors) -> Tensors:
    return list(torch.broadcast_tensors(*tensors))


@rule("meshgrid")
def meshgrid(tensors: Tensors) -> Tensors:
    return list(torch.meshgrid(*tensors, indexing="ij"))


@rule("tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat([1] * (x.ndim - len(repeats)) + list(repeats))


@rule("repeat_interleave")
def repeat_interleave(x: Tensor, *, repeats: int, axis: int) -> Tensor:
    return x.repeat_interleave(repeats, axis)


@rule("flip")
def flip(x: Tensor, *, axis: Ints) -> Tensor:
    return x.flip(list(axis))


@rule("roll")
def roll(x: Tensor, shifts: Ints, *, axis: Ints) -> Tensor:
    return x.roll(list(shifts), list(axis))


@rule("tril")
def tril(x: Tensor, *, diagonal: int) -> Tensor:
    return x.tril(diagonal)


@rule("triu")
def triu(x: Tensor, *, diagonal: int) -> Tensor:
    return x.triu(diagonal)


@rule("concat")
def concat(parts: Tensors, axis: int) -> Tensor:
    return torch.cat(list(parts), axis)


@rule("stack")
def stack(parts: Tensors, *, axis: int) -> Tensor:
    """Scalars and vectors of one element may be mixed."""
    return torch.stack([part.reshape(parts[0].shape) if part.ndim != parts[0].ndim else part for part in parts], axis)


@rule("split")
def split(x: Tensor, sections: Ints, axis: int) -> Tensors:
    """A -1 takes what is left."""
    rest = x.shape[axis] - sum(sections) - 1
    return list(x.split_with_sizes([rest if certainly(size == -1) else size for size in sections], axis))


@rule("split_with_num")
def split_with_num(x: Tensor, axis: int, *, num: int) -> Tensors:
    axis %= x.ndim
    return list(x.unflatten(axis, (num, x.shape[axis] // num)).unbind(axis))


@rule("unbind", "unstack")
def unbind(x: Tensor, *, axis: int) -> Tensors:
    return list(x.unbind(axis))


@rule("pad")
def pad(x: Tensor, value: float, *, paddings: Ints) -> Tensor:
    """Paddle lists the first axis first, and PyTorch the last."""
    return F.pad(x, [size for axis in reversed(range(x.ndim)) for size in paddings[2 * axis :][:2]], value=value)


@rule("pad3d")
def pad3d(x: Tensor, paddings: Ints, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    value = pad_value if mode == "constant" else None
    return channels_first(lambda x: F.pad(x, paddings, mode, value), x, data_format)


@rule("channel_shuffle")
def channel_shuffle(x: Tensor, *, groups: int, data_format: str) -> Tensor:
    return channels_first(lambda x: shuffle_channel(x, group=groups), x, data_format)


@rule("shuffle_channel")
def shuffle_channel(x: Tensor, *, group: int) -> Tensor:
    return torch.unflatten(x, 1, (group, -1)).transpose(1, 2).flatten(1, 2)


@rule("pixel_shuffle")
def pixel_shuffle(x: Tensor, *, upscale_factor: int, data_format: str) -> Tensor:
    return channels_first(lambda x: F.pixel_shuffle(x, upscale_factor), x, data_format)


@rule("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, *, downscale_factor: int, data_format: str) -> Tensor:
    return channels_first(lambda x: F.pixel_unshuffle(x, downscale_factor), x, data_format)


@rule("temporal_shift")
def temporal_shift(x: Tensor, *, seg_num: int, shift_ratio: float, data_format: str) -> Tensor:
    """The first channels come from the frame before, and the next ones from the frame after."""

    def shift(x: Tensor) -> Tensor:
        first, second = (int(x.shape[1] * shift_ratio * times + 1e-4) for times in (1, 2))
        frames = F.pad(x.unflatten(0, (-1, seg_num)), [0, 0] * 3 + [1, 1])
        parts = [frames[:, :-2, :first], frames[:, 2:, first:second], frames[:, 1:-1, second:]]
        return torch.cat(parts, 2).flatten(0, 1)

    return channels_first(shift, x, data_format)
