"""One serialized TensorRT engine. Building it needs no GPU with TensorRT for RTX."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from workbench.errors import ConversionError
from workbench.graph import sizes
from workbench.network import flavour, replay
from workbench.network.block import is_static
from workbench.network.layers import PRODUCTS, Constant, Layer, Network, Value
from workbench.runtime import cache, weights
from workbench.runtime.empties import WhenEmpty
from workbench.runtime.fusion import guards, listing

_WORTH_CACHING = 0.1  # seconds of building


@dataclass(frozen=True, eq=False)
class Plan:
    data: Any  # bytes, or any other buffer
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...]  # in the engine
    weights: dict[str, torch.Tensor] = field(default_factory=dict)  # further inputs, the same in every call
    has_fp32_products: bool = True
    # Builds it again for a runtime that knows nothing of us: with `weights` inside, and no TF32 setting of ours.
    plain: Callable[[], Any] | None = None
    when_empty: WhenEmpty | None = None
    key: str = ""  # in the cache


Meanwhile = Callable[[Network], AbstractContextManager[object]]


def build(network: Network, names: dict[str, str], meanwhile: Meanwhile = nullcontext) -> Plan:
    """Its outputs go by their values' names, and `names` renames some. `meanwhile` is entered while TensorRT builds."""
    inputs, outputs = tuple(network.inputs.values()), tuple(network.outputs.values())
    network = guards.add(network)
    light, outside = weights.separate(network)
    constants = (layer for layer in light.layers if layer.type == "Constant")
    inside = {layer.outputs[0].name: _on_host(layer.attributes["weights"].tensor) for layer in constants}
    named = {names.get(name, name): value for name, value in network.outputs.items()}

    def plain() -> Any:
        return _mended(_holding(network, outside | inside), named, flavour.exact_fp32().suspended)

    held = _holding(light, inside)
    key = _fingerprint(held, named, list(inside.values()))
    data, when_empty = _cached(key, held, named, meanwhile), WhenEmpty.of(held)
    return Plan(data, inputs, outputs, tuple(named), outside, _has_fp32_products(network), plain, when_empty, key)


def _holding(network: Network, copies: dict[str, torch.Tensor]) -> Network:
    """With these copies in place of its constants."""

    def hold(layer: Layer) -> Layer:
        name = layer.outputs[0].name
        return replace(layer, attributes={"weights": Constant(lambda: copies[name])}) if name in copies else layer

    return Network([hold(layer) for layer in network.layers], network.outputs)


def _has_fp32_products(network: Network) -> bool:
    widened = {
        v.name
        for layer in network.layers
        if layer.type == "Cast"
        for v in layer.outputs
        if layer.operands[0].dtype is torch.float16
    }
    return any(
        value.dtype is torch.float32 and value.name not in widened
        for layer in network.layers
        if layer.type in PRODUCTS
        for value in layer.operands
    )


def _on_host(constant: torch.Tensor) -> torch.Tensor:
    """A copy, so that the key and every build see the same values when the model's change."""
    return constant.to("cpu", memory_format=torch.contiguous_format, copy=True)


def _cached(key: str, network: Network, outputs: dict[str, Value], meanwhile: Meanwhile) -> Any:
    if (data := cache.read(key)) is None:
        with meanwhile(network):
            start = time.perf_counter()
            data = _mended(network, outputs, flavour.exact_fp32)
            if time.perf_counter() - start > _WORTH_CACHING:
                cache.write(key, memoryview(data))
    return data


def _fingerprint(network: Network, outputs: dict[str, Value], constants: list[torch.Tensor]) -> str:
    """All that TensorRT is given. Converters reach the plan only through the layers that they emit."""

    def digest(tensor: torch.Tensor) -> bytes:
        return hashlib.sha256(tensor.reshape(-1).view(torch.uint8).numpy().data).digest() if tensor.numel() else b""

    with ThreadPoolExecutor() as pool:
        digests = [pool.submit(digest, each) if each.numel() > 1 << 16 else digest(each) for each in constants]
    return cache.key(
        "plan",
        flavour.target(),
        flavour.allows_tf32() and os.environ.get(flavour.TF32_VARIABLE),  # a plan loads under no other value
        _own_code(),
        [(value.name, repr(value), [_extent(dim) for dim in value.shape]) for value in network.inputs.values()],
        [
            (layer.name, layer.step, repr(layer), [v if v is None else v.name for v in layer.inputs])
            for layer in network.layers
        ],
        [(name, value.name) for name, value in outputs.items()],
        [each if isinstance(each, bytes) else each.result() for each in digests],
    )


@functools.cache
def _own_code() -> str:
    files = __file__, replay.__file__, flavour.__file__, guards.__file__, listing.__file__
    return cache.key([Path(file or "").read_bytes() for file in files])


def _mended(network: Network, outputs: dict[str, Value], precision: Callable[[], AbstractContextManager[None]]) -> Any:
    named = Network(network.layers, outputs)
    return guards.mended(named, lambda each: serialize(each, dict(each.outputs), precision()))


def serialize(network: Network, outputs: dict[str, Value], precision: AbstractContextManager[None]) -> Any:
    """In a thread of its own, since TensorRT swallows an interrupt that arrives while it calls our logger."""
    device = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

    def work() -> Any:
        with torch.cuda.device(device):
            return _run_builder(network, outputs, precision)

    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work).result()
    finally:
        pool.shutdown(wait=False)


def _run_builder(network: Network, outputs: dict[str, Value], precision: AbstractContextManager[None]) -> Any:
    builder = flavour.builder()
    with flavour.errors() as messages:
        dynamic = [value for value in network.inputs.values() if not is_static(value.shape)]
        theirs, config = replay.Replay(builder), flavour.builder_config(builder)
        for value in network.inputs.values():
            theirs.add_input(value)
        try:
            for layer in network.layers:
                theirs.add(layer, messages)
        except replay.Refused as refusal:
            raise ConversionError(str(refusal), refusal.layer.step) from None
        for name, value in outputs.items():
            theirs.add_output(name, value)
        if dynamic:
            profile = builder.create_optimization_profile()
            for value in dynamic:
                profile.set_shape(value.name, *zip(*map(_extent, value.shape), strict=True))
            config.add_optimization_profile(profile)
        with precision:
            data = builder.build_serialized_network(theirs.network, config)
    if data is None:
        reason = replay.plain(messages)
        steps = {layer.name: layer.step for layer in network.layers}
        blamed = next((steps[name] for name in re.findall(r"\w+(?:/\w+)+", reason) if name in steps), None)
        raise ConversionError(f"TensorRT could not build the engine: {reason}", blamed)
    return data


def _extent(dim: sizes.Dim) -> tuple[int, int, int]:
    low, high = sizes.bounds(dim)
    return max(low, 0), min(sizes.evaluate(dim), sizes.MAX_SIZE), min(high, sizes.MAX_SIZE)
