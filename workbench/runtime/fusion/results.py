"""Finds the results that TensorRT would leave unwritten, having found them equal to an input or to another result."""

from __future__ import annotations

from workbench.network.layers import Network


def views(network: Network) -> list[str]:
    """Those that equal another through views and casts, or are a view of an input and are also read."""
    origins: dict[str, str] = {}
    for layer in network.layers:
        if layer.type in ("Shuffle", "Cast"):
            origins[layer.outputs[0].name] = origins.get(source := layer.operands[0].name, source)
    found, seen = [], set()
    for name, value in network.outputs.items():
        origin = origins.get(value.name, value.name)
        is_read_view = origin in network.inputs and origin != value.name and value.name in network.readers
        if is_read_view or (origin, value.dtype, value.shape) in seen:
            found.append(name)
        seen.add((origin, value.dtype, value.shape))
    return found
