"""Finds the values that a reduction's kernel would take for others.

Such a kernel also computes the ops just ahead of the reduction and behind it. It keeps the values that it has computed,
and may use one where it needs the same tensor at another position.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set

from workbench.graph.sizes import Shape
from workbench.network.layers import FUSABLE, PRODUCTS, Layer, Network, Value

_IN_KERNEL = (*FUSABLE, "Select", "Gather", "SoftMax", "Normalization")
_COMBINING = ("ElementWise", "Select")
_REDUCTIONS = ("Reduce", "SoftMax", "Normalization", "TopK", "Cumulative", "Pooling")


def rereads(network: Network, constants: Set[str]) -> dict[Layer, set[str]]:
    """Ahead of a reduction, `x + shifted(x)` would be `x + x`. Sets of values are integers, with a bit for each."""
    reduced = network.ahead_of(_reduces, _IN_KERNEL) - constants
    shared = {name: 1 << i for i, name in enumerate(name for name in reduced if len(network.readers[name]) > 1)}
    sources: dict[str, int] = defaultdict(int, shared)  # those of them that one kernel may compute a value from
    shifts: dict[str, set[str]] = defaultdict(set)  # the values on the way whose elements were moved
    risky: set[str] = set()
    for layer in network.layers:
        name, operands = layer.outputs[0].name, [value.name for value in layer.operands]
        if name not in reduced or layer.type not in _IN_KERNEL:
            continue
        for operand in operands:
            sources[name] |= sources[operand]
            shifts[name] |= shifts[operand] - risky
        for shift in shifts[name] if layer.type in _COMBINING else ():
            if any(sources[shift] & sources[each] for each in operands if shift not in shifts[each]):
                risky.add(shift)
        if sources[name] and _shifts(layer):
            shifts[name].add(name)
    return {reader: risky for name in risky for reader in network.readers[name]}


def broadcasts(network: Network, constants: Set[str]) -> dict[Layer, set[str]]:
    """Behind a reduction, the values that it kept are misplaced if they are broadcast to a shape it did not read."""
    shapes_read: dict[str, set[Shape]] = defaultdict(set)  # by the reductions whose kernel may compute a value
    found: dict[Layer, set[str]] = defaultdict(set)
    for layer in network.layers:
        result = layer.outputs[0]
        if _reduces(layer) and result.name not in constants:
            shapes_read[result.name] = {_extents(layer.operands[0])}
        elif layer.type in (*FUSABLE, "Select") and not layer.is_shape:
            for value in layer.operands:
                if shapes_read[value.name] - {_extents(result)} and _broadcasts(layer, value):
                    found[layer].add(value.name)
                else:
                    shapes_read[result.name] |= shapes_read[value.name]
    return found


def _reduces(layer: Layer) -> bool:
    """TensorRT makes a reduction of a product with a vector."""
    if layer.type == "MatrixMultiply":
        return 1 in layer.outputs[0].shape[-2:]
    return layer.type in _REDUCTIONS or (layer.type in PRODUCTS and layer.attributes["num_output_maps"] == 1)


def _shifts(layer: Layer) -> bool:
    """By a concatenation, a padding in front, or a reshape that only moves axes of size 1. Others are told apart."""
    if layer.type == "Slice":
        return layer.attributes["mode"] == "FILL" and any(first < 0 for first in layer.attributes.get("start", [-1]))
    if layer.type == "Shuffle":
        return () != _extents(layer.outputs[0]) == _extents(layer.operands[0])
    return layer.type == "Concatenation" and not layer.is_shape


def _broadcasts(layer: Layer, value: Value) -> bool:
    sizes = zip(value.shape, layer.outputs[0].shape, strict=False)
    return layer.type in (*_COMBINING, "Slice") and any(old == 1 != new for old, new in sizes)


def _extents(value: Value) -> Shape:
    return tuple(size for size in value.shape if size != 1)
