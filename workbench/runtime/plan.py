"""One serialized TensorRT engine. Building it needs no GPU with TensorRT for RTX."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from workbench.errors import ConversionError
from workbench.graph import sizes
from workbench.network import flavour
from workbench.network.block import is_static
from workbench.network.layers import Network, Value
from workbench.network.replay import Refused, Replay, plain


@dataclass(frozen=True, eq=False)
class Plan:
    data: Any  # bytes, or any other buffer
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...]  # in the engine


def build(network: Network, names: dict[str, str]) -> Plan:
    """`names` gives some outputs a name other than their value's."""
    inputs, outputs = tuple(network.inputs.values()), tuple(network.outputs.values())
    output_names = tuple(names.get(value.name, value.name) for value in outputs)
    with flavour.builder() as builder, flavour.errors() as messages:
        replay, config = Replay(builder), flavour.builder_config(builder)
        for value in inputs:
            replay.add_input(value)
        try:
            for layer in network.layers:
                replay.add(layer, messages)
        except Refused as refusal:
            raise ConversionError(str(refusal), refusal.layer.step) from None
        for name, value in zip(output_names, outputs, strict=True):
            replay.add_output(name, value)
        if dynamic := [value for value in inputs if not is_static(value.shape)]:
            profile = builder.create_optimization_profile()
            for value in dynamic:
                profile.set_shape(value.name, *zip(*map(_extent, value.shape), strict=True))
            config.add_optimization_profile(profile)
        with flavour.exact_fp32():
            data = builder.build_serialized_network(replay.network, config)
    if data is None:
        reason = plain(messages)
        steps = {layer.name: layer.step for layer in network.layers}
        blamed = next((steps[name] for name in re.findall(r"\w+/\d+", reason) if name in steps), None)
        raise ConversionError(f"TensorRT could not build the engine: {reason}", blamed)
    return Plan(data, inputs, outputs, output_names)


def _extent(dim: sizes.Dim) -> tuple[int, int, int]:
    low, high = sizes.bounds(dim)
    return max(low, 0), sizes.evaluate(dim), high
