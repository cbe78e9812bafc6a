"""Gives recorded layers to TensorRT: one step's, to hear at once if it refuses them, or a whole network's to build."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from workbench.errors import Unsupported
from workbench.graph.sizes import Size
from workbench.network import flavour, loops
from workbench.network.layers import HOST_LAYERS, Layer, Network, Value

_PATTERNS_KEPT = 4096
_accepted: set[Hashable] = set()
_DTYPES = {
    torch.float32: "FLOAT",
    torch.float16: "HALF",
    torch.bfloat16: "BF16",
    torch.int32: "INT32",
    torch.int64: "INT64",
    torch.bool: "BOOL",
    torch.uint8: "UINT8",
}
_ENUMS = {
    ("ElementWise", "op"): "ElementWiseOperation",
    ("Unary", "op"): "UnaryOperation",
    ("Activation", "type"): "ActivationType",
    ("Slice", "mode"): "SampleMode",
    ("Gather", "mode"): "GatherMode",
    ("Scatter", "mode"): "ScatterMode",
    ("Reduce", "op"): "ReduceOperation",
    ("TopK", "op"): "TopKOperation",
    ("Cumulative", "op"): "CumulativeOperation",
    ("Fill", "operation"): "FillOperation",
    ("MatrixMultiply", "op0"): "MatrixOperation",
    ("MatrixMultiply", "op1"): "MatrixOperation",
    ("Pooling", "type"): "PoolingType",
    ("Resize", "resize_mode"): "InterpolationMode",
    ("Resize", "coordinate_transformation"): "ResizeCoordinateTransformation",
    ("GridSample", "interpolation_mode"): "InterpolationMode",
    ("GridSample", "sample_mode"): "SampleMode",
}


def _convolution(add: Any, x: Sequence[Any], a: dict[str, Any]) -> Any:
    return add(x[0], a.pop("num_output_maps"), a.pop("kernel_size_nd"), flavour.tensorrt().Weights())


# How each type is made from the network, its inputs and its attributes, and how many inputs that takes.
# The attributes that are left, and any further inputs, are then set by name and position.
_MAKERS: dict[str, tuple[int | None, Callable[[Any, Sequence[Any], dict[str, Any]], Any]]] = {
    "Activation": (1, lambda n, x, a: n.add_activation(x[0], a.pop("type"))),
    "Cast": (1, lambda n, x, a: n.add_cast(x[0], a.pop("to_type"))),
    "Concatenation": (None, lambda n, x, a: n.add_concatenation(x)),
    "Convolution": (1, lambda n, x, a: _convolution(n.add_convolution_nd, x, a)),
    "Cumulative": (2, lambda n, x, a: n.add_cumulative(*x, a.pop("op"), a.pop("exclusive"), a.pop("reverse"))),
    "Deconvolution": (1, lambda n, x, a: _convolution(n.add_deconvolution_nd, x, a)),
    "ElementWise": (2, lambda n, x, a: n.add_elementwise(*x, a.pop("op"))),
    "Fill": (0, lambda n, x, a: n.add_fill([1], a.pop("operation"), a.pop("to_type"))),
    "Gather": (2, lambda n, x, a: n.add_gather_v2(*x, a.pop("mode"))),
    "GridSample": (2, lambda n, x, a: n.add_grid_sample(*x)),
    "MatrixMultiply": (2, lambda n, x, a: n.add_matrix_multiply(x[0], a.pop("op0"), x[1], a.pop("op1"))),
    "Normalization": (3, lambda n, x, a: n.add_normalization_v2(*x, a.pop("axes"))),
    "Pooling": (1, lambda n, x, a: n.add_pooling_nd(x[0], a.pop("type"), a.pop("window_size_nd"))),
    "Reduce": (1, lambda n, x, a: n.add_reduce(x[0], a.pop("op"), a.pop("axes"), a.pop("keep_dims"))),
    "Resize": (1, lambda n, x, a: n.add_resize(x[0])),
    "Scatter": (3, lambda n, x, a: n.add_scatter(*x, a.pop("mode"))),
    "Select": (3, lambda n, x, a: n.add_select(*x)),
    "Shape": (1, lambda n, x, a: n.add_shape(x[0])),
    "Shuffle": (1, lambda n, x, a: n.add_shuffle(x[0])),
    "Slice": (
        1,
        lambda n, x, a: n.add_slice(x[0], *(a.pop(k, [1] * len(x[0].shape)) for k in ("start", "shape", "stride"))),
    ),
    "SoftMax": (1, lambda n, x, a: n.add_softmax(x[0])),
    "TopK": (1, lambda n, x, a: n.add_topk(x[0], a.pop("op"), a.pop("k", 1), a.pop("axes"))),
    "Unary": (1, lambda n, x, a: n.add_unary(x[0], a.pop("op"))),
}


class Refused(Unsupported):
    """TensorRT refused a layer. The message is its own."""

    def __init__(self, layer: Layer, messages: Sequence[str]) -> None:
        super().__init__(f"TensorRT refused the layer {layer}: {plain(messages)}")
        self.layer = layer


def plain(messages: Sequence[str]) -> str:
    """TensorRT's messages, without the places in its own source and the weights that it quotes."""
    cleaned = (
        re.sub(r"\s*In \S+ at \S+:\d+|\{[-\d.e+, ]*\d\.\d[-\d.e+, ]*\}", "", message).strip() for message in messages
    )
    return "\n".join(dict.fromkeys(cleaned)) or "it gave no reason"


@functools.cache
def trt_dtype(dtype: torch.dtype) -> Any:
    if dtype not in _DTYPES:
        raise Unsupported(f"TensorRT has no {dtype}")
    return getattr(flavour.tensorrt().DataType, _DTYPES[dtype])


class Replay:
    """A TensorRT network, and the weights that must outlive its build."""

    def __init__(self, builder: Any) -> None:
        self.network = flavour.new_network(builder)
        self.tensors: dict[str, Any] = {}
        self._weights: list[torch.Tensor] = []

    def add_input(self, value: Value) -> None:
        shape = [-1 if isinstance(dim, Size) else dim for dim in value.shape]
        tensor = self.tensors[value.name] = self.network.add_input(value.name, trt_dtype(value.dtype), shape)
        for axis, dim in enumerate(value.shape):
            if isinstance(dim, Size):  # axes of one name are known to be equal
                tensor.set_dimension_name(axis, str(dim))

    def add(self, layer: Layer, messages: Sequence[str]) -> None:
        if layer.type == "Loop":
            return loops.add(self, layer, messages)
        made = self._constant(layer) if layer.type == "Constant" else self._make(layer)
        if made is None:
            raise Refused(layer, messages)
        made.name = layer.name
        if layer.type != "Constant" and not layer.is_shape:  # those are shared, and name only their first step
            made.metadata = layer.step
        for position, value in enumerate(layer.outputs):
            self.tensors[value.name] = made.get_output(position)

    def add_output(self, name: str, value: Value) -> None:
        """Through a layer of its own, since one tensor cannot be two outputs, or an input and an output."""
        tensor = self.tensors[value.name]
        if tensor.is_network_input or tensor.is_network_output:
            tensor = self.network.add_identity(tensor).get_output(0)
        tensor.name = name
        self.network.mark_output(tensor)

    def _constant(self, layer: Layer) -> Any:
        data = layer.attributes["weights"].tensor.contiguous().cpu()
        self._weights.append(data)
        weights = flavour.tensorrt().Weights(
            trt_dtype(data.dtype), data.data_ptr() if data.numel() else 0, data.numel()
        )
        return self.network.add_constant(tuple(data.shape), weights)

    def _make(self, layer: Layer) -> Any:
        if layer.type not in _MAKERS:
            raise Unsupported(f"there is no layer of type {layer.type!r}")
        taken, make = _MAKERS[layer.type]
        inputs = [None if value is None else self.tensors[value.name] for value in layer.inputs]
        attributes = {name: _attribute(layer.type, name, value) for name, value in layer.attributes.items()}
        made = make(self.network, inputs[:taken], attributes)
        if made is not None:
            for name, value in attributes.items():
                setattr(made, name, value)
            for position in range(len(inputs) if taken is None else taken, len(inputs)):
                if inputs[position] is not None:
                    made.set_input(position, inputs[position])
        return made


def check(layers: Sequence[Layer]) -> None:
    """Raises `Refused` for the first layer that TensorRT will not take, or whose shape it sees differently."""
    # A weight's values do not matter here, so it stands as an input and is never computed or copied.
    real = [
        layer
        for layer in layers
        if layer.type not in HOST_LAYERS and (layer.type != "Constant" or "values" in layer.attributes)
    ]
    if not real or (pattern := _pattern(real)) in _accepted:
        return
    with flavour.errors() as messages:
        replay = Replay(flavour.builder())
        for value in Network(real).inputs.values():
            replay.add_input(value)
        for layer in real:
            replay.add(layer, messages)
            for value in layer.outputs:
                try:
                    theirs = tuple(replay.tensors[value.name].shape)
                except (RuntimeError, ValueError):
                    raise Refused(layer, messages) from None
                if messages:
                    raise Refused(layer, messages)
                if len(theirs) != len(value.shape) or any(
                    a != b for a, b in zip(theirs, value.shape, strict=True) if a != -1 and isinstance(b, int)
                ):
                    raise Refused(layer, [f"its result has shape {list(theirs)}"])
    if len(_accepted) >= _PATTERNS_KEPT:
        _accepted.clear()
    _accepted.add(pattern)


def _pattern(layers: Sequence[Layer]) -> Hashable:
    """All that TensorRT sees of some layers, which a model's repeated blocks share."""
    numbers: dict[str, int] = {}

    def described(value: Value | None) -> Hashable:
        return None if value is None else (numbers.setdefault(value.name, len(numbers)), value.dtype, value.shape)

    return tuple(
        (layer.type, str(layer.attributes), *map(described, (*layer.inputs, *layer.outputs))) for layer in layers
    )


def _attribute(kind: str, name: str, value: Any) -> Any:
    if (kind, name) in _ENUMS:
        return getattr(getattr(flavour.tensorrt(), _ENUMS[kind, name]), value)
    if name == "axes":
        return sum(1 << axis for axis in value)
    return trt_dtype(value) if isinstance(value, torch.dtype) else value
