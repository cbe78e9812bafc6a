"""Combining the rows that share an index, which TensorRT's Scatter layer cannot do: it only overwrites."""

import operator
from collections.abc import Callable

import torch

from workbench.converters.long_sort import sort_indices
from workbench.converters.reduction import shifted
from workbench.graph.sizes import Dim, bounds, ceil_divide, maximum
from workbench.network import ops
from workbench.network.shapes import index_dtype
from workbench.network.tensor import Tensor

COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "amax": ops.maximum,
    "amin": ops.minimum,
}
# Up to this many comparisons of each place with each index, one fused kernel beats sorting.
_DENSE_LIMIT = 1 << 22
_BLOCK = 4  # a kernel reads each row this many times


def overwrite(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    """As `torch.scatter`, where it is also open which value stays if an index repeats."""
    if index.numel == 0:
        return x
    room = x.shape_with(dim, maximum(x.shape[dim], index.shape[dim]))  # the layer takes no more indices than places
    roomy = x.as_number().slice([0] * x.rank, room, mode="fill")
    return roomy.scatter(dim, index, values.to(x.dtype)).narrow(dim, 0, x.shape[dim]).to(x.dtype)


def combine_rows(count: Dim, index: Tensor, rows: Tensor, how: str, is_sorted: bool = False) -> Tensor:
    """A matrix of `count` rows, where row i joins the `rows` whose index is i, or is neutral if there are none.

    `index` is a matrix with one element for each of `rows`. No index is in two of its rows, so each is sorted alone.
    """
    neutral = _neutral(how, rows.dtype)
    if rows.numel == 0 or count == 0:
        return ops.full([count, rows.shape[1]], neutral, rows.dtype)
    if bounds(count * rows.numel)[1] <= _DENSE_LIMIT:
        is_mine = ops.arange(count).along(0, 3) == index.along(1, 3)
        mine = ops.where(is_mine, rows, neutral)
        return mine.amax(1) if how == "amax" else mine.amin(1) if how == "amin" else mine.reduce(how.upper(), 1)
    if not is_sorted:
        index, order = sort_indices(index)
        order = order + ops.arange(index.shape[0]).along(0, 2) * index.shape[1]
        index, rows = _stored(index, count), rows.take(0, _stored(order, order.numel))
    index = index.flatten()
    running = _running(index.unsqueeze(1), rows, COMBINE[how])
    # The last row of each run holds its total. The others are sent to a spare place.
    is_last = index != shifted(index, 0, -1, -1)
    places, rank = ops.where(is_last, index, count), ops.arange(index.numel, index_dtype(index.numel))
    last = overwrite(ops.full([count + 1], -1, rank.dtype), 0, places, rank).narrow(0, 0, count)
    return ops.where(last.unsqueeze(1) < 0, neutral, running.take(0, ops.maximum(last, 0)))


def _stored(index: Tensor, limit: Dim) -> Tensor:
    """As a vector in memory. TensorRT would otherwise work each index out again for every element of its row."""
    places = ops.arange(index.numel, index_dtype(index.numel))
    return overwrite(ops.full(places.shape, 0, index_dtype(limit)), 0, places, index.flatten())


def _running(keys: Tensor, rows: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Joins each row with those before it that have its key. Runs never mix, so neither do their NaNs or roundings."""
    blocks = maximum(ceil_divide(keys.shape[0], _BLOCK), 1)
    keys, rows = (_in_blocks(each, blocks) for each in (keys, rows))
    for shift in (1 << i for i in range(_BLOCK.bit_length() - 1)):
        rows = ops.where(keys == shifted(keys, 1, shift, -1), combine(shifted(rows, 1, shift, 0), rows), rows)
    if bounds(blocks)[1] > 1:  # the same problem, for the ends of the blocks, tells what each block inherits
        ends = keys[:, -1]
        inherited = shifted(_running(ends, rows[:, -1], combine).narrow(0, 0, blocks), 0, 1, 0).unsqueeze(1)
        rows = ops.where(keys == shifted(ends, 0, 1, -1).unsqueeze(1), combine(inherited, rows), rows)
    return rows.flatten(0, 1)


def _in_blocks(x: Tensor, blocks: Dim) -> Tensor:
    """Padded at the end, where it is never read."""
    return x.slice([0, 0], [blocks * _BLOCK, x.shape[1]], mode="fill").reshape([blocks, _BLOCK, x.shape[1]])


def _neutral(how: str, dtype: torch.dtype) -> float:
    low, high = (-torch.inf, torch.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return {"sum": 0, "prod": 1, "amax": low, "amin": high}[how]
