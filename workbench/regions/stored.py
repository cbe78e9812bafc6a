"""A small model's dependence as plain data, so that a saved page can answer without Python.

Each move becomes hops: lists of positions that read each other. They follow from shapes and from numbers in the model's
code, never from a weight's or an input's values. extensions/src/view/regions/stored.ts carries masks along them.
"""

from __future__ import annotations

import base64
import contextlib
import math
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.graph import sizes
from workbench.graph.program import specs
from workbench.regions import dependence, masks, rules
from workbench.regions.dependence import Dependence
from workbench.regions.facts import Trust, is_mask
from workbench.regions.masks import Integers, Shape
from workbench.regions.moves import ByAxis, Gate, Gather, MaskedConvolution, MaskedProduct, Move, Reshape, Scatter
from workbench.trace import schema

if TYPE_CHECKING:
    from workbench.conversion import Conversion

MAX_ELEMENTS = 1_000_000  # of the inputs and the ops' results together
MAX_OPS = 1000
MAX_PAIRS = 500_000
_NO_WEIGHTS = "A saved trace holds no weights, so masks and indices that the model keeps as weights are not followed."


class Hop(NamedTuple):
    """Seen as [outer, results, inner], the place `ours[n]` reads `theirs[n]` of [outer, sources, inner]."""

    results: int
    sources: int
    inner: int
    ours: Integers
    theirs: Integers


def record(conversion: Conversion) -> schema.Regions | None:
    """None for a model past the limits."""
    program = conversion.program
    known = program.signature.check(program.examples)
    shapes = [spec.shape for name, node in program.nodes.items() if name not in program.weights for spec in specs(node)]
    total = sum(math.prod(_at(size, known) for size in shape) for shape in shapes)
    if total <= MAX_ELEMENTS and len(program.ops) <= MAX_OPS:
        # An op that cannot be lowered or run must not cost the user the rest of the trace. c.region says what failed.
        with contextlib.suppress(Exception):
            has_masks = any(weight.numel() > 1 and is_mask(weight) for weight in program.weights.values())
            return _record(dependence.of(conversion, Trust.CODE), _NO_WEIGHTS if has_masks else None)
    return None


def _at(size: sizes.Dim | None, known: dict[str, int]) -> int:
    return 1 if size is None or any(each.from_data for each in sizes.symbols(size)) else sizes.evaluate(size, known)


def _record(graph: Dependence, note: str | None) -> schema.Regions | None:
    numbers: dict[Hashable, int] = {
        each.value: i for i, each in enumerate(x for x in graph.tensors.values() if x.kind == "input")
    }
    hops: dict[tuple[int, int, int, str], int] = {}
    edges: list[schema.RegionEdge] = []
    pairs = 0
    for edge in graph.edges:
        if edge.source not in numbers:
            continue
        route = []
        for hop in (hop for move in edge.moves for hop in _hops(move)):
            if (key := (hop.results, hop.sources, hop.inner, _packed(hop))) not in hops:
                hops[key], pairs = len(hops), pairs + len(hop.ours)
            if pairs > MAX_PAIRS:
                return None
            route.append(hops[key])
        edges.append(
            {"result": numbers.setdefault(edge.result, len(numbers)), "source": numbers[edge.source], "hops": route}
        )
        if edge.note:
            edges[-1]["note"] = f"{edge.step}: {edge.note.replace(rules.FOLLOW, '').strip()}"
        elif any(isinstance(move, MaskedConvolution) for move in edge.moves):
            edges[-1]["note"] = f"{edge.step}: has masked taps, which a saved trace covers too."
    named = [each for each in graph.tensors.values() if each.value in numbers]
    return {
        "shapes": {each.name: list(each.shape) for each in named},
        "numbers": {each.name: numbers[each.value] for each in named},
        "hops": [{"results": a, "sources": b, "inner": inner, "pairs": text} for a, b, inner, text in hops],
        "edges": edges,
        "note": note,
    }


def _packed(hop: Hop) -> str:
    """Differences repeat, so they compress."""
    return base64.b64encode(np.diff([hop.ours, hop.theirs], prepend=0).astype("<i4").tobytes()).decode()


def _hops(move: Move) -> Iterator[Hop]:
    match move:
        case Reshape():
            return
        case ByAxis():
            yield from _by_axis(move)
        case MaskedConvolution():
            yield from (hop for plain in move.unmasked for hop in _hops(plain))
        case Gate():
            first, last = _span(move.open.shape)
            places = np.flatnonzero(masks.spelled_out(move.open, move.result, range(first, last)))
            yield _between(move.result, move.source, first, last, places, places)
        case Gather():
            yield from _gathered(move.result, move.source, move.axis, move.table)
        case Scatter():
            for hop in reversed(list(_gathered(move.source, move.result, move.axis, move.table))):
                yield Hop(hop.sources, hop.results, hop.inner, hop.theirs, hop.ours)
        case MaskedProduct():
            rank, rows, length = len(move.result), move.result[-2], move.source[-2]
            first = _span(move.open.shape, rank - 2)[0]
            shape = (*move.result[:-1], length)
            batch, i, k = np.nonzero(masks.spelled_out(move.open, shape, range(first, rank)).reshape(-1, rows, length))
            yield _between(move.result, move.source, first, rank - 1, batch * rows + i, batch * length + k)
        case _:
            raise TypeError(move)


def _span(shape: Shape, *more: int) -> tuple[int, int]:
    """The run of axes outside which all sizes are 1."""
    axes = [*more, *(axis for axis, size in enumerate(shape) if size > 1)]
    return min(axes, default=0), max(axes, default=-1) + 1


def _between(result: Shape, source: Shape, first: int, last: int, ours: Integers, theirs: Integers) -> Hop:
    return Hop(math.prod(result[first:last]), math.prod(source[first:last]), math.prod(result[last:]), ours, theirs)


def _whole(results: int, sources: int, inner: Shape) -> Iterator[Hop]:
    if results > 1:
        yield Hop(results, 1, math.prod(inner), np.arange(results), np.zeros(results, int))
    if sources > 1:
        yield Hop(1, sources, math.prod(inner), np.zeros(sources, int), np.arange(sources))


def _gathered(result: Shape, source: Shape, axis: int, table: Integers | None) -> Iterator[Hop]:
    if table is None:
        yield from _whole(result[axis], source[axis], result[axis + 1 :])
        return
    first, last = _span(table.shape, axis)
    table = masks.spelled_out(table, result, range(first, last)).reshape(result[first:last])
    places = np.arange(math.prod(source[first:last])).reshape(source[first:last])
    yield _between(
        result, source, first, last, np.arange(table.size), np.take_along_axis(places, table, axis - first).ravel()
    )


def _by_axis(move: ByAxis) -> Iterator[Hop]:
    for axis in move.ignored:
        yield from _whole(move.result[axis], 1, move.result[axis + 1 :])
    order = [axis for axis in move.followed if move.result[axis] > 1]
    if moved := [place for place, axis in enumerate(sorted(order)) if axis != order[place]]:
        shape, first, last = tuple(move.result[axis] for axis in sorted(order)), moved[0], moved[-1] + 1
        places = np.arange(math.prod(shape[first:last])).reshape(shape[first:last])
        ours = places.transpose([sorted(order).index(axis) - first for axis in order[first:last]])
        yield _between(shape, shape, first, last, ours.ravel(), places.ravel())
    before = tuple(1 if read.axis is None else move.result[read.axis] for read in move.reads)
    for axis, (read, size) in enumerate(zip(move.reads, move.source, strict=True)):
        if read.axis is None:
            yield from _whole(1, size, before[axis + 1 :])
        elif read.index:
            ours, theirs = map(np.concatenate, zip(*read.pairs(np.arange(before[axis]), size, {}), strict=True))
            yield Hop(before[axis], size, math.prod(before[axis + 1 :]), ours, theirs)
