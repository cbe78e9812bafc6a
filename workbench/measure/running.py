"""Runs networks on the GPU or the emulator. Engines are built and compiled in the background."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from workbench.errors import InputError
from workbench.graph.program import Program, specs
from workbench.network import emulator
from workbench.network.layers import Network
from workbench.runtime.pipeline import Pipeline
from workbench.steps.precision import DTYPES

if TYPE_CHECKING:
    from workbench.conversion import Conversion

Tensors = dict[str, torch.Tensor]
Run = Callable[[Mapping[str, torch.Tensor]], Tensors]


class Inputs(Tensors):
    """Tensors by input name that are checked already, as a sweep hands them back."""


def gpu(program: Program) -> torch.device | None:
    """The one that holds the examples, or else the current one."""
    if not torch.cuda.is_available():
        return None
    current = torch.device("cuda", torch.cuda.current_device())
    return next((each.device for each in program.examples.values() if each.is_cuda), current)


def bind(program: Program, inputs: Any) -> Tensors:
    """`inputs`, given as to `wb.open`, as checked tensors by name. None stands for the examples."""
    if inputs is None:
        return dict(program.examples)
    if isinstance(inputs, Inputs):
        return inputs
    if isinstance(inputs, Mapping):
        args, kwargs = (), inputs
    else:
        args, kwargs = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
    tensors = {name: each.detach() for name, each in program.signature.bind(args, kwargs).items()}
    tensors |= program.signature.state
    program.signature.check(tensors)
    return tensors


def flat_outputs(c: Conversion, results: Mapping[str, torch.Tensor]) -> list[Any]:
    """What `c.network` gave, in the places of the program's outputs."""
    return [results.get(str(position)) for position in range(len(c.program.outputs))]


def require_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise InputError(f"`{name}` must be a positive number such as 1e-2, and is {value!r}.")


def emulated(network: Network, device: torch.device) -> Run:
    return functools.partial(emulator.run, network, device=device)


class Engines:
    """The GPU memory of an engine is free again once the caller drops what `start` gave."""

    def __init__(self, c: Conversion, device: torch.device, pool: ThreadPoolExecutor) -> None:
        self.conversion, self.device, self._pool = c, device, pool
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None

    def start(self, network: Network) -> Run:
        """Gives at once a function that waits for the engine and runs it."""
        family = self.conversion.family
        ready = self._pool.submit(lambda: self._loaded(Pipeline.build(network, family)))
        return lambda given: ready.result()({name: given[name].to(self.device) for name in network.inputs}, self.device)

    def start_whole(self) -> Future[Pipeline]:
        """The conversion's own engine, loaded apart from any that the user holds. With no GPU it is only built."""

        def load() -> Pipeline:
            built = self.conversion.build(check=False).pipeline
            return self._loaded(Pipeline(built.stages, built.outputs, built.family))

        return self._pool.submit(load)

    def _loaded(self, pipeline: Pipeline) -> Pipeline:
        if self._stream is not None:
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                for plan in pipeline.plans:
                    pipeline.runner(plan, self.device).context(self._stream.cuda_stream)
        return pipeline


@contextmanager
def engines(c: Conversion, device: torch.device) -> Iterator[Engines]:
    """TensorRT cannot be stopped in the middle of a build, so leaving waits for those that have begun."""
    pool = ThreadPoolExecutor(3, thread_name_prefix="workbench-build")
    try:
        yield Engines(c, device, pool)
    finally:
        pool.shutdown(cancel_futures=True)


def precision_label(c: Conversion) -> str:
    """Such as "fp16" or "fp16, 3 ops in fp32"."""
    precision = c.settings.precision
    used = {spec.dtype for node in c.program.graph.nodes for spec in specs(node)}
    name = precision.name or next((name for name in ("bf16", "fp16") if DTYPES[name] in used), "fp32")
    kept = len(precision.keep_fp32)
    return f"{name}, {kept} op{'s' * (kept != 1)} in fp32" if kept else name
