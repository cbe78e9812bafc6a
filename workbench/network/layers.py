"""Layers as data: what a step records, the emulator evaluates and TensorRT is given."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from workbench.graph.program import Spec
from workbench.graph.sizes import Shape
from workbench.network.shapes import symbol_values

# These run in Python between two engines.
HOST_LAYERS = frozenset({"PyTorch", "ReadSize"})
PRODUCTS = ("MatrixMultiply", "Convolution", "Deconvolution")
FUSABLE = ("ElementWise", "Activation", "Unary", "Cast", "Shuffle", "Slice", "Concatenation")  # onto one of those
SMALL_CONSTANT = 64


class Constant:
    """A tensor that is known while converting. It is computed on first use, so that stepping copies no weights."""

    def __init__(self, make: Callable[[], torch.Tensor], is_weight: bool = False) -> None:
        self._make = make
        self.is_weight = is_weight  # comes from the model's weights, so its values stay out of traces
        self.casts: dict[torch.dtype, Constant] = {}  # shared, so that tied weights stay tied

    @cached_property
    def tensor(self) -> torch.Tensor:
        return self._make().detach()

    def __repr__(self) -> str:
        return "weights" if self.is_weight else "constant"


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A tensor in the network."""

    name: str
    dtype: torch.dtype
    shape: Shape
    constant: Constant | None = None
    repeats: tuple[int, ...] = ()  # the axes along which `expand` repeated it

    def __repr__(self) -> str:
        return str(Spec(self.dtype, self.shape))


@dataclass(frozen=True, eq=False, slots=True)
class Layer:
    """Types, attributes and input positions are TensorRT's own. Its enums are strings, and its axis masks tuples."""

    name: str
    type: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    attributes: dict[str, Any]
    step: str
    line: int | None = None  # of the converter that emitted it
    substep: int | None = None
    is_shape: bool = False

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def read(self) -> list[Value]:
        """The operands whose elements it needs."""
        return [] if self.type == "Shape" else self.operands

    def __repr__(self) -> str:
        arguments = [*map(repr, self.operands), *(f"{name}={value}" for name, value in self.attributes.items())]
        return f"{self.type}({', '.join(arguments)}) -> {', '.join(map(repr, self.outputs))}"


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in running order, with named outputs. Its inputs are the values that it reads and does not make."""

    layers: Sequence[Layer]
    outputs: Mapping[str, Value] = field(default_factory=dict)

    @classmethod
    def link(cls, layers: Iterable[Layer], aliases: Mapping[str, Value], outputs: Mapping[str, Value]) -> Network:
        """Joins steps. `aliases` gives the value behind each of their results; repeated sizes and constants merge."""
        merged: dict[str, Value] = {}
        seen: dict[Any, Layer] = {}

        def resolve(value: Value) -> Value:
            passed = []
            while value.name in aliases and value.name not in merged:
                passed.append(value.name)
                value = aliases[value.name]
            value = merged.get(value.name, value)
            merged.update(dict.fromkeys(passed, value))
            return value

        linked = []
        for layer in layers:
            layer = replace(layer, inputs=tuple(None if value is None else resolve(value) for value in layer.inputs))
            if layer.is_shape or layer.type == "Constant":
                first = seen.setdefault(_identity(layer), layer)
                if first is not layer:
                    merged[layer.outputs[0].name] = first.outputs[0]
                    continue
            linked.append(layer)
        return cls(linked).computing({name: resolve(value) for name, value in outputs.items()})

    def computing(self, outputs: Mapping[str, Value], given: Callable[[Value], bool] = lambda _: False) -> Network:
        """The part that `outputs` need, going no further back than the values that are `given`."""
        needed = {value.name for value in outputs.values()}
        kept = []
        for layer in reversed(self.layers):
            if any(value.name in needed and not given(value) for value in layer.outputs):
                kept.append(layer)
                needed.update(value.name for value in layer.operands)
        return Network(kept[::-1], outputs)

    def ahead_of(self, is_end: Callable[[Layer], bool], through: Container[str]) -> set[str]:
        """The values from which such a layer is reached by way of layers of these types only."""
        found: set[str] = set()
        for layer in reversed(self.layers):
            if not layer.is_shape and (is_end(layer) or (layer.type in through and layer.outputs[0].name in found)):
                found.update(value.name for value in layer.operands)
        return found

    @cached_property
    def makers(self) -> dict[str, Layer]:
        return {value.name: layer for layer in self.layers for value in layer.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Layer]]:
        found: dict[str, list[Layer]] = {}
        for layer in self.layers:
            for value in layer.operands:
                found.setdefault(value.name, []).append(layer)
        return found

    @cached_property
    def product_bits(self) -> dict[Layer, int]:
        """Sets of products are integers, with a bit for each."""
        products = [layer for layer in self.layers if layer.type in PRODUCTS]
        return {layer: 1 << position for position, layer in enumerate(products)}

    @cached_property
    def products_above(self) -> dict[str, int]:
        """For each value, the products that it is computed from, its own maker included."""
        above = dict.fromkeys(self.inputs, 0)
        for layer in self.layers:
            found = self.product_bits.get(layer, 0)
            for value in layer.read:
                found |= above[value.name]
            above.update((value.name, found) for value in layer.outputs)
        return above

    @cached_property
    def inputs(self) -> dict[str, Value]:
        read = [*(value for layer in self.layers for value in layer.operands), *self.outputs.values()]
        return {value.name: value for value in read if value.name not in self.makers}


def engine_dtype(dtype: torch.dtype) -> torch.dtype:
    """TensorRT has no float64. Where the user chose a lower precision, PyTorch casts at the boundary."""
    return torch.float32 if dtype is torch.float64 else dtype


def read_symbols(shapes: Iterable[Shape], tensors: Iterable[torch.Tensor]) -> dict[str, int]:
    """The symbols' values that the real sizes of `tensors` give away."""
    return symbol_values((dim for shape in shapes for dim in shape), (size for x in tensors for size in x.shape))


def _identity(layer: Layer) -> Any:
    [output] = layer.outputs
    if layer.type == "Constant":
        contents = layer.attributes.get("values") or layer.attributes["weights"]
        return output.dtype, output.shape, contents
    return layer.type, tuple(value.name for value in layer.operands), tuple(layer.attributes.items())
