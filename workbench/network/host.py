"""The two kinds of layer that run in Python between engines: a PyTorch op, and reading a size from the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.graph.program import on_device
from workbench.graph.sizes import Size, evaluate
from workbench.network.layers import Layer, read_symbols


@dataclass(frozen=True)
class Slot:
    """In a PyTorch layer's arguments: the layer's input at this position."""

    position: int


def run(layer: Layer, inputs: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    attributes = layer.attributes
    if layer.type == "ReadSize":
        size, low, high = int(inputs[0]), attributes["low"], attributes["high"]
        if not low <= size <= high:
            raise InputError(f"{layer.step} read {size} from the data, outside its range of {low} to {high}.")
        return [torch.empty(size - low, 0, dtype=torch.int32, device=device)]
    symbols = read_symbols((value.shape for value in layer.operands), inputs)

    def fill(argument: Any) -> Any:
        if isinstance(argument, Slot):
            return inputs[argument.position]
        return evaluate(argument, symbols) if isinstance(argument, Size) else on_device(argument, device)

    args, kwargs = pytree.tree_map(fill, (attributes["args"], attributes["kwargs"]))
    with torch.no_grad():
        results = [each for each in pytree.tree_leaves(attributes["op"](*args, **kwargs)) if each is not None]
    return [result.to(value.dtype) for result, value in zip(results, layer.outputs, strict=True)]
