"""Keeps TensorRT for RTX from fusing a sum into a product whose kernel would read the other term too early.

From compute capability 9.0 on, a kernel starts before the one ahead of it has ended. The kernel of a matrix product or
convolution waits before it reads its two factors, but not before it reads what an op fused onto its end needs, such as
a residual. If the kernel ahead is still writing that tensor, the result is wrong in some calls. A fence, which changes
no value, leaves such an op to a kernel of its own, and those do wait.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from workbench.network import ops
from workbench.network.block import Block
from workbench.network.layers import PRODUCTS, Layer, Network, Value
from workbench.network.tensor import Tensor

_FUSABLE = ("ElementWise", "Activation", "Unary", "Cast", "Shuffle", "Slice", "Concatenation")


def add(network: Network, constants: Set[str] = frozenset()) -> Network:
    """`constants` names any that are made outside `network`. Sets of products are integers, with a bit for each."""
    products = [layer for layer in network.layers if layer.type in PRODUCTS]
    bits = {layer: 1 << position for position, layer in enumerate(products)}
    constant = set(constants)
    for layer in network.layers:
        if all(value.name in constant for value in layer.operands):
            constant.update(value.name for value in layer.outputs)
    scores = sum(bits[layer] for layer in products if not any(value.name in constant for value in layer.operands))
    settled_for, attended = _settled_for(network, bits), _ahead_of_softmax(network)
    above: dict[str, int] = defaultdict(int)  # the products that a value is computed from
    fusable: dict[str, int] = defaultdict(int)  # those among them whose kernel may compute it
    layers: list[Layer] = []

    def is_at_risk(value: Value, layer: Layer) -> bool:
        def exposed(other: Value) -> int:
            # A mask joins the scores in the kernel of the softmax, and a fence would split attention up.
            is_mask = layer.outputs[0].name in attended and not fusable[other.name]
            return fusable[value.name] & ~(settled_for[other.name] | above[other.name] | scores * is_mask)

        return any(exposed(other) for other in layer.operands if other.name not in constant)

    for layer in network.layers:
        is_fusable = layer.type in _FUSABLE and layer.outputs[0].dtype.is_floating_point
        combines = is_fusable and layer.type == "ElementWise"
        risky = {value.name for value in layer.operands if combines and is_at_risk(value, layer)}
        for output in layer.outputs:
            above[output.name] = fusable[output.name] = bits.get(layer, 0)
            for value in _read(layer):
                above[output.name] |= above[value.name]
                fusable[output.name] |= fusable[value.name] if is_fusable and value.name not in risky else 0
        layers += _fenced(layer, risky) if risky else [_within(layer, constant) if layer.type == "Loop" else layer]
    return Network(layers, network.outputs)


def _fenced(layer: Layer, risky: set[str]) -> list[Layer]:
    """The fence puts NaN in place of NaN. TensorRT neither sees through that nor fuses it onto a product."""
    with Block(f"{layer.name}/fence", {}).active() as block:
        inputs = [ops.where(x.isnan(), math.nan, x) if x.name in risky else x for x in map(Tensor.of, layer.operands)]
    return [*(replace(each, step=layer.step) for each in block.layers), replace(layer, inputs=tuple(inputs))]


def _within(loop: Layer, constants: Set[str]) -> Layer:
    body = loop.attributes["body"]
    return replace(loop, attributes=loop.attributes | {"body": replace(body, network=add(body.network, constants))})


def _settled_for(network: Network, bits: dict[Layer, int]) -> dict[str, int]:
    """For each value, the products that it reaches through another product. That one has waited for it."""
    below: dict[str, int] = defaultdict(int)
    settled: dict[str, int] = defaultdict(int)
    for layer in reversed(network.layers):
        for value in _read(layer):
            for output in layer.outputs:
                below[value.name] |= below[output.name] | bits.get(layer, 0)
                settled[value.name] |= (below if layer in bits else settled)[output.name]
    return settled


def _ahead_of_softmax(network: Network) -> set[str]:
    found: set[str] = set()
    for layer in reversed(network.layers):
        if layer.type == "SoftMax" or (layer.type in (*_FUSABLE, "Select") and layer.outputs[0].name in found):
            found.update(value.name for value in layer.operands)
    return found


def _read(layer: Layer) -> list[Value]:
    return [] if layer.type == "Shape" else layer.operands
