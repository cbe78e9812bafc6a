"""Finds the sums that TensorRT for RTX would fuse into a product whose kernel reads the other term too early.

From compute capability 9.0 on, a kernel starts before the one ahead of it has ended. The kernel of a matrix product or
convolution waits before it reads its two factors, but not before it reads what an op fused onto its end needs, such as
a residual. If the kernel ahead is still writing that tensor, the result is wrong in some calls. Other kernels do wait.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set

from workbench.network.layers import FUSABLE, Layer, Network, Value


def early_reads(network: Network, constant: Set[str]) -> dict[Layer, set[str]]:
    """The operands of each layer that need a fence."""
    bits, above = network.product_bits, network.products_above
    scores = sum(bit for layer, bit in bits.items() if not any(value.name in constant for value in layer.operands))
    settled_for = _settled_for(network, bits)
    attended = network.ahead_of(lambda layer: layer.type == "SoftMax", (*FUSABLE, "Select"))
    fusable: dict[str, int] = defaultdict(int)  # the products whose kernel may compute a value
    found = {}

    def is_at_risk(value: Value, layer: Layer) -> bool:
        def exposed(other: Value) -> int:
            # A mask joins the scores in the kernel of the softmax, and a fence would split attention up.
            is_mask = layer.outputs[0].name in attended and not fusable[other.name]
            return fusable[value.name] & ~(settled_for[other.name] | above[other.name] | scores * is_mask)

        return any(exposed(other) for other in layer.operands if other.name not in constant)

    for layer in network.layers:
        is_fusable = layer.type in FUSABLE and layer.outputs[0].dtype.is_floating_point
        combines = is_fusable and layer.type == "ElementWise"
        risky = found[layer] = {value.name for value in layer.operands if combines and is_at_risk(value, layer)}
        for output in layer.outputs:
            fusable[output.name] = bits.get(layer, 0)
            for value in layer.read:
                fusable[output.name] |= fusable[value.name] if is_fusable and value.name not in risky else 0
    return found


def _settled_for(network: Network, bits: dict[Layer, int]) -> dict[str, int]:
    """For each value, the products that it reaches through another product. That one has waited for it."""
    below: dict[str, int] = defaultdict(int)
    settled: dict[str, int] = defaultdict(int)
    for layer in reversed(network.layers):
        for value in layer.read:
            for output in layer.outputs:
                below[value.name] |= below[output.name] | bits.get(layer, 0)
                settled[value.name] |= (below if layer in bits else settled)[output.name]
    return settled
