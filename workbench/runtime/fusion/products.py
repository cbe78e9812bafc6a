"""Finds the ops that must stay out of the kernel of a matrix product or convolution."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set

import torch

from workbench.graph.sizes import Shape
from workbench.network.layers import FUSABLE, PRODUCTS, Layer, Network


def second_casts(network: Network, constants: Set[str]) -> dict[Layer, set[str]]:
    """A product's kernel that ends in two casts stores the result of the first, as if it were that of the second."""
    accumulating, in_kernel = _accumulating_casts(network), _in_kernel(network)
    just_cast: set[str] = set()
    found = {}
    for layer in network.layers:
        result, follows_cast = layer.outputs[0], any(value.name in just_cast for value in layer.operands)
        if layer.type == "Cast" and layer not in accumulating and layer.operands[0].name in in_kernel:
            if _pools_what_is_stored(layer, network, constants):
                continue
            if follows_cast or not result.dtype.is_floating_point:  # a fence needs floats, so it cannot come later
                found[layer] = {layer.operands[0].name}
            else:
                just_cast.add(result.name)
        elif follows_cast and layer.type in ("Shuffle", "Slice", "Concatenation"):
            just_cast.add(result.name)
        elif follows_cast and layer.type == "ElementWise" and result.dtype is not torch.float32:
            # TensorRT drops such as `* 1`. Around float32, the casts then cancel.
            just_cast.update(result.name for value in layer.operands if value.name in constants)
    return found


def _pools_what_is_stored(cast: Layer, network: Network, constants: Set[str]) -> bool:
    """As in squeeze-and-excitation, where a fence is slow. The kernel has one result, so it ends before the cast."""
    after = {layer.type for layer in network.readers.get(cast.outputs[0].name, ())}
    return after in ({"Reduce"}, {"Pooling"}) and any(
        layer.type == "ElementWise" and constants.isdisjoint(value.name for value in layer.operands)
        for layer in network.readers[cast.operands[0].name]
    )


def _accumulating_casts(network: Network) -> set[Layer]:
    """Those that only ask for a float16 product to add up in float32. They are in no kernel."""
    found: set[Layer] = set()
    for product in (layer for layer in network.layers if layer.type == "MatrixMultiply"):
        before = [network.makers.get(value.name) for value in product.operands]
        widening = [each for each in before if each and each.type == "Cast" and each.operands[0].dtype is torch.float16]
        after = network.readers.get(product.outputs[0].name, [])
        if [each.type for each in after] == ["Shuffle"]:  # of a vector
            after = network.readers.get(after[0].outputs[0].name, [])
        if len(widening) == 2 and [each.attributes.get("to_type") for each in after] == [torch.float16]:
            found.update(widening, after)
    return found


def short_residuals(network: Network, _: Set[str]) -> dict[Layer, set[str]]:
    """A convolution takes a term with one number for each sample, or each frame in 3D, as a whole residual."""
    convolved: dict[str, Shape] = {}  # for each value that a convolution's kernel may compute, the shape of its result
    found: dict[Layer, set[str]] = defaultdict(set)
    for layer in network.layers:
        result, is_sum = layer.outputs[0], layer.attributes.get("op") in ("SUM", "SUB")
        if layer.type == "Convolution":
            convolved[result.name] = result.shape
        elif layer.type in FUSABLE and result.dtype.is_floating_point:
            for value in (each for each in layer.operands if each.name in convolved):
                terms = (each.shape for each in layer.operands if is_sum and each.shape != value.shape)
                if any(_is_short(term, convolved[value.name]) for term in terms):
                    found[layer].add(value.name)
                else:
                    convolved[result.name] = convolved[value.name]
    return found


def _is_short(term: Shape, result: Shape) -> bool:
    """By size, since TensorRT moves a sum ahead of a transposition. A bias is told by its axis."""
    varying = [(axis, size) for axis, size in enumerate(term) if size != 1]
    return len(varying) == 1 and varying[0] != (1, result[1]) and varying[0][1] == result[2 if len(result) == 5 else 0]


def slow_activations(network: Network, _: Set[str]) -> dict[Layer, set[str]]:
    """This one is for speed: GELU slows a product's kernel by more than a kernel of its own takes."""
    in_kernel = _in_kernel(network)
    gelus = (layer for layer in network.layers if layer.attributes.get("type") == "GELU_ERF")
    return {layer: {layer.operands[0].name} & in_kernel for layer in gelus}


def _in_kernel(network: Network) -> set[str]:
    """The floats that a product's kernel may compute."""
    found: set[str] = set()
    for layer in network.layers:
        joins = layer.type in FUSABLE and any(value.name in found for value in layer.operands)
        if (layer.type in PRODUCTS or joins) and layer.outputs[0].dtype.is_floating_point:
            found.add(layer.outputs[0].name)
    return found
