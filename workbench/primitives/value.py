"""Values, the ops that make them, and the few primitives that every operator needs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from workbench.errors import InputError
from workbench.graph import sizes
from workbench.graph.program import Origin, Spec, dtype_name, is_random, op_name
from workbench.graph.sizes import Dim, Shape, Size
from workbench.network.block import running_line
from workbench.network.shapes import inferred
from workbench.primitives.meanings import COMPARISONS, MEANINGS

Number: TypeAlias = bool | int | float | Size
TensorType: TypeAlias = tuple[torch.dtype, Sequence[Dim]]


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor in a graph of primitives. Its operators emit ops, and broadcast by emitting `broadcast`."""

    name: str
    dtype: torch.dtype
    shape: Shape
    op: Op | None = None  # None for an input or a weight
    is_constant: bool = False  # no input's data reaches it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.spec}"

    def __bool__(self) -> bool:
        raise InputError(f"{self.name} has no data while the graph is made, so it cannot steer an `if`. Use select.")

    def __neg__(self) -> Value:
        return elementwise("neg", x=self)

    def __add__(self, other: Operand) -> Value:
        return elementwise("add", a=self, b=other)

    def __radd__(self, other: Operand) -> Value:
        return elementwise("add", a=other, b=self)

    def __sub__(self, other: Operand) -> Value:
        return elementwise("sub", a=self, b=other)

    def __rsub__(self, other: Operand) -> Value:
        return elementwise("sub", a=other, b=self)

    def __mul__(self, other: Operand) -> Value:
        return elementwise("mul", a=self, b=other)

    def __rmul__(self, other: Operand) -> Value:
        return elementwise("mul", a=other, b=self)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise("div", a=self, b=other)

    def __rtruediv__(self, other: Operand) -> Value:
        return elementwise("div", a=other, b=self)

    def __pow__(self, other: Operand) -> Value:
        return elementwise("pow", a=self, b=other)

    def __rpow__(self, other: Operand) -> Value:
        return elementwise("pow", a=other, b=self)

    def __lt__(self, other: Operand) -> Value:
        return compare(self, other, "lt")

    def __le__(self, other: Operand) -> Value:
        return compare(self, other, "le")

    def __gt__(self, other: Operand) -> Value:
        return compare(self, other, "gt")

    def __ge__(self, other: Operand) -> Value:
        return compare(self, other, "ge")


Operand: TypeAlias = Value | Number


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """One use of a primitive. `origin.derived_from` names the source graph's node that it comes from."""

    primitive: str
    inputs: tuple[Value, ...]
    params: dict[str, Any]
    origin: Origin
    outputs: tuple[Value, ...] = ()
    line: int | None = None  # of the rule that emitted it
    substep: int | None = None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def name(self) -> str:
        return self.outputs[0].name

    @property
    def attributes(self) -> dict[str, str]:
        """The parameters as text."""
        return {name: _text(name, value) for name, value in self.params.items() if value not in (None, {})}

    def __repr__(self) -> str:
        arguments = [each.name for each in self.inputs] + [f"{k}={v}" for k, v in self.attributes.items()]
        return f"{', '.join(map(repr, self.outputs))} = {self.primitive}({', '.join(arguments)})"


def _text(name: str, value: Any) -> str:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return op_name(value) if name == "target" else str(list(value) if isinstance(value, tuple) else value)


@dataclass(eq=False)
class Builder:
    """Collects the ops that are emitted while it is active."""

    ops: list[Op] = field(default_factory=list)
    weights: dict[Value, torch.Tensor] = field(default_factory=dict)
    names: dict[str, int] = field(default_factory=dict)  # those taken, with the last number tried after each
    # What the next ops are marked with.
    stem: str = ""
    origin: Origin | None = None
    rule: Callable[..., Any] | None = None
    substep: int | None = None
    float_dtype: torch.dtype = torch.float32  # of Python's floats, where they are computed at run time
    memo: dict[Any, Any] = field(default_factory=dict)  # for what must not be emitted twice
    _held: dict[int, Value] = field(default_factory=dict)

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        token = _BUILDER.set(self)
        try:
            yield self
        finally:
            _BUILDER.reset(token)

    def reserve(self, names: Iterable[str]) -> None:
        self.names |= dict.fromkeys(names, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self.names[wanted] += 1
            name = f"{wanted}_{self.names[wanted]}"
        self.names[name] = 0
        return name

    def weight(self, tensor: torch.Tensor, name: str = "constant") -> Value:
        if id(tensor) not in self._held:
            value = self._held[id(tensor)] = Value(self.fresh(name), tensor.dtype, tuple(tensor.shape), None, True)
            self.weights[value] = tensor
        return self._held[id(tensor)]

    def add(self, primitive: str, inputs: Sequence[Any], params: dict[str, Any], types: Sequence[TensorType]) -> Op:
        operands = tuple(self.weight(each) if isinstance(each, torch.Tensor) else each for each in inputs)
        line = running_line(getattr(self.rule, "__code__", None))
        op = Op(primitive, operands, params, self.origin or Origin(primitive), (), line, self.substep)
        is_constant = all(each.is_constant for each in operands) and not is_random(params.get("target"))
        name = f"{self.stem}_{primitive}" if self.stem else primitive
        op.outputs = tuple(Value(self.fresh(name), dtype, tuple(shape), op, is_constant) for dtype, shape in types)
        self.ops.append(op)
        return op


_BUILDER: ContextVar[Builder | None] = ContextVar("builder", default=None)
active_builder = _BUILDER.get


def current_builder() -> Builder:
    """For rules, which only run inside one."""
    builder = active_builder()
    assert builder is not None
    return builder


def emit(primitive: str, inputs: Sequence[Value], types: Sequence[TensorType], /, **params: Any) -> list[Value]:
    """Adds an op to the graph that is being made. Outside one, the inputs are tensors and it is computed now."""
    if builder := active_builder():
        return list(builder.add(primitive, inputs, params, types).outputs)
    if any(isinstance(each, Value) for each in inputs):
        raise InputError(f"{primitive}: {inputs[0].name} belongs to a graph that is finished.")
    result = MEANINGS[primitive](*inputs, **params)
    return list(result) if isinstance(result, list | tuple) else [result]


def apply(primitive: str, inputs: Sequence[Value], shape: Sequence[Dim], /, **params: Any) -> Value:
    """`emit` for one result with the first input's dtype."""
    return emit(primitive, inputs, [(inputs[0].dtype, shape)], **params)[0]


# Checking arguments


def require(holds: Any, primitive: str, argument: str, expected: str, given: Any) -> None:
    if not holds:
        shown = Spec(given.dtype, tuple(given.shape)) if is_tensor(given) else repr(given)
        raise InputError(f"{primitive}: `{argument}` must {expected}, and is {shown}.")


def is_tensor(x: Any) -> bool:
    return isinstance(x, Value | torch.Tensor)


def is_dim(size: Any) -> bool:
    return isinstance(size, int | Size | torch.SymInt) and not isinstance(size, bool)


def tensors(primitive: str, **arguments: Any) -> None:
    for name, x in arguments.items():
        require(is_tensor(x), primitive, name, "be a tensor", x)


def surely(condition: Dim) -> bool:
    """Whether it holds at every dynamic size."""
    return condition.low > 0 if isinstance(condition, Size) else bool(condition)


def same(a: Dim, b: Dim) -> bool:
    """Two formulas for one size can look different, so they are compared at several sizes."""
    if a == b or not (isinstance(a, Size) or isinstance(b, Size)):
        return bool(a == b)
    symbols = sorted(set(sizes.symbols(a, b)), key=lambda symbol: symbol.name)
    points = [{each.name: getattr(each, end) for each in symbols} for end in ("opt", "high")]
    points += [
        {each.name: max(each.low, 2, each.high - step * i) for i, each in enumerate(symbols, 1)} for step in (1, 2, 3)
    ]
    return all(sizes.evaluate(a, point) == sizes.evaluate(b, point) for point in points)


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def as_shape(primitive: str, shape: Sequence[Dim], lowest: int = 0) -> Shape:
    valid = isinstance(shape, Sequence) and all(is_dim(size) and not surely(size < lowest) for size in shape)
    require(valid, primitive, "shape", "be a list of sizes", shape)
    return tuple(shape)


# The primitives behind the operators


def fill_const(shape: Sequence[Dim], value: Number, dtype: torch.dtype = torch.float32) -> Value:
    """A tensor with `value`, a number or a size, everywhere."""
    shape = as_shape("fill_const", shape)
    require(is_dim(value) or isinstance(value, bool | float), "fill_const", "value", "be a number", value)
    require(isinstance(dtype, torch.dtype), "fill_const", "dtype", "be a torch.dtype", dtype)
    if isinstance(value, int | float):
        exact = dtype.is_floating_point or isinstance(value, int) or value.is_integer()
        require(exact, "fill_const", "value", f"be a whole number for {dtype_name(dtype)}", value)
        value = float(value) if dtype.is_floating_point else bool(value) if dtype is torch.bool else int(value)
    return emit("fill_const", [], [(dtype, shape)], shape=shape, value=value, dtype=dtype)[0]


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    """The same elements in row-major order. One size may be -1."""
    tensors("reshape", x=x)
    asked, count = as_shape("reshape", shape, -1), sizes.product(x.shape)
    target = inferred(asked, count)
    fits = asked.count(-1) < 2 and same(sizes.product(target), count)
    require(fits, "reshape", "shape", f"hold the {count} elements of `x`", list(asked))
    return x if target == x.shape else apply("reshape", [x], target, shape=target)


def broadcast(x: Value, shape: Sequence[Dim]) -> Value:
    """Repeats the axes of size 1. Missing leading axes are added by a `reshape`."""
    tensors("broadcast", x=x)
    target = as_shape("broadcast", shape)
    padded = (1,) * (len(target) - x.ndim) + tuple(x.shape)
    fits = len(padded) == len(target) and all(a == 1 or same(a, b) for a, b in zip(padded, target, strict=True))
    require(fits, "broadcast", "shape", f"differ from {list(x.shape)} only where that has size 1", list(target))
    x = reshape(x, padded) if len(padded) != x.ndim else x
    return x if same_shape(padded, target) else apply("broadcast", [x], target, shape=target)


def common_shape(primitive: str, **operands: Any) -> Shape:
    shape: Shape = ()
    for name, x in operands.items():
        if is_tensor(x):
            rank = max(len(shape), x.ndim)
            pairs = list(zip(*((1,) * (rank - len(each)) + tuple(each) for each in (shape, x.shape)), strict=True))
            fits = all(a == 1 or b == 1 or same(a, b) for a, b in pairs)
            require(fits, primitive, name, f"broadcast against {list(shape)}", x)
            shape = tuple(b if a == 1 else a for a, b in pairs)
    return shape


def aligned(primitive: str, shape: Shape, like: Value | None = None, **operands: Operand) -> list[Value]:
    """Tensors of this shape, with the dtype of `like` or of the first tensor among them."""
    model: Any = next(filter(is_tensor, [like, *operands.values()]), None)
    if model is None:
        tensors(primitive, **operands)
    inputs = []
    for name, x in operands.items():
        if isinstance(x, Value | torch.Tensor):
            require(x.dtype == model.dtype, primitive, name, f"be {dtype_name(model.dtype)} (use cast)", x)
            inputs.append(broadcast(x, shape))
            continue
        number = is_dim(x) or isinstance(x, bool) or (isinstance(x, float) and (is_float(model) or x.is_integer()))
        require(number, primitive, name, f"be a tensor, or a number that is {dtype_name(model.dtype)}", x)
        with model.device if isinstance(model, torch.Tensor) else contextlib.nullcontext():
            inputs.append(fill_const(shape, x, model.dtype))
    return inputs


def is_float(x: Value) -> bool:
    return x.dtype.is_floating_point


_ON_INTEGERS = ("add", "sub", "mul", "neg", "pow", "maximum", "minimum", "relu")


def elementwise(primitive: str, **operands: Operand) -> Value:
    inputs = aligned(primitive, common_shape(primitive, **operands), None, **operands)
    name, x = next(item for item in operands.items() if is_tensor(item[1]))
    require(inputs[0].dtype is not torch.bool, primitive, name, "hold numbers (use cast or select)", x)
    require(is_float(inputs[0]) or primitive in _ON_INTEGERS, primitive, name, "be floating-point (use cast)", x)
    return apply(primitive, inputs, inputs[0].shape)


def compare(a: Operand, b: Operand, op: str) -> Value:
    """Booleans. `op` is "eq", "ne", "lt", "le", "gt" or "ge"."""
    require(op in COMPARISONS, "compare", "op", f"be one of {', '.join(COMPARISONS)}", op)
    shape = common_shape("compare", a=a, b=b)
    return emit("compare", aligned("compare", shape, a=a, b=b), [(torch.bool, shape)], op=op)[0]
