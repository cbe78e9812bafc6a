"""Boolean masks that store an axis at size 1 when nothing changes along it, and broadcast to their tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]
Shape = tuple[int, ...]


def everywhere(rank: int, value: bool = True) -> Mask:
    return np.full((1,) * rank, value)


def along(vector: NDArray[Any], axis: int, rank: int) -> NDArray[Any]:
    return vector.reshape([-1 if each == axis else 1 for each in range(rank)])


def first(array: NDArray[Any], axis: int) -> NDArray[Any]:
    return array[(slice(None),) * axis + (slice(1),)]


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """Shrinks each axis along which nothing changes. Counting rules most axes out, faster than comparing does."""
    for axis, step in enumerate(array.strides):
        array = array if step else first(array, axis)
    count = np.count_nonzero(array)
    for axis, size in enumerate(array.shape):
        if size > 1 and count % size == 0:
            head = first(array, axis)
            if np.count_nonzero(head) * size == count and (not count or (array == head).all()):
                array, count = head.copy(), count // size
    return np.asarray(array)


def spelled_out(array: NDArray[Any], shape: Sequence[int], axes: Iterable[int]) -> NDArray[Any]:
    """With `axes` at their full size."""
    wanted = list(array.shape)
    for axis in axes:
        wanted[axis] = shape[axis]
    return array if tuple(wanted) == array.shape else np.broadcast_to(array, wanted)


def any_along(mask: Mask, axes: Iterable[int]) -> Mask:
    varying = tuple(axis for axis in axes if mask.shape[axis] > 1)
    return np.asarray(mask.any(varying, keepdims=True)) if varying else mask


def positions(mask: Mask, axis: int, size: int) -> Integers:
    """The indices along one axis at which anything is set."""
    rows = np.moveaxis(mask, axis, 0)
    return np.flatnonzero(np.broadcast_to(rows.reshape(len(rows), -1).any(1), size))


def union(a: Mask | None, b: Mask) -> Mask:
    return b if a is None or a is b else compact(np.asarray(a | b))


def carry(mask: Mask, axis: int, origins: Integers, ends: Integers, size: int) -> Mask:
    """Along one axis, sets `ends[n]` where `origins[n]` is set. The result has `size` elements there."""
    if mask.shape[axis] == 1:
        reached = np.zeros(size, bool)
        reached[ends] = True
        return mask if reached.all() else mask & along(reached, axis, mask.ndim)
    rows = np.moveaxis(mask, axis, 0)
    used = np.isin(origins, positions(mask, axis, len(rows)), kind="table")
    order = np.argsort(ends[used], kind="stable")
    origins, ends = origins[used][order], ends[used][order]
    result = np.zeros((size, *rows.shape[1:]), bool)
    starts = np.flatnonzero(np.diff(ends, prepend=-1))
    result[ends[starts]] = np.logical_or.reduceat(rows[origins], starts) if len(starts) < len(ends) else rows[origins]
    return np.moveaxis(result, 0, axis)
