"""Records the layers of one step. Constants and sizes become layers only when another layer needs them."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import SMALL_INTEGERS, dtype_name
from workbench.graph.sizes import MAX_SIZE, Call, Dim, Shape, Size, Symbol
from workbench.network import emulator
from workbench.network.layers import HOST_LAYERS, SMALL_CONSTANT, Constant, Layer, Value

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool, torch.uint8)
MAX_RANK = 8
# Folding may grow a constant to this many elements, or threefold as padding does. Beyond that the engine does the work.
FOLD_LIMIT = 1 << 20

_current: ContextVar[Block] = ContextVar("block")


@dataclass(frozen=True)
class SizeSource:
    """The axis from which a symbol is read at run time."""

    value: Value
    axis: int


def current() -> Block:
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("A wb.Tensor can be used only while its converter runs.") from None


def size_sources(value: Value) -> dict[Symbol, SizeSource]:
    if value.dtype in (torch.int8, torch.int16):  # the engine is given it as int32
        value = Value(value.name, torch.int32, value.shape)
    lines = [(axis, sizes.linear(dim)) for axis, dim in enumerate(value.shape)]
    return {line[0]: SizeSource(value, axis) for axis, line in reversed(lines) if line}


def is_static(shape: Sequence[Dim]) -> bool:
    return Size not in map(type, shape)


def running_line(code: CodeType | None) -> int | None:
    """The line that `code` is at, somewhere up the stack."""
    frame: FrameType | None = sys._getframe(1) if code else None
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return frame.f_lineno if frame else None


def literal(tensor: torch.Tensor, is_weight: bool = False) -> Value:
    return Value("", tensor.dtype, tuple(tensor.shape), Constant(lambda: tensor, is_weight))


def on_one_device(tensors: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """Weights on a GPU are folded there, so small constants join them."""
    device = next((each.device for each in tensors if each is not None and each.is_cuda), None)
    return [each if each is None or device is None else each.to(device) for each in tensors]


class Block:
    def __init__(self, step: str, sources: Mapping[Symbol, SizeSource], accumulate_in_fp32: bool = True) -> None:
        self.step = step
        self.accumulate_in_fp32 = accumulate_in_fp32
        self.layers: list[Layer] = []
        self.new_sources: dict[Symbol, SizeSource] = {}
        self.code: CodeType | None = None  # the converter that is running
        self.substep: int | None = None
        self._sources = sources
        self._made: dict[Any, Value] = {}

    @contextmanager
    def active(self) -> Iterator[Block]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def rewind(self, count: int) -> None:
        """Forgets all but the first `count` layers."""
        del self.layers[count:]
        self._made.clear()

    def emit(
        self,
        type: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[tuple[torch.dtype, Shape]],
        attributes: dict[str, Any],
        fold: bool = True,
    ) -> Sequence[Value]:
        """Records a layer or, where its result is known already, gives that as a constant."""
        if fold and (folded := _fold(type, inputs, outputs, attributes)):
            return folded
        placed = [None if value is None else self.place(value) for value in inputs]
        return self._append(type, placed, outputs, attributes).outputs

    def place(self, value: Value, is_shape: bool = False) -> Value:
        """`value` as a tensor of the network: a constant gets its layer here."""
        constant = value.constant
        if constant is None:
            return value
        if value.dtype in SMALL_INTEGERS:  # a Constant layer cannot hold them
            return self.place(literal(constant.tensor.int(), constant.is_weight))
        if constant not in self._made:
            attributes: dict[str, Any] = {"weights": constant}
            if not constant.is_weight and _elements(value.shape) <= SMALL_CONSTANT:
                attributes["values"] = str(constant.tensor.tolist())
            layer = self._append("Constant", [], [(value.dtype, value.shape)], attributes, is_shape)
            self._made[constant] = layer.outputs[0]
        return self._made[constant]

    def new_symbol(self, low: int, high: int) -> Size:
        """A size that the data decides. The caller emits a host layer that has it in an output's shape."""
        name = f"{self.step}_size{len(self.new_sources) or ''}"
        symbol = Symbol(name, low, (max(low, 0) + high + 1) // 2, high, from_data=True)
        self.new_sources[symbol] = SizeSource(Value("", torch.int64, ()), 0)
        return symbol.size

    def source(self, symbol: Symbol) -> SizeSource:
        return self.new_sources.get(symbol) or self._sources[symbol]

    def vector(self, dims: Sequence[Dim]) -> Value:
        """`dims` as an int64 shape tensor."""
        key = tuple(dims)
        if key not in self._made:
            if is_static(dims):
                self._made[key] = self.place(literal(torch.tensor(dims, dtype=torch.int64)), is_shape=True)
            elif len(dims) == 1:
                self._made[key] = self._compute(dims[0])  # type: ignore[arg-type]
            else:
                parts = [self.vector([dim]) for dim in dims]
                self._made[key] = self._shape_layer("Concatenation", parts, len(dims), axis=0)
        return self._made[key]

    def _compute(self, size: Size) -> Value:
        terms = []
        for factors, coefficient in size.terms.items():
            parts = [*map(self._factor, factors), *([self.vector([coefficient])] if coefficient != 1 else [])]
            terms.append(functools.reduce(functools.partial(self._arithmetic, "PROD"), parts or [self.vector([1])]))
        return functools.reduce(functools.partial(self._arithmetic, "SUM"), terms)

    def _factor(self, factor: Symbol | Call) -> Value:
        if factor not in self._made:
            self._made[factor] = self._read(factor) if isinstance(factor, Symbol) else self._call(factor)
        return self._made[factor]

    def _read(self, symbol: Symbol) -> Value:
        source = self.source(symbol)
        shape = self._shape_layer("Shape", [source.value], len(source.value.shape))
        size = self._shape_layer("Gather", [shape, self.vector([source.axis])], 1, mode="DEFAULT", axis=0)
        _, scale, offset = sizes.linear(source.value.shape[source.axis]) or (symbol, 1, 0)
        if offset:
            size = self._arithmetic("SUB", size, self.vector([offset]))
        return size if scale == 1 else self._arithmetic("FLOOR_DIV", size, self.vector([scale]))

    def _call(self, call: Call) -> Value:
        left, right = self.vector([call.left]), self.vector([call.right])
        if call.function in ("min", "max"):
            return self._arithmetic(call.function.upper(), left, right)
        quotient = self._arithmetic("FLOOR_DIV", left, right)
        if call.function == "//":
            return quotient
        return self._arithmetic("SUB", left, self._arithmetic("PROD", quotient, right))

    def _arithmetic(self, op: str, left: Value, right: Value) -> Value:
        return self._shape_layer("ElementWise", [left, right], 1, op=op)

    def _shape_layer(self, type: str, inputs: Sequence[Value], length: int, **attributes: Any) -> Value:
        return self._append(type, inputs, [(torch.int64, (length,))], attributes, is_shape=True).outputs[0]

    def _append(
        self,
        type: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[tuple[torch.dtype, Shape]],
        attributes: dict[str, Any],
        is_shape: bool = False,
    ) -> Layer:
        name = f"{self.step}/{len(self.layers)}"
        values = tuple(Value(f"{name}.{i}" if i else name, *output) for i, output in enumerate(outputs))
        if type in HOST_LAYERS:
            for value in values:
                found = size_sources(value)
                self.new_sources |= {
                    s: found[s] for s in found if s in self.new_sources and not self.source(s).value.name
                }
        else:
            for each in (*inputs, *values):
                if each is not None:
                    _check_type(each)
        line = running_line(self.code)
        layer = Layer(name, type, tuple(inputs), values, attributes, self.step, line, self.substep, is_shape)
        self.layers.append(layer)
        return layer


def _check_type(value: Value) -> None:
    if value.dtype not in DTYPES:
        hint = '; use precision="fp32", and take out any cast to it' if value.dtype is torch.float64 else ""
        raise Unsupported(f"TensorRT cannot compute in {dtype_name(value.dtype)}{hint}")
    if len(value.shape) > MAX_RANK:
        raise Unsupported(f"TensorRT's tensors have at most {MAX_RANK} axes, and this needs {len(value.shape)}")
    for dim in value.shape:
        if isinstance(dim, int) and dim > MAX_SIZE:
            raise Unsupported(f"TensorRT miscounts along an axis of 2**31 elements or more, and this needs {dim:,}")


def _elements(shape: Shape) -> int:
    return math.prod(map(int, shape))


def _fold(
    type: str,
    inputs: Sequence[Value | None],
    outputs: Sequence[tuple[torch.dtype, Shape]],
    attributes: dict[str, Any],
) -> list[Value] | None:
    operands = [value for value in inputs if value is not None]
    is_known = None not in [value.constant for value in operands]
    if not (is_known or 0 in outputs[0][1]) or not all(is_static(shape) for _, shape in outputs):
        return None
    count = sum(_elements(shape) for _, shape in outputs)
    if count == 0:
        return [literal(torch.empty(tuple(map(int, shape)), dtype=dtype)) for dtype, shape in outputs]
    if not is_known:
        return None
    if count > max(FOLD_LIMIT, 3 * sum(_elements(value.shape) for value in operands)):
        return None

    constants = [None if value is None else value.constant for value in inputs]

    @functools.cache
    def results() -> list[torch.Tensor]:
        known = on_one_device([None if each is None else each.tensor for each in constants])
        return emulator.evaluate(type, known, attributes)

    is_weight = any(each and each.is_weight for each in constants)
    if count <= SMALL_CONSTANT:  # at once, so that a long chain of them needs no deep recursion
        return [literal(result, is_weight) for result in results()]
    later = [Constant(lambda i=i: results()[i], is_weight) for i in range(len(outputs))]  # type: ignore[misc]
    return [Value("", *output, constant) for output, constant in zip(outputs, later, strict=True)]
