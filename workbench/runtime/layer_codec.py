"""Tensor types and networks as JSON. A network's constants go among the file's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from workbench.graph.signature import Input
from workbench.network.emulator import MEANINGS
from workbench.network.layers import Constant, Layer, Network, Value
from workbench.network.loops import Body
from workbench.runtime.codec import decode, decode_dim, encode, expect


def encode_value(value: Value | Input) -> dict[str, Any]:
    return {"name": value.name, "dtype": encode(value.dtype), "shape": encode(list(value.shape))}


def decode_value(data: Any) -> Value:
    shape = tuple(map(decode_dim, expect(list, data["shape"])))
    return Value(expect(str, data["name"]), expect(torch.dtype, decode(data["dtype"])), shape)


def encode_network(network: Network, prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    layers = []
    for layer in network.layers:
        record: dict[str, Any] = {"type": layer.type, "inputs": [getattr(x, "name", None) for x in layer.inputs]}
        attributes = dict(layer.attributes)
        if layer.type == "Constant":
            tensors[prefix + layer.outputs[0].name], attributes = attributes["weights"].tensor.clone(), {}
        if body := attributes.pop("body", None):
            record["body"] = encode_network(body.network, prefix, tensors)
            record["body_inputs"] = [*map(encode_value, body.inputs)]
        layers.append(record | {"outputs": [*map(encode_value, layer.outputs)], "attributes": encode(attributes)})
    outputs = {name: value.name for name, value in network.outputs.items()}
    return {"inputs": [*map(encode_value, network.inputs.values())], "layers": layers, "outputs": outputs}


def decode_network(data: Any, prefix: str, tensors: Mapping[str, torch.Tensor]) -> Network:
    values = {value.name: value for value in map(decode_value, expect(list, data["inputs"]))}
    layers = []
    for record in expect(list, data["layers"]):
        inputs = tuple(None if name is None else values[name] for name in expect(list, record["inputs"]))
        outputs = tuple(map(decode_value, expect(list, record["outputs"])))
        attributes = expect(dict, decode(record["attributes"]))
        if record["type"] not in MEANINGS:
            raise ValueError(f"there is no layer of type {record['type']!r:.40}")
        if record["type"] == "Constant":
            attributes["weights"] = Constant(tensors[prefix + outputs[0].name].detach)
        if "body" in record:
            given = tuple(map(decode_value, record["body_inputs"]))
            attributes["body"] = Body(decode_network(record["body"], prefix, tensors), given)
        layers.append(Layer(outputs[0].name, record["type"], inputs, outputs, attributes, ""))
        values |= {value.name: value for value in outputs}
    return Network(layers, {name: values[value] for name, value in data["outputs"].items()})
