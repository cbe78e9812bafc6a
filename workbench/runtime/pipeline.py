"""A network made ready to run: its plans, and the host layers between them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import nullcontext

import torch

from workbench.network import host
from workbench.network.layers import Layer, Network
from workbench.runtime import plan, startup
from workbench.runtime.partition import partition
from workbench.runtime.plan import Plan
from workbench.runtime.runner import Runner


class Pipeline:
    def __init__(self, stages: list[Plan | Layer], outputs: dict[str, str], family: str) -> None:
        self.stages = stages
        self.outputs = outputs  # the name of the value behind each
        self.family = family
        self.is_tried = False  # on the examples, and found right
        self._runners: dict[tuple[Plan, torch.device], Runner] = {}
        self._lock = threading.Lock()
        made = {value.name for stage in stages if isinstance(stage, Plan) for value in stage.outputs}
        first = {value: name for name, value in reversed(outputs.items())}
        # Every result has memory of its own, even one that repeats an input or another result.
        self._copied = {name for name, value in outputs.items() if value not in made or first[value] != name}

    @classmethod
    def build(cls, network: Network, family: str, meanwhile: plan.Meanwhile = nullcontext) -> Pipeline:
        outputs = {name: value.name for name, value in network.outputs.items()}
        names = {value: f"output:{name}" for name, value in reversed(outputs.items())}
        parts = partition(network)
        stages = [plan.build(part, names, meanwhile) if isinstance(part, Network) else part for part in parts]
        return cls(stages, outputs, family)

    @property
    def plans(self) -> list[Plan]:
        return [stage for stage in self.stages if isinstance(stage, Plan)]

    def runner(self, stage: Plan, device: torch.device) -> Runner:
        if (stage, device) not in self._runners:
            with self._lock:
                if (stage, device) not in self._runners:
                    if stage.has_fp32_products:
                        startup.refuse_tf32(device)
                    self._runners[stage, device] = Runner(stage, device, self.family)
        return self._runners[stage, device]

    def __call__(self, inputs: Mapping[str, torch.Tensor], device: torch.device) -> dict[str, torch.Tensor]:
        """`device` has an index, and the inputs are on it."""
        values = dict(inputs)
        for stage in self.stages:
            self.run_stage(stage, values, device)
        return {
            name: values[value].detach().clone() if name in self._copied else values[value]
            for name, value in self.outputs.items()
        }

    def run_stage(self, stage: Plan | Layer, values: dict[str, torch.Tensor], device: torch.device) -> None:
        """Adds its results to `values`."""
        if isinstance(stage, Plan):
            given = [x if (x := values[v.name]).dtype is v.dtype else x.to(v.dtype) for v in stage.inputs]
            if stage.when_empty and stage.when_empty.applies(stage.inputs, given):
                results = stage.when_empty.run(values | stage.weights, stage.outputs, device)
            else:
                results = self.runner(stage, device)(given)
        else:
            results = host.run(stage, [values[v.name].to(v.dtype) for v in stage.operands], device)
        for value, result in zip(stage.outputs, results, strict=True):
            values[value.name] = result
