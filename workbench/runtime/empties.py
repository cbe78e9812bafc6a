"""TensorRT's fused kernels crash, or give wrong values, when a tensor inside an engine turns out to be empty.
They also miscount along an axis of 2**31 elements or more.

A plan in which that can happen keeps its layers, and the emulator evaluates them for those calls alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from workbench.graph.sizes import MAX_SIZE, Size, evaluate, symbols
from workbench.network import emulator
from workbench.network.layers import Network, Value, read_symbols


@dataclass(frozen=True, eq=False)
class WhenEmpty:
    network: Network  # the plan's outside weights are among its inputs

    @classmethod
    def of(cls, network: Network) -> WhenEmpty | None:
        """None where no size can be 0, or too long."""
        return cls(network) if _unsafe(network) else None

    @cached_property
    def _sizes(self) -> dict[Size, set[str]]:
        return {size: {symbol.name for symbol in symbols(size)} for size in _unsafe(self.network)}

    def applies(self, values: Sequence[Value], tensors: Sequence[torch.Tensor]) -> bool:
        """For a call with these inputs. A size that they do not give away is 0 only if one of them is empty."""
        if any(not x.numel() and _is_data(value) for value, x in zip(values, tensors, strict=True)):
            return True
        known = read_symbols((value.shape for value in values), tensors)
        found = (evaluate(size, known) for size, names in self._sizes.items() if names <= known.keys())
        return not all(0 < length <= MAX_SIZE for length in found)

    def run(
        self, inputs: Mapping[str, torch.Tensor], outputs: Sequence[Value], device: torch.device
    ) -> list[torch.Tensor]:
        with torch.no_grad():
            results = emulator.run(self.network, inputs, device)
        return [results[value.name].clone(memory_format=torch.contiguous_format) for value in outputs]


def _unsafe(network: Network) -> set[Size]:
    values = [*network.inputs.values(), *(value for layer in network.layers for value in layer.outputs)]
    dims = {dim for value in values if _is_data(value) for dim in value.shape if isinstance(dim, Size)}
    return {dim for dim in dims if dim.low <= 0 or dim.high > MAX_SIZE}


def _is_data(value: Value) -> bool:
    """What is always empty, such as the tensor that carries a size, is gone before any kernel is made."""
    return 0 not in value.shape
