"""Times an engine as a whole, and kernel by kernel. The GPU should have nothing else to do."""

from __future__ import annotations

import functools
import json
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from workbench.measure import kernels
from workbench.network import flavour, host
from workbench.network.layers import Layer
from workbench.runtime.pipeline import Pipeline
from workbench.runtime.plan import Plan
from workbench.runtime.runner import Runner
from workbench.trace.schema import Kernel

_ROUNDS = 7
_ROUND_SECONDS = 0.01
_PROFILES = 5


def call_ms(call: Callable[[], Any], device: torch.device) -> float:
    """The median over several rounds of calls made back to back, by the clock on the wall."""

    def seconds(count: int) -> float:
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / count

    seconds(3)  # the first calls size the buffers and capture a CUDA graph
    count = max(1, min(int(_ROUND_SECONDS / seconds(2)), 1000))
    return 1000 * statistics.median(seconds(count) for _ in range(_ROUNDS))


def time_kernels(pipeline: Pipeline, inputs: Mapping[str, torch.Tensor], device: torch.device) -> list[Kernel]:
    """Every kernel in running order. A layer that runs in Python counts as one, with its whole time."""
    values = dict(inputs)
    timed: list[Kernel] = []
    for stage in pipeline.stages:
        given = [values[v.name].to(v.dtype) for v in (stage.inputs if isinstance(stage, Plan) else stage.operands)]
        if isinstance(stage, Layer):
            run: Callable[[], Any] = functools.partial(host.run, stage, given, device)
            timed.append({"name": stage.type, "ms": call_ms(run, device), "ops": [stage.step], "group": None})
        else:
            run = functools.partial(runner := pipeline.runner(stage, device), given)
            timed += _engine_kernels(runner, given)
        values |= {value.name: result for value, result in zip(stage.outputs, run(), strict=True)}
    return timed


def _engine_kernels(runner: Runner, given: Sequence[torch.Tensor]) -> list[Kernel]:
    # In a CUDA graph all kernels come from one launch, which hides their order. A new stream gets a new context.
    stream = torch.cuda.Stream(runner.device)
    torch.cuda.synchronize(runner.device)
    use_graphs, runner.use_graphs = runner.use_graphs, False
    with torch.cuda.stream(stream):
        packed = [each.clone(memory_format=torch.contiguous_format) for each in given]
        for _ in range(3):
            runner(packed)
        runs = [_launches(lambda: runner(packed), runner.device) for _ in range(_PROFILES)]
    runner.use_graphs = use_graphs
    names = statistics.mode(tuple(name for name, _ in run) for run in runs)
    alike = [[ms for _, ms in run] for run in runs if tuple(name for name, _ in run) == names]
    inspector = runner.engine.create_engine_inspector()
    inspector.execution_context = runner.context(stream.cuda_stream).context
    described = inspector.get_engine_information(flavour.tensorrt().LayerInformationFormat.JSON)
    times = map(statistics.median, zip(*alike, strict=True))
    return kernels.attribute(list(zip(names, times, strict=True)), json.loads(described or "{}").get("Layers", []))


def _launches(call: Callable[[], Any], device: torch.device) -> list[tuple[str, float]]:
    torch.cuda.synchronize(device)
    with warnings.catch_warnings(action="ignore"), profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize(device)
    events = [each for each in profiler.profiler.kineto_results.events() if each.device_type() == DeviceType.CUDA]
    return [(each.name(), each.duration_ns() / 1e6) for each in sorted(events, key=lambda each: each.correlation_id())]
