"""What users call in place of their model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.errors import EngineError, InputError
from workbench.graph.signature import Input, Signature
from workbench.graph.sizes import Size, evaluate
from workbench.runtime.pipeline import Pipeline


@dataclass(frozen=True)
class Result:
    """Among a model's flat outputs: the network's output of this name."""

    name: str
    dtype: torch.dtype


def fill(outputs: Sequence[Any], results: Mapping[str, torch.Tensor], sizes: Mapping[str, int]) -> list[Any]:
    """The flat outputs, from a network's results and the symbols' values."""
    return [
        (x if (x := results[each.name]).dtype is each.dtype else x.to(each.dtype))
        if isinstance(each, Result)
        else evaluate(each, sizes)
        if isinstance(each, Size)
        else each
        for each in outputs
    ]


class Engine:
    """Called like the model, with tensors on a GPU. Each call gives new tensors."""

    def __init__(self, signature: Signature, pipeline: Pipeline, outputs: list[Any]) -> None:
        self.signature, self.pipeline, self.outputs = signature, pipeline, outputs
        self.state = {name: value.clone() for name, value in signature.state.items()}  # buffers that the model changes
        is_flat = all(nesting.is_leaf() for nesting in signature.parameters.values())
        is_plain = is_flat and all(isinstance(leaf, Input) for leaf in signature.leaves)
        self._names = [leaf.name for leaf in signature.leaves] if is_plain else None
        self._checked: tuple[Any, dict[str, int], torch.device] = None, {}, torch.device("cpu")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = self._names
        if names and not kwargs and len(args) == len(names) and all([isinstance(x, torch.Tensor) for x in args]):  # noqa: C419
            tensors = dict(zip(names, args, strict=True))
        else:
            tensors = self.signature.bind(args, kwargs)
        kinds = [(x.shape, x.dtype, x.get_device()) for x in tensors.values()]
        checked, sizes, device = self._checked
        if kinds != checked:
            sizes, device = self.signature.check(tensors | self.state), _device(tensors)
            self.state = {name: value.to(device) for name, value in self.state.items()}
            self._checked = kinds, sizes, device
        tensors |= self.state
        return self.signature.finish(fill(self.outputs, self.pipeline(tensors, device), sizes), tensors)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{each.name}: {list(each.shape)}" for each in self.signature.inputs)
        plans = self.pipeline.plans
        megabytes = sum(memoryview(plan.data).nbytes for plan in plans) / 1e6
        return f"Engine({inputs}; {len(plans)} TensorRT plan{'s' * (len(plans) != 1)}, {megabytes:.1f} MB)"


def _device(tensors: Mapping[str, torch.Tensor]) -> torch.device:
    if not torch.cuda.is_available():
        raise EngineError("Running an engine needs an NVIDIA GPU, and PyTorch sees none. c.emulate(...) needs no GPU.")
    device = next((x.device for x in tensors.values() if x.is_cuda), torch.device("cuda", torch.cuda.current_device()))
    for name, tensor in tensors.items():
        if tensor.device != device:
            raise InputError(
                f"{name!r} is on {tensor.device}, and the engine runs on {device}. Move it with .to('{device}')."
            )
    return device
