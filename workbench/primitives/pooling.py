"""The tangent rule of `max_pool`."""

import functools
import itertools
import math
from collections.abc import Sequence

import torch

from workbench.graph import sizes
from workbench.graph.sizes import Dim
from workbench.primitives.compound import narrow, pad, positions, spatial_slice
from workbench.primitives.ops import cast, reduce, select
from workbench.primitives.rewriting import Zero
from workbench.primitives.value import Value, compare, fill_const, reshape

Ints = Sequence[int]
Dims = Sequence[Dim]


def max_pool(y: Value, x: Value, dx: Value, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Value:
    """The tangent of each window's winner, picked by masks so that the transpose needs no scatter.

    The input is cut into blocks of one stride. Window `i` lies in block `i` and the few after it.
    """
    spans = [gap * (taps - 1) + 1 for gap, taps in zip(dilation, window, strict=True)]
    reach = [math.ceil(span / step) for span, step in zip(spans, stride, strict=True)]
    counts, inner, radix = y.shape[2:], range(3, 2 * y.ndim - 2, 2), max(spans) + max(stride)
    winner = _winners(pad(x, padding, padding, -math.inf), counts, spans, stride, dilation, radix)
    winner = reshape(winner, _interleaved(y, counts, [1] * len(counts)))
    blocks = _in_blocks(dx, [count + more - 1 for count, more in zip(counts, reach, strict=True)], stride, padding)
    dy: Value = Zero.like(y)
    for shifts in itertools.product(*map(range, reach)):
        part, place = blocks, fill_const([], 0, torch.int32)
        for axis, shift, count, step in zip(inner, shifts, counts, stride, strict=True):
            part = narrow(part, axis - 1, shift, count)
            place = place * radix + cast(positions(part, axis), torch.int32) + shift * step
        dy = dy + reduce(select(compare(winner, place, "eq"), part, 0), inner)
    return dy


def _winners(x: Value, counts: Dims, spans: Ints, stride: Ints, dilation: Ints, radix: int) -> Value:
    """Where each window's first maximum is: its offsets along the axes, as the digits of one number."""
    first, *others = itertools.product(*(range(0, span, gap) for span, gap in zip(spans, dilation, strict=True)))
    best = spatial_slice(x, counts, first, stride)
    winner = fill_const(best.shape, 0, torch.int32)
    for offsets in others:
        rival, place = spatial_slice(x, counts, offsets, stride), functools.reduce(lambda a, b: a * radix + b, offsets)
        wins = rival > best
        best, winner = select(wins, rival, best), select(wins, place, winner)
    return winner


def _interleaved(x: Value, outer: Dims, inner: Dims) -> Dims:
    return (*x.shape[:2], *itertools.chain(*zip(outer, inner, strict=True)))


def _in_blocks(x: Value, counts: Dims, stride: Ints, padding: Ints) -> Value:
    lengths = [count * step for count, step in zip(counts, stride, strict=True)]
    after = [sizes.maximum(a - b - size, 0) for a, b, size in zip(lengths, padding, x.shape[2:], strict=True)]
    return reshape(spatial_slice(pad(x, padding, after), lengths), _interleaved(x, counts, stride))
