"""What users call in place of their model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from workbench.errors import EngineError, InputError, writing
from workbench.files import replacing
from workbench.graph.signature import Input, Signature
from workbench.network.layers import Layer
from workbench.runtime import engine_file
from workbench.runtime.pipeline import Pipeline
from workbench.runtime.results import Result, fill

__all__ = ["Engine", "Result", "fill", "load_engine"]


class Engine:
    """Called like the model, with tensors on a GPU. Each call gives new tensors."""

    def __init__(self, signature: Signature, pipeline: Pipeline, outputs: list[Any]) -> None:
        self.signature, self.pipeline, self.outputs = signature, pipeline, outputs
        self.state = {name: value.clone() for name, value in signature.state.items()}  # buffers that the model changes
        self._built_for: dict[str, Any] | None = None  # where that was not this process
        is_flat = all(nesting.is_leaf() for nesting in signature.parameters.values())
        is_plain = is_flat and all(isinstance(leaf, Input) for leaf in signature.leaves)
        self._names = [leaf.name for leaf in signature.leaves] if is_plain and not signature.reads_memory else []
        self._checked: tuple[Any, dict[str, int], torch.device] = None, {}, torch.device("cpu")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A call with plain tensors, like those of the call before, skips all binding and checking.
        names = self._names
        tensors: dict[str, Any] = {}
        if names and len(args) + len(kwargs) == len(names):
            given = [*args, *map(kwargs.get, names[len(args) :])] if kwargs else args
            if all([isinstance(x, torch.Tensor) for x in given]):  # noqa: C419
                tensors = dict(zip(names, given, strict=True))
        tensors = tensors or self.signature.bind(args, kwargs)
        kinds = [(x.shape, x.dtype, x.get_device()) for x in tensors.values()]
        checked, sizes, device = self._checked
        if kinds != checked:
            sizes, device = self.signature.check(tensors | self.state), _device(tensors)
            self.state = {name: value.to(device) for name, value in self.state.items()}
            self._checked = kinds, sizes, device
        tensors |= self.state
        return self.signature.finish(fill(self.outputs, self.pipeline(tensors, device), sizes), tensors)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `wb.load_engine`, with the buffers as they are now."""
        contents = engine_file.Contents(replace(self.signature, state=self.state), self.pipeline, self.outputs)
        engine_file.write(Path(path).expanduser(), contents, self._built_for or engine_file.this_machine())

    def save_plan(self, path: str | os.PathLike[str]) -> list[str]:
        """Writes a plain plan for TensorRT's own runtime. Gives the plan's name for each tensor among the results."""
        stages, plans = self.pipeline.stages, self.pipeline.plans
        if len(stages) != 1 or not plans:
            between = ", ".join(stage.step for stage in stages if isinstance(stage, Layer)) or "nothing"
            raise InputError(f"A plan is one engine, and this has {len(plans)}, with {between} outside. Use save().")
        [plan] = plans
        if plan.plain is None:
            raise InputError("A plain plan is built afresh, which a loaded engine cannot do. Write it from c.build().")
        data = plan.plain()
        with writing(path), replacing(Path(path).expanduser()) as partial:
            partial.write_bytes(data)
        names = {value.name: name for value, name in zip(plan.outputs, plan.output_names, strict=True)}
        return [names.get(value, value) for value in self.pipeline.outputs.values()]

    def __repr__(self) -> str:
        inputs = ", ".join(f"{each.name}: {list(each.shape)}" for each in self.signature.inputs)
        plans = self.pipeline.plans
        size = sum(memoryview(plan.data).nbytes + sum(x.nbytes for x in plan.weights.values()) for plan in plans)
        return f"Engine({inputs}; {len(plans)} TensorRT plan{'s' * (len(plans) != 1)}, {size / 1e6:.1f} MB)"


def load_engine(path: str | os.PathLike[str]) -> Engine:
    """Reads what `Engine.save` wrote. An engine holds code for the GPU, so load only files that you trust."""
    contents, built_for = engine_file.read(Path(path).expanduser())
    engine = Engine(*contents)
    engine._built_for = built_for
    return engine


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
