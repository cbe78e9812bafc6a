"""Finds the ops that must stay out of the kernel of a matrix product or convolution."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Set

import torch

from workbench.graph.sizes import Dim, Shape
from workbench.network.layers import FUSABLE, PRODUCTS, Layer, Network

Axes = dict[int, Dim]  # those of a tensor whose size is not 1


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

    def is_short(layer: Layer, varying: Axes, result: Shape) -> bool:
        """By size, since TensorRT moves a sum ahead of a transposition. A bias is told by its axis."""
        is_term = layer.attributes["op"] in ("SUM", "SUB") and varying != {1: result[1]}
        return is_term and [*varying.values()] == [result[2 if len(result) == 5 else 0]]

    return _fused_onto("Convolution", is_short, network)


def broadcast_operands(network: Network, _: Set[str]) -> dict[Layer, set[str]]:
    """A deconvolution's kernel misreads, or crashes on, any but one number or one for each channel."""
    return _fused_onto("Deconvolution", lambda _, varying, result: varying not in ({}, {1: result[1]}), network)


def _fused_onto(kind: str, is_risky: Callable[[Layer, Axes, Shape], bool], network: Network) -> dict[Layer, set[str]]:
    """The ops that the kernel of such a layer may take on, and whose other operand is broadcast in a risky way."""
    kernels: dict[str, tuple[int, Shape]] = {}  # for each value that one may compute, its layer's bit and result
    above = network.products_above  # a kernel cannot read what is computed from its own result
    found: dict[Layer, set[str]] = defaultdict(set)
    for layer in network.layers:
        result = layer.outputs[0]
        if layer.type == kind:
            kernels[result.name] = network.product_bits[layer], result.shape
        elif layer.type == "Concatenation" and len({kernels.get(each.name) for each in layer.operands}) > 1:
            continue  # only pieces of one result may be joined again in its kernel
        elif layer.type in FUSABLE and result.dtype.is_floating_point:
            for value in (each for each in layer.operands if each.name in kernels):
                bit, shape = kernels[value.name]
                combines = layer.type == "ElementWise" and value.shape == result.shape
                others = (x for x in layer.operands if combines and x.shape != value.shape and not above[x.name] & bit)
                varying = ({axis: size for axis, size in enumerate(x.shape) if size != 1} for x in others)
                if any(is_risky(layer, each, shape) for each in varying):
                    found[layer].add(value.name)
                else:
                    kernels[result.name] = bit, shape
    return found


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
