"""Finds the layers whose fusion would fail the build."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Set

from workbench.graph.program import HALVES
from workbench.network.layers import Layer, Network

_MOVES = ("Shuffle", "Slice", "Concatenation")


def shared_gathers(network: Network, _: Set[str]) -> dict[Layer, set[str]]:
    """TensorRT moves a cast ahead of the Gather that feeds it. If that has another use, it can fail or crash."""
    cast: set[str] = set()
    uses: Counter[str] = Counter()  # counted up to 2, looking through the layers that only move values
    for layer in reversed(network.layers):
        result, moves = layer.outputs[0].name, layer.type in _MOVES
        for value in layer.operands:
            uses[value.name] += min(uses[result], 2) if moves else 1
            if layer.type == "Cast" or (moves and result in cast):
                cast.add(value.name)
    twins: dict[Hashable, set[str]] = defaultdict(set)  # TensorRT makes one of equal gathers, as guards are
    for layer in network.layers:
        if layer.type == "Gather" and (gathered := layer.outputs[0]).dtype in HALVES:
            source = layer.operands[0]
            twins[source.name if gathered.shape == source.shape else layer].add(gathered.name)
    risky = {name for names in twins.values() if sum(uses[each] for each in names) > 1 for name in names} & cast
    return {reader: risky for name in risky for reader in network.readers[name]}


def scalar_biases(network: Network, constants: Set[str]) -> dict[Layer, set[str]]:
    """TensorRT takes one number that is added to a reshaped convolution for its bias, and then rejects its rank."""
    convolved = {layer.outputs[0].name for layer in network.layers if layer.type in ("Convolution", "Deconvolution")}
    reshaped: set[str] = set()
    found = {}
    for layer in network.layers:
        operands = {value.name for value in layer.operands}
        is_scalar = any(value.name in constants and set(value.shape) == {1} for value in layer.operands)
        if layer.type == "ElementWise" and layer.attributes["op"] in ("SUM", "SUB") and is_scalar:
            found[layer] = operands & reshaped
        elif (layer.type == "Shuffle" and operands & (convolved | reshaped)) or (
            layer.type == "ElementWise" and operands & reshaped and operands & constants
        ):
            reshaped.add(layer.outputs[0].name)
    return found
