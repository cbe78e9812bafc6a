"""A network with fewer of its repeated blocks. It computes something else, nearly always with the same kernels."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from workbench.network.layers import PRODUCTS, Layer, Network, Value

_BLOCKS_KEPT = 2  # the first often gets other kernels than the rest
_PERIODS_TRIED = 16


def shortened(network: Network) -> Network:
    # Constants and sizes are shared, so only the first block holds them.
    steady = [layer for layer in network.layers if layer.type != "Constant" and not layer.is_shape]
    stand_ins: dict[str, Value] = {}
    for start, period, count in _repeats(steady):
        kept = start + period * (_BLOCKS_KEPT - 1)
        blocks = steady[kept + period : start + period * count]
        for gone, like in zip(blocks, itertools.cycle(steady[kept : kept + period])):
            stand_ins |= {old.name: new for old, new in zip(gone.outputs, like.outputs, strict=True)}
    return Network.link(network.layers, stand_ins, network.outputs)


def _repeats(layers: Sequence[Layer]) -> Iterator[tuple[int, int, int]]:
    """The start, period and number of blocks of each stretch that repeats itself. Longer ones come first."""
    looks = [hash(repr(layer)) for layer in layers]
    last: dict[int, int] = {}
    gaps: Counter[int] = Counter()
    for position, (layer, look) in enumerate(zip(layers, looks, strict=True)):
        if layer.type in PRODUCTS:
            gaps[position - last.get(look, position)] += 1
            last[look] = position
    del gaps[0]
    found = []
    for period, _ in gaps.most_common(_PERIODS_TRIED):
        start = 0
        for is_same, run in itertools.groupby(a == b for a, b in zip(looks, looks[period:], strict=False)):
            length = sum(1 for _ in run)
            if is_same and (count := length // period + 1) > _BLOCKS_KEPT:
                found.append((start, period, count))
            start += length
    taken: set[int] = set()
    for start, period, count in sorted(found, key=lambda each: -each[1] * each[2]):
        if taken.isdisjoint(stretch := range(start, start + period * count)):
            taken.update(stretch)
            yield start, period, count
