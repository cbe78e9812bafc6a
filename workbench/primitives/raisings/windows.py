"""Convolutions and pooling."""

import itertools
import math

from workbench.graph import sizes
from workbench.network.block import is_static
from workbench.primitives.aten import Lazy, aten, call, permuted, reshaped
from workbench.primitives.raisings.shape import padded, sliced
from workbench.primitives.raisings.table import Dims, Ints, raising
from workbench.primitives.value import Value

_THIN = 4  # with so few channels in its result, as in an image, TensorRT's strided Deconvolution is slow


@raising("convolution")
def convolution(y: Value, x: Lazy, weight: Lazy, *, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Value:
    return _convolved(y.shape, x.whole, weight.whole, stride, padding, dilation, groups)


@raising("convolution_transpose")
def convolution_transpose(
    y: Value, x: Lazy, weight: Lazy, *, stride: Ints, padding: Ints, dilation: Ints, output_padding: Dims, groups: int
) -> Value:
    w, fixed = weight.whole, is_static(weight.shape)
    if fixed and groups == 1 and set(dilation) == {1} and max(stride) > 1 and w.shape[1] <= _THIN:
        return _by_phases(y, x.whole, w, stride, padding)
    margins = [gap * (taps - 1) - pad for gap, taps, pad in zip(dilation, w.shape[2:], padding, strict=True)]
    if fixed and set(stride) == {1} and set(output_padding) == {0} and min(margins) >= 0:
        return _convolved(y.shape, x.whole, _mirrored(w, groups), stride, margins, dilation, groups)
    # The layer's output padding is fixed, so a dynamic one is made at its largest and cut.
    most = [sizes.bounds(each)[1] for each in output_padding]
    surplus = [0, 0, *(a - b for a, b in zip(most, output_padding, strict=True))]
    settings = list(stride), list(padding), list(dilation), True, most, groups
    shape = [size + more for size, more in zip(y.shape, surplus, strict=True)]
    result = call(aten.convolution.default, x.whole, w, None, *settings, shape=shape)
    for axis, more in enumerate(surplus):
        result = result if more == 0 else sliced(result, axis, 0, y.shape[axis], 1, y.shape[axis])
    return result


def _convolved(shape: Dims, x: Value, w: Value, stride: Ints, padding: Dims, dilation: Ints, groups: int) -> Value:
    target = getattr(aten, f"conv{len(stride)}d").default
    return call(target, x, w, None, list(stride), list(padding), list(dilation), groups, shape=shape)


def _mirrored(w: Value, groups: int) -> Value:
    """The window with which a convolution does what a transposed one with no stride does with `w`."""
    by_group = reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))
    shape = (groups * w.shape[1], by_group.shape[1], *w.shape[2:])
    w = reshaped(permuted(by_group, [0, 2, 1, *range(3, w.ndim + 1)]), shape)
    return call(aten.flip.default, w, list(range(2, w.ndim))) if set(w.shape[2:]) != {1} else w


def _by_phases(y: Value, x: Value, w: Value, stride: Ints, padding: Ints) -> Value:
    """Each position within a stride has taps of its own. They become channels, which are then interleaved."""
    count, ones, (reads, writes) = len(stride), [1] * len(stride), w.shape[:2]
    taps = [sizes.ceil_divide(size, step) for size, step in zip(w.shape[2:], stride, strict=True)]
    w = padded(w, [0] * w.ndim, [0, 0, *(n * step - k for n, step, k in zip(taps, stride, w.shape[2:], strict=True))])
    w = reshaped(w, (reads, writes, *itertools.chain(*zip(taps, stride, strict=True))))
    w = permuted(w, [0, *range(3, w.ndim, 2), 1, *range(2, w.ndim, 2)])
    w = reshaped(w, (reads, math.prod(stride) * writes, *taps))
    lengths = [size + n - 1 for size, n in zip(x.shape[2:], taps, strict=True)]
    phases = _convolved((y.shape[0], w.shape[1], *lengths), x, _mirrored(w, 1), ones, [n - 1 for n in taps], ones, 1)
    phases = reshaped(phases, (y.shape[0], *stride, writes, *lengths))
    phases = permuted(phases, [0, count + 1, *(axis for i in range(count) for axis in (count + 2 + i, 1 + i))])
    full = reshaped(phases, (*y.shape[:2], *(size * step for size, step in zip(lengths, stride, strict=True))))
    before = [0, 0, *(-amount for amount in padding)]
    return padded(
        full, before, [want - have - more for want, have, more in zip(y.shape, full.shape, before, strict=True)]
    )


@raising("max_pool")
def max_pool(y: Value, x: Lazy, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Value:
    target = getattr(aten, f"max_pool{len(window)}d").default
    return call(target, x.whole, list(window), list(stride), list(padding), list(dilation), shape=y.shape)
