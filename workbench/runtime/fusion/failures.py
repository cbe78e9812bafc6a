"""Finds the layers whose fusion would fail the build."""

from __future__ import annotations

from collections.abc import Set

from workbench.graph.program import HALVES
from workbench.network.layers import Layer, Network, Value

_MOVES = ("Shuffle", "Slice", "Concatenation")


def cast_twice(network: Network, _: Set[str]) -> dict[Layer, set[str]]:
    """TensorRT moves a cast ahead of the Gather that feeds it, and can stumble over a second one."""

    def casts(value: Value) -> int:
        readers = network.readers.get(value.name, ())
        return sum(casts(each.outputs[0]) if each.type in _MOVES else each.type == "Cast" for each in readers)

    gathered = (layer.outputs[0] for layer in network.layers if layer.type == "Gather")
    risky = {value.name for value in gathered if value.dtype in HALVES and casts(value) > 1}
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
