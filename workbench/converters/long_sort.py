"""Sorting an axis that is longer than the TopK layer allows, in linear memory and a fixed number of TopK layers."""

import math

import torch

from workbench.graph.sizes import Dim, bounds, ceil_divide, maximum
from workbench.network import ops
from workbench.network.flavour import TOPK_LIMIT
from workbench.network.tensor import Tensor

# Merging this many runs leaves each element at most its square from its place, which must be within half a row.
_MOST_RUNS = math.isqrt(TOPK_LIMIT // 2) - 1


def long_argsort(x: Tensor, dim: int, descending: bool) -> Tensor:
    """The positions that sort an axis. Ties keep their order, and NaN ranks above infinity."""
    x = x.movedim(dim, -1)
    length, span = x.shape[-1], bounds(x.shape[-1])[1]
    rows = x.reshape([math.prod(x.shape[:-1]), length])
    tie = ops.arange(length).expand(rows.shape)
    if x.is_float:  # NaN passes for infinity, and the tie between the two is broken later
        key = ops.where(rows.isnan(), math.inf, rows.widen())
        key, tie = -key if descending else key, ops.where(rows.isnan() ^ descending, tie + span, tie)
    else:
        key = ~rows.as_number() if descending else rows.as_number()
    # The first sort mixes up equal keys. Numbering the distinct keys makes room for the tie-breaker beside them.
    key, tie = _sort(
        [_padded(key, math.inf if x.is_float else torch.iinfo(key.dtype).max), _padded(tie, 2 * span)], span
    )
    distinct = (key != key.slice([0, -1], key.shape, mode="clamp")).cumsum(1).to(torch.int64)
    [both] = _sort([distinct * (3 * span) + tie], span)
    return (both.narrow(1, 0, length) % span).reshape(x.shape).movedim(-1, dim)


def sort_indices(index: Tensor) -> tuple[Tensor, Tensor]:
    """Sorts each row of a matrix of indices, stably: values and positions. Both fit in one key, so one sort does."""
    length, span = index.shape[1], max(bounds(index.shape[1])[1], 1)
    both = index.to(torch.int64) * span + ops.arange(length)
    if span > TOPK_LIMIT:
        both = _padded(both, torch.iinfo(torch.int64).max)
    both = _sort([both], span)[0].narrow(1, 0, length)
    return both // span, both % span


def _layout(longest: int) -> tuple[int, int, int]:
    """The length of a row, the number of runs in one merge, and the length of the runs in the last merge."""
    depth = 1
    while _row(_MOST_RUNS) * _MOST_RUNS**depth < longest:
        depth += 1
    runs = next(count for count in range(2, _MOST_RUNS + 1) if _row(count) * count**depth >= longest)
    return _row(runs), runs, _row(runs) * runs ** (depth - 1)


def _row(runs: int) -> int:
    return TOPK_LIMIT - TOPK_LIMIT % (2 * runs)


def _padded(x: Tensor, value: float) -> Tensor:
    """To at least two whole runs."""
    run = _layout(bounds(x.shape[1])[1])[2]
    extra = maximum(ceil_divide(x.shape[1], run), 2) * run - x.shape[1]
    return ops.concat([x, ops.full([x.shape[0], extra], value, x.dtype)], 1)


def _sort(tracks: list[Tensor], longest: int) -> list[Tensor]:
    """Sorts the rows of the first matrix, and moves the others' elements alike. `longest` is the unpadded limit."""
    return _top_k(tracks) if longest <= TOPK_LIMIT else _merge_sort(tracks, *_layout(longest))


def _merge_sort(tracks: list[Tensor], row: int, runs: int, run: int) -> list[Tensor]:
    """Leighton's columnsort, on matrices whose rows hold at most `runs` runs of length `run`."""
    if run < row:
        return _top_k(tracks)
    count, length = tracks[0].shape
    tracks = _merge_sort(_cut(tracks, run), row, runs, run // runs)
    # Deal the sorted runs into piles, like cards. Sorted and interleaved, the piles are nearly in order.
    piles = [each.reshape([count, length // runs, runs]).transpose(1, 2) for each in tracks]
    piles = _merge_sort(_cut(piles, length // runs), row, runs, run // runs)
    tracks = [each.reshape([count, runs, length // runs]).transpose(1, 2) for each in piles]
    # What is still out of place lies within a row, or across the seam between two.
    tracks = [each.reshape([count, length]) for each in _top_k(_cut(tracks, row))]
    half, inner = row // 2, length - row
    seams = _top_k(_cut([each.narrow(1, half, inner) for each in tracks], row))
    return [
        ops.concat([each.narrow(1, 0, half), seam.reshape([count, inner]), each.narrow(1, half + inner, half)], 1)
        for each, seam in zip(tracks, seams, strict=True)
    ]


def _cut(tracks: list[Tensor], length: Dim) -> list[Tensor]:
    return [each.reshape([each.numel // length, length]) for each in tracks]


def _top_k(tracks: list[Tensor]) -> list[Tensor]:
    keys, positions = ops.top_k(tracks[0], tracks[0].shape[1], 1, largest=False)
    return [keys, *(each.gather(1, positions) for each in tracks[1:])]
