"""The two kinds of layer that run in Python between engines: a PyTorch op, and reading a size from the data."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from workbench.errors import EngineError, InputError
from workbench.graph.program import on_device
from workbench.graph.sizes import Dim, Size, bounds, evaluate
from workbench.network.layers import Layer, Value, read_symbols

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Slot:
    """Among the arguments of a call that is kept whole: the input at this position."""

    position: int

    def __repr__(self) -> str:
        return f"#{self.position}"


def run(layer: Layer, inputs: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    attributes = layer.attributes
    if layer.type == "ReadSize":
        size, low, high = int(inputs[0]), attributes["low"], attributes["high"]
        if not low <= size <= high:
            raise InputError(f"{layer.step} read {size} from the data, outside its range of {low} to {high}.")
        return [torch.empty(size - low, 0, dtype=torch.int32, device=device)]
    symbols = read_symbols((value.shape for value in layer.operands), inputs)
    op = attributes["op"]
    place = device if _runs_on_gpu(op if isinstance(op, OpOverload) else attributes["args"][0]) else _CPU

    def fill(argument: Any) -> Any:
        if isinstance(argument, Slot):
            return inputs[argument.position].to(place)
        return evaluate(argument, symbols) if isinstance(argument, Size) else on_device(argument, place)

    args, kwargs = pytree.tree_map(fill, (attributes["args"], attributes["kwargs"]))
    with torch.no_grad():
        results = [each for each in pytree.tree_leaves(op(*args, **kwargs)) if isinstance(each, torch.Tensor)]
    for result, value in zip(results, layer.outputs, strict=True):
        _check_shape(layer, result, value, symbols)
    return [result.to(device, value.dtype) for result, value in zip(results, layer.outputs, strict=True)]


@functools.cache
def _runs_on_gpu(op: OpOverload) -> bool:
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CUDA")


def _check_shape(layer: Layer, result: torch.Tensor, value: Value, symbols: Mapping[str, int]) -> None:
    """The next engine reads raw memory, and would not notice."""

    def fits(size: int, dim: Dim) -> bool:
        try:
            return size == evaluate(dim, symbols)
        except KeyError:  # the data decides it
            return bounds(dim)[0] <= size <= bounds(dim)[1]

    if result.ndim != len(value.shape) or not all(map(fits, result.shape, value.shape)):
        room = [bounds(dim)[1] for dim in value.shape]
        raise EngineError(
            f"{layer.step} gave a result of shape {list(result.shape)}, where its fake implementation promised {value}"
            + (f", at most {room}." if room != list(value.shape) else ".")
        )
