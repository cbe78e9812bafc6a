"""Pooling."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.frontends.paddle.rules.convolution import Margins, are_even, margins, pad
from workbench.frontends.paddle.rules.table import Ints, at_any_size, certainly, channels_first, rule
from workbench.graph.symbolic import holds_in_range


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
    function: Callable[..., Tensor] = getattr(F, f"{kind}_pool{x.ndim - 2}d")
    axes = list(zip(x.shape[2:], window, strides, ends, strict=True))
    fits = [_fit(size + sum(pair) - span, step, ceil_mode) for size, span, step, pair in axes]
    is_plain = all(certainly(extra == 0) for _, extra in fits) and are_even(ends)
    if is_plain and all(2 * end <= span for (end, _), span in zip(ends, window, strict=True)):
        counting = {"count_include_pad": not exclusive} if kind == "avg" else {}
        return function(x, window, strides, [before for before, _ in ends], **counting)
    ends = [(before, after + extra) for (before, after), (_, extra) in zip(ends, fits, strict=True)]
    y = function(pad(x, ends, torch.finfo(x.dtype).min if kind == "max" else 0), window, strides)
    for axis, ((size, span, step, (before, _)), (count, _)) in enumerate(zip(axes, fits, strict=True), 2):
        y = y if count is None else y.index_select(axis, torch.arange(count, device=x.device))
        if kind == "avg":
            starts = torch.arange(y.shape[axis], device=x.device) * step - before
            share = _counted(starts, span, size, 0 if exclusive else before) / span
            y = y / share.to(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return y


def _counted(starts: Tensor, span: int, size: int, padding: int) -> Tensor:
    """What Paddle divides each window's sum by. It is 0 for one just past the edge, and negative further out."""
    return (starts + span).clamp_max(size + padding) - starts.clamp_min(-padding)


def _fit(room: int, step: int, ceil_mode: bool) -> tuple[int | None, int]:
    """For a padded axis with `room` for the window to move in: how many windows count, if not all, and how far the last
    one sticks out.

    Paddle rounds its division towards zero, so a window that is too long by less than a step still gives a result.
    """
    extra = -room % step if ceil_mode else 0
    if holds_in_range(room >= 0):
        return None, extra
    reach = room + (step - 1) * ceil_mode
    count = torch.sym_max(reach, 0) // step + torch.sym_min(torch.sym_max(reach + step, 0), 1)
    return None if holds_in_range(reach > -step) else count, torch.sym_max(-room, extra)
