"""Which weights stay outside the plan, and reach the engine as inputs that are bound once.

TensorRT copies every weight that it is given several times while it builds. For most large ones it gains nothing in
return, so leaving them out halves the build, and lets one plan serve any values.
"""

from __future__ import annotations

from collections import Counter, defaultdict

import torch

from workbench.graph.sizes import evaluate, product
from workbench.network.layers import Layer, Network, Value

_LARGE = 1 << 18  # elements
# Projections that TensorRT can merge stay inside up to this many elements in all. Larger ones gain nothing by merging.
_MERGEABLE_LIMIT = 1 << 26


def separate(network: Network) -> tuple[Network, dict[str, torch.Tensor]]:
    """The network without those weights, and a copy of each by the name of the input that takes its place."""
    readers: dict[str, list[Layer]] = defaultdict(list)
    origin: dict[str, str] = {}  # looking through casts
    for layer in network.layers:
        if layer.type == "Cast":
            origin[layer.outputs[0].name] = origin.get(layer.operands[0].name, layer.operands[0].name)
            continue
        for value in layer.operands:
            readers[origin.get(value.name, value.name)].append(layer)
    products = [layer for layer in network.layers if layer.type == "MatrixMultiply"]
    sharing = Counter(origin.get(name := layer.operands[0].name, name) for layer in products)

    def is_mergeable(layer: Layer) -> bool:
        """Whether it is one of several products of one tensor, such as Q, K and V, or is cut into those."""
        if layer.type != "MatrixMultiply":
            return False
        if sharing[origin.get(name := layer.operands[0].name, name)] > 1:
            return True
        while len(after := readers[layer.outputs[0].name]) == 1 and after[0].type in ("ElementWise", "Shuffle"):
            layer = after[0]
        return any(each.type == "Slice" for each in after)

    results = {value.name for value in network.outputs.values()}
    large = {
        layer: any(map(is_mergeable, readers[value.name]))
        for layer in network.layers
        if layer.type == "Constant"
        and _elements(value := layer.outputs[0]) >= _LARGE
        and value.name not in results
        and all(reader.type in ("MatrixMultiply", "Gather") for reader in readers[value.name])
    }
    merges = sum(_elements(layer.outputs[0]) for layer, mergeable in large.items() if mergeable) <= _MERGEABLE_LIMIT
    outside = {layer for layer, mergeable in large.items() if not (mergeable and merges)}
    weights = {layer.outputs[0].name: _copy(layer.attributes["weights"].tensor) for layer in large if layer in outside}
    return Network([layer for layer in network.layers if layer not in outside], network.outputs), weights


def _elements(value: Value) -> int:
    return evaluate(product(value.shape))


def _copy(weight: torch.Tensor) -> torch.Tensor:
    """So that the engine keeps its values when the model's change."""
    device = "cuda" if torch.cuda.is_available() and not weight.is_cuda else weight.device
    return weight.to(device).clone(memory_format=torch.contiguous_format)
