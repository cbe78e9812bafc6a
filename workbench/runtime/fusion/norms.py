"""Finds the constants that a group norm's kernel would misread.

TensorRT makes one such kernel of a norm over rows, the reshape behind it, and a constant factor and term that follow.
It computes `norm * factor[channel] + term[channel]`, whatever their order and shapes were. Where each group is one
channel, it can take the first channel's for all.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from workbench.graph.sizes import Shape
from workbench.network.layers import Layer, Network, Value

_LOOKED_THROUGH = ("Shuffle", "Slice", "Concatenation", "Cast", "Unary", "ElementWise")  # each may cancel out
_FOLDED = ("PROD", "DIV", "SUM", "SUB")


class _Kernel(NamedTuple):
    rows: Shape  # what it normalizes
    room: tuple[str, ...] = ("PROD", "SUM")  # the ops that it can still take, in order

    def takes(self, op: str, constant: Value, shape: Shape) -> bool:
        axes = [axis for axis, size in enumerate(constant.shape) if size != 1]
        return op in self.room and (not axes or (axes == [1] and shape[1:2] != self.rows[1:2]))


def misread_constants(network: Network, constants: Set[str]) -> dict[Layer, set[str]]:
    """Also those behind a norm's own weight and bias, since TensorRT drops these where they are 1 and 0."""
    kernels: dict[str, _Kernel] = {}  # by the values that they may compute
    found = {}
    for layer in network.layers:
        result, varying = layer.outputs[0], {value.name for value in layer.operands} - constants
        if layer.type == "Normalization" and layer.operands[1].shape[-1] == 1:
            kernels[result.name] = _Kernel(result.shape)
        elif layer.type in _LOOKED_THROUGH and len(varying) == 1 and result.dtype.is_floating_point:
            if (kernel := kernels.get(min(varying))) is None:
                continue
            op, constant = layer.attributes.get("op"), next((x for x in layer.operands if x.name in constants), None)
            if op not in _FOLDED or constant is None or result.shape == kernel.rows:
                kernels[result.name] = kernel
            elif kernel.takes(op, constant, result.shape):
                kernels[result.name] = kernel._replace(room=kernel.room[kernel.room.index(op) + 1 :])
            else:
                found[layer] = varying
    return found
