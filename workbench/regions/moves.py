"""The few ways in which a result's elements can read a source's. Each carries masks backward and forward."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import grad

from workbench.primitives.meanings import MEANINGS
from workbench.primitives.value import Value
from workbench.regions import masks
from workbench.regions.masks import Integers, Mask, Shape

_PAIRS_AT_ONCE = 1 << 20


@dataclass(eq=False)
class Reduction:
    """A variable that runs from 0 to `size` while one element of a result is computed."""

    letter: str
    size: int
    step: str = ""  # the op that it belongs to

    @property
    def name(self) -> str:
        return f"{self.letter}_{self.step}"


Steps = Mapping[Reduction, range]
Between = tuple[Any, int, int]  # a quantity, with its lowest and highest allowed value


@dataclass(eq=False)
class Read:
    """How one axis of the source is indexed, from the result's index `i` along `axis` and the reduction variable `r`.

    `index` and `when` are given arrays to make masks, and formulas to make index expressions. With no `index`, it is
    `i`, or else `r`, or else 0. What falls outside the source is not read.
    """

    axis: int | None = None
    index: Callable[[Any, Any], Any] | None = None
    over: Reduction | None = None
    when: Callable[[Any, Any], Sequence[Between]] = lambda i, r: ()

    def pairs(self, positions: Integers, sources: int, steps: Steps) -> Iterator[tuple[Integers, Integers]]:
        """These positions of the result with those that they read, a bounded number at a time."""
        assert self.index
        taps = steps.get(self.over, range(self.over.size)) if self.over else range(1)
        at_once = max(_PAIRS_AT_ONCE // max(len(positions), 1), 1)
        for start in range(0, len(taps), at_once):
            i, r = positions, np.array(taps[start : start + at_once])[:, None]
            i, r, j = np.broadcast_arrays(i, r, self.index(i, r))
            kept = (j >= 0) & (j < sources)
            for quantity, low, high in self.when(i, r):
                kept &= (quantity >= low) & (quantity <= high)
            yield i[kept], j[kept]

    def carry(self, mask: Mask, axis: int, results: int, sources: int, steps: Steps, backward: bool) -> Mask:
        found, positions = None, masks.positions(mask, axis, results) if backward else np.arange(results)
        for i, j in self.pairs(positions, sources, steps):
            part = masks.carry(mask, axis, i, j, sources) if backward else masks.carry(mask, axis, j, i, results)
            found = masks.union(found, part)
        return masks.everywhere(mask.ndim, False) if found is None else found


class ReadSoFar(Read):
    """Every position up to `i`, without listing the pairs."""

    def __init__(self, axis: int, over: Reduction) -> None:
        super().__init__(axis, lambda i, r: r, over, lambda i, r: [(i - r, 0, over.size)])

    def carry(self, mask: Mask, axis: int, results: int, sources: int, steps: Steps, backward: bool) -> Mask:
        if self.over in steps:
            return super().carry(mask, axis, results, sources, steps, backward)
        if backward:
            return np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
        return np.logical_or.accumulate(mask, axis)


@dataclass(eq=False)
class Move:
    result: Shape
    source: Shape

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        """What these elements of the result read."""
        raise NotImplementedError

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        """What reads these elements of the source."""
        raise NotImplementedError


@dataclass(eq=False)
class ByAxis(Move):
    """Each axis of the source is indexed on its own. No two of them follow the same axis of the result."""

    reads: Sequence[Read]

    @cached_property
    def followed(self) -> list[int]:
        return [read.axis for read in self.reads if read.axis is not None]

    @cached_property
    def ignored(self) -> list[int]:
        return [axis for axis in range(len(self.result)) if axis not in self.followed]

    @cached_property
    def whole(self) -> list[int]:
        """The source's axes that follow none of the result's."""
        return [axis for axis, read in enumerate(self.reads) if read.axis is None]

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        mask = masks.any_along(mask, self.ignored)
        shape = [1 if read.axis is None else mask.shape[read.axis] for read in self.reads]
        mask = mask.transpose(self.followed + self.ignored).reshape(shape)
        return self._within(self._carried(mask, steps, True), steps)

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        mask = self._carried(masks.any_along(self._within(mask, steps), self.whole), steps, False)
        places = {read.axis: axis for axis, read in enumerate(self.reads) if read.axis is not None}
        shape = [mask.shape[places[axis]] if axis in places else 1 for axis in range(len(self.result))]
        return mask.transpose([places[axis] for axis in sorted(places)] + self.whole).reshape(shape)

    def _carried(self, mask: Mask, steps: Steps, backward: bool) -> Mask:
        for axis, read in enumerate(self.reads):
            if read.index and read.axis is not None:
                mask = read.carry(mask, axis, self.result[read.axis], self.source[axis], steps, backward)
        return mask

    def _within(self, mask: Mask, steps: Steps) -> Mask:
        for axis in self.whole if steps else ():
            if (over := self.reads[axis].over) and over in steps:
                mask = mask & masks.along(np.isin(np.arange(over.size), steps[over]), axis, mask.ndim)
        return mask


class Reshape(Move):
    """The same elements in row-major order."""

    @cached_property
    def groups(self) -> list[tuple[list[int], list[int]]]:
        """The shortest runs of the result's and the source's axes that hold the same elements."""
        ours, theirs = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (self.result, self.source))
        found = []
        while ours:
            a, b = [ours.pop(0)], [theirs.pop(0)]
            while gap := math.prod(self.result[i] for i in a) - math.prod(self.source[i] for i in b):
                (a if gap < 0 else b).append((ours if gap < 0 else theirs).pop(0))
            found.append((a, b))
        return found

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        return _regrouped(mask, self.result, self.source, self.groups)

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        return _regrouped(mask, self.source, self.result, [(b, a) for a, b in self.groups])


def _regrouped(mask: Mask, old: Shape, new: Shape, groups: Iterable[tuple[list[int], list[int]]]) -> Mask:
    shape, was_split = [1] * len(new), False
    for before, after in groups:
        if any(mask.shape[axis] > 1 for axis in before):
            mask, was_split = masks.spelled_out(mask, old, before), was_split or len(after) > 1
            for axis in after:
                shape[axis] = new[axis]
    return masks.compact(mask.reshape(shape)) if was_split else mask.reshape(shape)


@dataclass(eq=False)
class Gate(Move):
    """Each element reads its own place, where `open` holds."""

    open: Mask

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        return masks.compact(np.asarray(mask & self.open))

    forward = backward


@dataclass(eq=False)
class Indexed(Move):
    """One axis is read at the positions in `index`, which holds `table`. With no table they could be anywhere."""

    axis: int
    index: Value
    index_shape: Shape
    table: Integers | None

    def _fetch(self, mask: Mask) -> Mask:
        if self.table is None or mask.shape[self.axis] == 1:
            return masks.any_along(mask, [self.axis])
        return np.take_along_axis(mask, self.table, self.axis)

    def _put(self, mask: Mask, size: int) -> Mask:
        if self.table is None:
            return masks.any_along(mask, [self.axis])
        mask, table = np.broadcast_arrays(mask, self.table)
        places = list(np.nonzero(mask))
        places[self.axis] = table[mask]
        result = np.zeros((*mask.shape[: self.axis], size, *mask.shape[self.axis + 1 :]), bool)
        result[tuple(places)] = True
        return masks.compact(result)


class Gather(Indexed):
    def backward(self, mask: Mask, steps: Steps) -> Mask:
        return self._put(mask, self.source[self.axis])

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        return self._fetch(mask)


class Scatter(Indexed):
    """An element reads those whose index names it."""

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        return self._fetch(mask)

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        return self._put(mask, self.result[self.axis])


@dataclass(eq=False)
class MaskedProduct(Move):
    """The right side of a matrix product whose left side is zero outside `open`."""

    open: Mask
    over: Reduction

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        return _product(self._open(steps).swapaxes(-1, -2), mask)

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        return _product(self._open(steps), mask)

    def _open(self, steps: Steps) -> Mask:
        return self.open & np.isin(np.arange(self.over.size), steps[self.over]) if self.over in steps else self.open


def _product(a: Mask, b: Mask) -> Mask:
    if 1 in (a.shape[-1], b.shape[-2]):
        return masks.compact(masks.any_along(a, [-1]) & masks.any_along(b, [-2]))
    return masks.compact(np.matmul(a.astype(np.float32), b.astype(np.float32)) > 0)


@dataclass(eq=False)
class MaskedConvolution(Move):
    """The input of a convolution whose weight is zero outside `open`. Convolving the masks counts the reads."""

    open: Mask  # of the weight's full shape
    settings: Mapping[str, Any]
    unmasked: Sequence[Move]
    over: Sequence[Reduction]  # one for each axis of the weight after its first

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        counts = getattr(grad, f"conv{mask.ndim - 2}d_input")(
            self.source, self._weight(steps), _ones(mask, self.result), **self.settings
        )
        return masks.compact((counts > 0.5).numpy())

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        counts = MEANINGS["convolution"](_ones(mask, self.source), self._weight(steps), **self.settings)
        return masks.compact((counts > 0.5).numpy())

    def _weight(self, steps: Steps) -> torch.Tensor:
        kept = self.open
        for axis, over in enumerate(self.over, 1):
            if over in steps:
                kept = kept & masks.along(np.isin(np.arange(over.size), steps[over]), axis, kept.ndim)
        return _ones(kept, kept.shape)


def _ones(mask: Mask, shape: Shape) -> torch.Tensor:
    return torch.from_numpy(np.broadcast_to(mask, shape).astype(np.float32, order="C"))
