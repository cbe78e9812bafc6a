"""Tries a new engine on the examples, since TensorRT can fuse right layers into a wrong kernel and say nothing.

An engine also differs from the emulator for good reasons: it rounds elsewhere, which can flip a near tie or avoid an
overflow. So it fails only if it is far beyond what the emulator does when its own roundings are changed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from workbench.errors import ConversionError, WorkbenchError
from workbench.graph.program import HALVES, Program
from workbench.measure import running
from workbench.measure.causes import amount
from workbench.measure.distance import distance
from workbench.measure.judging import ROUNDINGS, UNITS
from workbench.network import emulator, flavour
from workbench.network.layers import Network
from workbench.runtime import cache
from workbench.runtime.partition import partition
from workbench.runtime.pipeline import Pipeline

Tensors = Mapping[str, torch.Tensor]
_MARGIN = 8
_SEEDS = 4
# These give one of their inputs' values, or a whole number, and so never round.
_EXACT = {"MAX", "MIN", "EQUAL", "GREATER", "LESS", "ISNAN", "ISINF", "RELU"}
_EXACT |= {"ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND"}


def require_right(program: Program, network: Network, pipeline: Pipeline) -> None:
    """Raises `ConversionError` for a wrong engine. With no GPU, or after an earlier trial, it does nothing."""
    key = cache.key("trial", [plan.key for plan in pipeline.plans])
    if (device := running.gpu(program)) is None or pipeline.is_tried or cache.read(key) is not None:
        return
    faults: dict[str, float] = {}
    is_whole = True
    try:
        with torch.no_grad(), torch.random.fork_rng([device]):  # a fallback may draw
            values = {name: x.to(device) for name, x in program.examples.items()}
            for part, stage in zip(partition(network), pipeline.stages, strict=True):
                expected = emulator.run(part, values, device) if isinstance(part, Network) else {}
                torch.cuda.empty_cache()  # TensorRT cannot use what PyTorch keeps
                pipeline.run_stage(stage, values, device)
                faults |= unexplained(part, values, expected, device) if isinstance(part, Network) else {}
    except (WorkbenchError, RuntimeError):
        _require_no_crash(device)
        is_whole = False  # what is too large to emulate stays untried, and a call reports its own errors
    torch.cuda.empty_cache()
    if faults:
        worst = max(faults, key=faults.__getitem__)
        raise ConversionError(
            f"TensorRT built an engine that does not compute its layers. On the example, the result of "
            f"{network.makers[worst].step} is off by {amount(faults[worst])}.\n"
            "c.diagnose() finds the ops that are fused wrongly, and c.build(check=False) gives the engine as it is."
        )
    if is_whole:
        pipeline.is_tried = True
        cache.write(key, b"")


def _require_no_crash(device: torch.device) -> None:
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        raise ConversionError(
            f"The engine crashed on the example ({str(error).splitlines()[0]}). "
            "CUDA cannot recover from that, so restart Python or the notebook's kernel."
        ) from None


def unexplained(network: Network, values: Tensors, expected: Tensors, device: torch.device) -> dict[str, float]:
    """The relative errors of the results among `values` that no other way of rounding comes near."""
    used = {value.dtype for layer in network.layers for value in layer.outputs}
    usual = _MARGIN * max(map(_noise, {torch.float32, *(used & set(HALVES))}))
    errors = {name: distance(values[name], x).relative for name, x in expected.items()}
    suspects = {name: error for name, error in errors.items() if error > usual * expected[name].is_floating_point()}
    for evaluate in _other_roundings(device) if suspects else ():
        other = emulator.run(network, values, device, evaluate)
        suspects = {
            name: error
            for name, error in suspects.items()
            if error > _MARGIN * distance(other[name], expected[name]).relative
        }
        if not suspects:
            break
    return suspects


def _noise(dtype: torch.dtype) -> float:
    may_be_tf32 = flavour.allows_tf32() or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return ROUNDINGS * UNITS[torch.float16 if dtype is torch.float32 and may_be_tf32 else dtype]


def _other_roundings(device: torch.device) -> Iterator[emulator.Evaluate]:
    """Each noise comes with its opposite, so that one of the two crosses a boundary that lies near."""
    yield _unrounded
    for seed in range(_SEEDS):
        for sign in (1, -1):
            yield _noisy(torch.Generator(device).manual_seed(seed), sign)


def _unrounded(kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[torch.Tensor]:
    """With halves held in float32, as inside a fused kernel. And of repeated indices, another wins a scatter."""
    if kind == "Scatter":
        inputs = [inputs[0], *(x.flip(attributes.get("axis", 0)) for x in inputs[1:])]
    if kind == "Cast" and attributes["to_type"] in HALVES:
        attributes = {"to_type": torch.float32}
    return emulator.evaluate(
        kind, [x.float() if x is not None and x.dtype in HALVES else x for x in inputs], attributes
    )


def _noisy(generator: torch.Generator, sign: int) -> emulator.Evaluate:
    def shaken(x: Any) -> Any:
        if x is None or not x.is_floating_point():
            return x
        noise = torch.randn(x.shape, generator=generator, device=generator.device) * (sign * _noise(x.dtype))
        limit = torch.finfo(x.dtype).max  # a mask's "very negative" stays finite
        return (x * (1 + noise)).clamp(-limit, limit).to(x.dtype).where(x.isfinite(), x)

    def evaluate(kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[torch.Tensor]:
        if kind not in (*emulator.ARITHMETIC, "Loop") or attributes.get("op", attributes.get("type")) in _EXACT:
            return emulator.evaluate(kind, inputs, attributes)
        return [*map(shaken, emulator.evaluate(kind, [*map(shaken, inputs)], attributes))]

    return evaluate
