"""A network as Python source, taken down from the calls that a real replay makes on TensorRT."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from workbench.network import flavour
from workbench.network.layers import Network
from workbench.network.replay import Replay


class Transcript:
    """`lines` expect the names `trt`, `network` and `weights`, a function from a name in `self.weights`."""

    def __init__(self, network: Network) -> None:
        self.lines: list[str] = []
        self.weights: dict[str, torch.Tensor] = {}
        self._count, self._layer = 0, ""
        replay = Replay(flavour.builder())
        replay.network = _Watched(self, replay.network, "network")
        for value in network.inputs.values():
            replay.add_input(value)
        for layer in network.layers:
            self.lines += ["", f"# {layer.name}: {layer.type} {layer.attributes.get('values', '')}".strip()]
            if layer.type == "Constant":
                self.weights[layer.name] = layer.attributes["weights"].tensor
            self._layer = layer.name
            replay.add(layer, [])
        self.lines.append("")
        for name, value in network.outputs.items():
            replay.add_output(f"output:{name}", value)

    def record(self, text: str, result: Any) -> Any:
        """Takes down a call. A layer or tensor that it gives is watched in turn."""
        if result is None or isinstance(result, bool):
            self.lines.append(text)
            return result
        name = "layer"
        if isinstance(result, flavour.tensorrt().ITensor):
            name, self._count = f"t{self._count}", self._count + 1
        self.lines.append(f"{name} = {text}")
        return _Watched(self, result, name)

    def source(self, value: Any) -> str:
        if isinstance(value, _Watched):
            return str(value._name)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.source, value))}]"
        if isinstance(value, flavour.tensorrt().Weights):
            return f"weights({self._layer!r})" if self._layer in self.weights else "trt.Weights()"
        if hasattr(type(value), "__members__"):
            return f"trt.{type(value).__name__}.{value.name}"
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


class _Watched:
    def __init__(self, transcript: Transcript, real: Any, name: str) -> None:
        vars(self).update(_transcript=transcript, _real=real, _name=name)

    def __getattr__(self, attribute: str) -> Any:
        found = getattr(self._real, attribute)
        return self._recording(attribute, found) if callable(found) else found

    def __setattr__(self, attribute: str, value: Any) -> None:
        setattr(self._real, attribute, _real(value))
        if attribute != "metadata":
            self._transcript.lines.append(f"{self._name}.{attribute} = {self._transcript.source(value)}")

    def _recording(self, attribute: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            text = f"{self._name}.{attribute}({', '.join(map(self._transcript.source, args))})"
            return self._transcript.record(text, method(*map(_real, args)))

        return call


def _real(value: Any) -> Any:
    if isinstance(value, list):
        return [_real(each) for each in value]
    return value._real if isinstance(value, _Watched) else value
