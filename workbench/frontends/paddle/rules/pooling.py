"""Pooling."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.frontends.paddle.rules.convolution import Margins, are_even, margins, pad
from workbench.frontends.paddle.rules.table import Ints, at_any_size, certainly, channels_first, rule


@rule("pool2d", "pool3d", "max_pool2d_with_index")
def pool(
    x: Tensor,
    kernel_size: Ints,
    *,
    strides: Ints,
    paddings: Ints,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
    exclusive: bool = True,
    pooling_type: str = "max",
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    """With `adaptive`, the kernel size is the result's size."""

    def run(x: Tensor) -> Tensor:
        if adaptive or global_pooling:
            size = [1] * (x.ndim - 2) if global_pooling else list(kernel_size)
            pooled: Tensor = getattr(F, f"adaptive_{pooling_type}_pool{x.ndim - 2}d")(x, size)
            return pooled
        ends = margins(x, kernel_size, strides, paddings, padding_algorithm)
        with at_any_size():
            return _slide(x, pooling_type, list(kernel_size), list(strides), ends, ceil_mode, exclusive)

    return channels_first(run, x, data_format)


def _slide(
    x: Tensor, kind: str, window: Ints, strides: Ints, ends: Margins, ceil_mode: bool, exclusive: bool
) -> Tensor:
    """Unless `exclusive`, an average counts the padding: at both ends, as much as there is at the near one."""
    function: Callable[..., Tensor] = getattr(F, f"{kind}_pool{x.ndim - 2}d")
    axes = list(zip(x.shape[2:], window, strides, ends, strict=True))
    extras = [_overhang(size + sum(pair) - span, step, ceil_mode) for size, span, step, pair in axes]
    is_plain = all(certainly(extra == 0) for extra in extras) and are_even(ends)
    if is_plain and all(2 * end <= span for (end, _), span in zip(ends, window, strict=True)):
        counting = {"count_include_pad": not exclusive} if kind == "avg" else {}
        return function(x, window, strides, [before for before, _ in ends], **counting)
    ends = [(before, after + extra) for (before, after), extra in zip(ends, extras, strict=True)]
    if kind == "max":
        return function(pad(x, ends, torch.finfo(x.dtype).min), window, strides)
    counted = pad(torch.ones_like(x[:1, :1]), [(before, before) for before, _ in ends], float(not exclusive))
    counted = pad(counted, [(0, after - before) for before, after in ends])
    return function(pad(x, ends), window, strides) / function(counted, window, strides)


def _overhang(room: int, step: int, ceil_mode: bool) -> int:
    """How far the last window sticks out of the padded axis, which has `room` for the window to move in.

    Paddle rounds its division towards zero, so a window that is too long by less than a step still gives a result.
    """
    if type(room) is int and -step < room + (step - 1) * ceil_mode < 0:
        return -room
    return -room % step if ceil_mode else 0
