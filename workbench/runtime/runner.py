"""Runs one plan on a GPU, on PyTorch's current stream."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch

from workbench.errors import EngineError
from workbench.network import flavour
from workbench.network.block import is_static
from workbench.network.replay import plain
from workbench.runtime import kernels
from workbench.runtime.plan import Plan

_ALIGNMENT = 256
_GRAPHS_KEPT = 32
_STREAMS_KEPT = 8


class Runner:
    """`family` names the engines that are likely to share compiled kernels: one model at any precision.

    With None, the kernels are compiled afresh.
    """

    def __init__(self, plan: Plan, device: torch.device, family: str | None) -> None:
        self.plan, self.device, self._family = plan, device, family
        self.use_graphs = all(is_static(value.shape) for value in plan.inputs)
        card = torch.cuda.get_device_name(device)
        self.weights = {name: weight.to(device) for name, weight in plan.weights.items()}
        self._runtime = flavour.runtime()
        self._lock = threading.Lock()
        self._contexts: dict[int, _Context] = {}  # one for each stream, since a context's memory cannot be shared
        with torch.cuda.device(device), flavour.errors() as messages, flavour.exact_fp32():
            self.engine = self._runtime.deserialize_cuda_engine(plan.data)
            torch.cuda.current_stream().synchronize()  # the weights are in place, whichever stream calls
        if self.engine is None:
            raise EngineError(
                f"{flavour.version()} on {card} could not load this engine: {plain(messages)}\n"
                "Build it again on this machine, with wb.convert(model, inputs).build()."
            )

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if torch._C._cuda_getDevice() != self.device.index:
            with torch.cuda.device(self.device):
                return self(inputs)
        stream = torch._C._cuda_getCurrentRawStream(self.device.index)
        inputs = [x if x.is_contiguous() and not x.data_ptr() % _ALIGNMENT else _packed(x) for x in inputs]
        with self._lock:
            return self.context(stream).run(inputs, stream)

    def context(self, stream: int) -> _Context:
        if stream not in self._contexts:
            if len(self._contexts) == _STREAMS_KEPT:
                torch.cuda.synchronize()
                del self._contexts[next(iter(self._contexts))]
            self._contexts[stream] = _Context(self, *kernels.new_context(self.engine, self._family))
        return self._contexts[stream]


def _packed(x: torch.Tensor) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)


class _Context:
    def __init__(self, runner: Runner, context: Any, compiled: Any) -> None:
        self.context, self._compiled = context, compiled  # the context borrows the cache
        self._plan, self._device, self._use_graphs = runner.plan, runner.device, runner.use_graphs
        self._names = [*(value.name for value in runner.plan.inputs), *runner.plan.output_names]
        self._shapes: list[torch.Size] | None = None
        for name, weight in runner.weights.items():
            context.set_tensor_address(name, weight.data_ptr())
            weight.record_stream(torch.cuda.current_stream())  # its memory is not reused while this stream reads it
        self._results: list[tuple[tuple[int, ...], torch.dtype]] = []
        self._memory = torch.empty(0)
        # PyTorch's allocator hands out the same addresses again, so a graph captured for them needs no copies.
        self._graphs: dict[tuple[int, ...], torch.cuda.CUDAGraph | None] = {}

    def run(self, inputs: Sequence[torch.Tensor], stream: int) -> list[torch.Tensor]:
        if (shapes := [x.shape for x in inputs]) != self._shapes:
            self._resize(shapes)
        outputs = [torch.empty(shape, dtype=dtype, device=self._device) for shape, dtype in self._results]
        addresses = tuple([x.data_ptr() for x in (*inputs, *outputs)])
        if not self._use_graphs or torch._C._cuda_isCurrentStreamCapturing():
            self.enqueue(addresses, stream)
        elif addresses in self._graphs:
            (self._graphs[addresses] or self._capture(addresses)).replay()
        else:
            if len(self._graphs) == _GRAPHS_KEPT:
                del self._graphs[next(iter(self._graphs))]
            self.enqueue(addresses, stream)
            self._graphs[addresses] = None
        return outputs

    def enqueue(self, addresses: Sequence[int], stream: int) -> None:
        with flavour.errors() as messages, flavour.exact_fp32():
            for name, address in zip(self._names, addresses, strict=True):
                # An empty tensor has no address, and TensorRT wants one.
                self.context.set_tensor_address(name, address or self._memory.data_ptr())
            if not self.context.execute_async_v3(stream):
                raise EngineError(f"TensorRT could not run the engine: {plain(messages)}")

    def _capture(self, addresses: tuple[int, ...]) -> torch.cuda.CUDAGraph:
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.stream(side):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.enqueue(addresses, side.cuda_stream)
            finally:
                graph.capture_end()
        self._graphs[addresses] = graph
        return graph

    def _resize(self, shapes: list[torch.Size]) -> None:
        self._shapes = None
        self._graphs.clear()
        with flavour.errors() as messages, flavour.exact_fp32():
            for value, shape in zip(self._plan.inputs, shapes, strict=True):
                if not is_static(value.shape) and not self.context.set_input_shape(value.name, tuple(shape)):
                    raise EngineError(f"The engine cannot take {list(shape)} for {value.name}: {plain(messages)}")
            needed = self.context.update_device_memory_size_for_shapes()
            if messages:
                raise EngineError(f"The engine cannot run at these sizes: {plain(messages)}")
        named = zip(self._plan.output_names, self._plan.outputs, strict=True)
        self._results = [(tuple(self.context.get_tensor_shape(name)), value.dtype) for name, value in named]
        if len(self._memory) < max(needed, 1):
            self._memory = torch.empty(max(needed, 1), dtype=torch.uint8, device=self._device)
        self.context.set_device_memory(self._memory.data_ptr(), len(self._memory))
        self._shapes = shapes
