"""Keeps measuring within a budget of GPU memory, and leaves none in use after a failure."""

from __future__ import annotations

import functools
import gc
import math
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ParamSpec, TypeVar

import torch

from workbench.errors import EngineError, InputError
from workbench.graph import sizes
from workbench.graph.program import Program, Spec, specs
from workbench.measure.reference import last_uses
from workbench.network.layers import Layer, Value
from workbench.steps.step import Step

P = ParamSpec("P")
R = TypeVar("R")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_WIDE = 8  # bytes in a float64


def parse(memory: int | float | str) -> int:
    """Bytes, from a number or from text such as "4GB" or "512 MiB"."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *((?:[kmg]i?)?)b?", str(memory).strip().lower())
    if not found or not float(found[1]):
        raise InputError(f'`memory` must be a number of bytes or text such as "4GB", and is {memory!r}.')
    return int(float(found[1]) * _UNITS[found[2]])


def text(count: float) -> str:
    unit, name = next(
        each for each in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "bytes")) if max(count, 1) >= each[0]
    )
    return f"{count / unit:.3g} {name}"


def available(device: torch.device) -> int:
    """Most of what the GPU has free, counting what PyTorch keeps in reserve."""
    reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(0.8 * (torch.cuda.mem_get_info(device)[0] + reserve))


def weight_bytes(layers: Iterable[Layer]) -> int:
    constants = [layer.outputs[0] for layer in layers if layer.type == "Constant"]
    return sum(_elements(each, {}) * each.dtype.itemsize for each in constants)


class Footprint:
    """An estimate of the GPU memory that measuring takes, from the tensors' shapes."""

    def __init__(self, program: Program, steps: Sequence[Step], symbols: Mapping[str, int]) -> None:
        self.steps = steps
        counts = {node.name: sum(_elements(spec, symbols) for spec in specs(node)) for node in program.graph.nodes}
        # Two engines hold a step's weights. Its result is tapped, fed to the steps after it, and computed alone.
        self.costs = [
            2 * weight_bytes(step.layers)
            + sum(3 * _elements(value, symbols) * value.dtype.itemsize for value in step.aliases.values())
            + sum(_elements(value, symbols) * value.dtype.itemsize for each in step.layers for value in each.outputs)
            for step in steps
        ]
        self.floor, self.largest, live = 0, "", 0  # what any chunk needs besides, and the step where that peaks
        for step, cost, finished in zip(steps, self.costs, last_uses(program), strict=True):
            live += 2 * _WIDE * counts[step.name]
            working = _WIDE * (sum(counts[each.name] for each in step.node.all_input_nodes) + 3 * counts[step.name])
            if live + working + cost > self.floor:
                self.floor, self.largest = live + working + cost, step.name
            live -= 2 * _WIDE * sum(counts[name] for name in finished)
        # A weight that is on the GPU is cast there, and the conversion keeps that copy.
        constants = {
            layer.attributes["weights"]: layer for step in steps for layer in step.layers if layer.type == "Constant"
        }
        stored = {weight.dtype for weight in program.weights.values() if weight.is_cuda and weight.ndim > 1}
        if stored:
            self.floor += weight_bytes(each for each in constants.values() if each.outputs[0].dtype not in stored)

    @property
    def total(self) -> int:
        return self.floor + sum(self.costs)

    def chunks(self, budget: int) -> list[Sequence[Step]]:
        """Runs of steps that fit. Below `floor`, each step is a run of its own."""
        starts, used = [0], 0
        for position, cost in enumerate(self.costs):
            if used and cost and used + cost > budget - self.floor:
                starts.append(position)
                used = 0
            used += cost
        return [self.steps[start:stop] for start, stop in zip(starts, [*starts[1:], len(self.steps)], strict=True)]


def is_exhausted(error: BaseException) -> bool:
    """PyTorch has an exception for it, and TensorRT a message."""
    words = r"out ?of ?memory|ALLOC_FAILED|cudaErrorMemoryAllocation"
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(words, str(error), re.IGNORECASE))


def release(error: BaseException | None = None) -> None:
    """A notebook keeps the last traceback, and with it every tensor that its frames hold."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()
    torch.cuda.empty_cache()


def releasing(function: Callable[P, R]) -> Callable[P, R]:
    """Runs without gradients or autocast. After an interrupt or a full GPU, the memory that it took is free again."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                torch.autocast("cuda", enabled=False),
            ):
                return function(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            release(interrupt)
            raise
        except RuntimeError as error:
            if not is_exhausted(error):
                raise
            release(error)
        raise EngineError(
            f"The GPU ran out of memory in {function.__name__}(). Free some, or pass smaller inputs. "
            "The conversion is unchanged."
        )

    return guarded


def _elements(tensor: Value | Spec, symbols: Mapping[str, int]) -> int:
    dims = [dim for dim in tensor.shape if dim is not None]
    known = {symbol.name: symbols.get(symbol.name, symbol.opt) for symbol in sizes.symbols(*dims)}
    return math.prod(max(sizes.evaluate(dim, known), 0) for dim in dims)
