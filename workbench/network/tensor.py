"""The tensor that converters compute with. Broadcasting, type promotion and constant folding happen here, once."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import HALVES, SMALL_INTEGERS
from workbench.graph.sizes import Dim, Shape, Size, bounds
from workbench.network import block, shapes
from workbench.network.block import MAX_RANK, is_static
from workbench.network.layers import Constant, Value
from workbench.network.shapes import broadcast_shapes, from_front, index_dtype, inferred, window

Scalar: TypeAlias = bool | int | float | Size
Axes: TypeAlias = shapes.Axes

_LONGEST_UNROLLED = 6
# Rows, inner size and columns. TensorRT finds kernels by a hash, which is the same for this one and (512, 128, 384).
_MISTAKEN_PRODUCTS = ((512, 128, 512),)
_SCAN_BLOCK = 1024
_COMPARISONS = ("EQUAL", "GREATER", "LESS")
_ON_BOOLEANS = {"SUM": "OR", "MAX": "OR", "PROD": "AND", "MIN": "AND", "AND": "AND", "OR": "OR", "XOR": "XOR"}
_KEEPS_INTEGERS = ("ABS", "NEG", "SIGN", "NOT", "RELU")


class Tensor(Value):
    """Each operation emits TensorRT layers. A size in `shape` is an int, or a formula where it is dynamic."""

    __slots__ = ()
    __hash__ = object.__hash__

    @classmethod
    def of(cls, value: Value) -> Tensor:
        return cls(value.name, value.dtype, value.shape, value.constant, value.repeats)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Dim:
        return sizes.product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def axis(self, dim: int) -> int:
        """`dim` counted from the front. As in PyTorch, a scalar answers to 0 and -1."""
        return shapes.axis_of(dim, self.rank)

    def axes(self, dims: Axes) -> tuple[int, ...]:
        """`dims` counted from the front, in order. None, or none at all, means every axis."""
        return shapes.axes_of(dims, self.rank)

    def shape_with(self, dim: int, size: Dim) -> Shape:
        axis = self.axis(dim)
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    # Types

    def to(self, dtype: torch.dtype | None) -> Tensor:
        """TensorRT cannot compute in uint8, int8 or int16, so their values, wrapped into range, come as int32."""
        if self.dtype in (torch.int8, torch.int16) and self.constant is None:  # an input, which is widened outside
            return Tensor(self.name, torch.int32, self.shape).to(None if dtype is self.dtype else dtype)
        if dtype is None or dtype == self.dtype:
            return self
        if dtype in SMALL_INTEGERS:
            low, count = torch.iinfo(dtype).min, 1 << torch.iinfo(dtype).bits
            whole = self.to(torch.int64 if self.is_float else torch.int32)
            return ((whole - low) % count + low if low else whole % count).to(torch.int32)
        if (known := self.constant) is not None:
            if dtype not in known.casts:
                known.casts[dtype] = Constant(lambda: known.tensor.to(dtype), known.is_weight)
            return Tensor("", dtype, self.shape, known.casts[dtype])
        if dtype is torch.bool:
            return self != 0
        return emit("Cast", [self], dtype, self.shape, to_type=dtype)

    def widen(self) -> Tensor:
        """In float32, in which PyTorch does the inner arithmetic of float16, bfloat16 and integer inputs."""
        return self if self.dtype is torch.float64 else self.to(torch.float32)

    def for_totals(self) -> Tensor:
        """In float32 or int64, in which PyTorch accumulates sums and products."""
        return self.widen() if self.is_float else self.to(torch.int64)

    def as_float(self) -> Tensor:
        return self if self.is_float else self.to(torch.float32)

    def as_number(self) -> Tensor:
        """Booleans as int32, for the layers that take only numbers."""
        return self.to(torch.int32) if self.dtype is torch.bool else self

    # Shapes

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        """One size may be -1. A 0 means empty, as in PyTorch."""
        target = inferred(shape, self.numel)
        if target == self.shape:
            return self
        if is_static(target):
            return emit("Shuffle", [self], self.dtype, target, reshape_dims=target, zero_is_placeholder=False)
        # TensorRT's own 0 (copy this size) and -1 (whatever is left) often save all shape arithmetic.
        short = tuple(
            dim if isinstance(dim, int) else 0 if self.shape[i : i + 1] == (dim,) else -1
            for i, dim in enumerate(target)
        )
        if short.count(-1) <= 1 and all(bounds(dim)[0] > 0 for dim in target):
            return emit("Shuffle", [self], self.dtype, target, reshape_dims=short, zero_is_placeholder=True)
        return emit("Shuffle", [self, block.current().vector(target)], self.dtype, target, zero_is_placeholder=False)

    def flatten(self, start: int = 0, end: int = -1) -> Tensor:
        return self.reshape(shapes.flattened(self.shape, start, end))

    def unsqueeze(self, dim: int) -> Tensor:
        axis = dim % (self.rank + 1)
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def squeeze(self, dims: int | Sequence[int]) -> Tensor:
        """Removes these axes, whose size must be 1."""
        axes = self.axes(dims) if isinstance(dims, int) or dims else ()
        return self.reshape([size for axis, size in enumerate(self.shape) if axis not in axes])

    def with_rank(self, rank: int) -> Tensor:
        """With leading axes of size 1, since TensorRT broadcasts only between equal ranks."""
        return self.reshape([1] * (rank - self.rank) + list(self.shape))

    def along(self, dim: int, rank: int) -> Tensor:
        """This vector laid along one axis of a tensor of `rank`, to broadcast against it."""
        return self.reshape([self.numel if axis == dim % rank else 1 for axis in range(rank)])

    def permute(self, dims: Sequence[int]) -> Tensor:
        order = tuple(self.axis(dim) for dim in dims)
        if order == tuple(range(self.rank)):
            return self
        return emit("Shuffle", [self], self.dtype, tuple(self.shape[axis] for axis in order), first_transpose=order)

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        return self.permute(shapes.swapped(dim0, dim1, self.rank))

    def movedim(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        if order:
            order.insert(self.axis(destination), order.pop(self.axis(source)))
        return self.permute(order)

    def expand(self, shape: Sequence[Dim]) -> Tensor:
        """Repeats the axes of size 1. A -1 keeps a size."""
        x = self.with_rank(len(shape))
        target = [old if new == -1 else new for old, new in zip(x.shape, shape, strict=True)]
        # A stride of 0 reads one element again and again.
        stride = [1 if old == new else old > 1 for old, new in zip(x.shape, target, strict=True)]
        x = x.slice([0] * x.rank, target, [int(step) if isinstance(step, bool) else step for step in stride])
        return Tensor(x.name, x.dtype, x.shape, x.constant, tuple(i for i, step in enumerate(stride) if step == 0))

    # Reading and writing elements

    def slice(
        self,
        start: Sequence[Dim],
        size: Sequence[Dim],
        stride: Sequence[Dim] | None = None,
        mode: str = "strict_bounds",
        fill: Operand = 0,
    ) -> Tensor:
        """Reads `size` elements from `start` on each axis. Outside the tensor: "wrap", "clamp", "reflect" or "fill"."""
        # A reduction fused with a slice that is then broadcast comes out wrong, so a single position is gathered.
        for axis, (first, count, old) in enumerate(zip(start, size, self.shape, strict=True)):
            if count == 1 and old != 1 and bounds(first)[0] >= 0 and bounds(old - first)[0] > 0:
                rest = [0 if other == axis else each for other, each in enumerate(start)]
                return self.take(axis, as_tensor(first).reshape([1])).slice(rest, size, stride, mode, fill)
        steps = tuple(1 if count == 1 else step for count, step in zip(size, stride or [1] * self.rank, strict=True))
        parts = {"start": tuple(start), "shape": tuple(size), "stride": steps}
        if parts == {"start": (0,) * self.rank, "shape": self.shape, "stride": (1,) * self.rank}:
            return self
        if mode == "fill" and 0 in self.shape:
            return as_tensor(fill, self.dtype).expand(size)
        inputs: list[Value | None] = [self]
        inputs += [None if is_static(dims) else block.current().vector(dims) for dims in parts.values()]
        inputs += [as_tensor(fill, self.dtype)] if mode == "fill" else []
        fixed = {name: dims for name, dims in parts.items() if is_static(dims)}
        return emit("Slice", inputs, self.dtype, tuple(size), **fixed, mode=mode.upper())

    def never_empty(self) -> Tensor:
        """With a zero on each axis whose size is 0 at run time, for the kernels that crash on nothing."""
        if 0 in self.shape:  # known now, so no layer will be emitted
            return self
        return self.slice([0] * self.rank, [sizes.maximum(size, 1) for size in self.shape], mode="fill")

    def narrow(self, dim: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
        """`length` elements of one axis, which must all lie inside it."""
        here = [axis == self.axis(dim) for axis in range(self.rank)]
        return self.slice(
            [start if h else 0 for h in here], self.shape_with(dim, length), [step if h else 1 for h in here]
        )

    def __getitem__(self, key: Any) -> Tensor:
        """Ints, slices, None and `...`, with Python's meaning."""
        parts = list(key) if isinstance(key, tuple) else [key]
        rest = [slice(None)] * (self.rank - sum(part is not None and part is not ... for part in parts))
        gap = next((i for i, part in enumerate(parts) if isinstance(part, EllipsisType)), len(parts))
        parts[gap : gap + 1] = rest
        windows: list[tuple[Dim, Dim, Dim]] = []
        shape: list[Dim] = []
        for part in parts:
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                windows.append(window(part, self.shape[len(windows)]))
                shape.append(windows[-1][1])
            else:
                windows.append((from_front(part, self.shape[len(windows)]), 1, 1))
        start, size, stride = ([each[part] for each in windows] for part in range(3))
        return self.slice(start, size, stride).reshape(shape)

    def __iter__(self) -> Any:
        return (self[i] for i in range(self.shape[0]))

    def take(self, dim: int, index: Tensor) -> Tensor:
        """Whole slices of an axis: `index`, from 0 up, takes the axis's place in the shape."""
        axis = self.axis(dim)
        shape = (*self.shape[:axis], *index.shape, *self.shape[axis + 1 :])
        return emit("Gather", [self, index], self.dtype, shape, mode="DEFAULT", axis=axis)

    def gather(self, dim: int, index: Tensor) -> Tensor:
        """Single elements, as `torch.gather`."""
        kept = [slice(None) if axis == self.axis(dim) else slice(size) for axis, size in enumerate(index.shape)]
        return emit("Gather", [self[tuple(kept)], index], self.dtype, index.shape, mode="ELEMENT", axis=self.axis(dim))

    def scatter(self, dim: int, index: Tensor, values: Tensor) -> Tensor:
        """Overwrites single elements, as `torch.scatter`. `values` has the shape of `index`."""
        inputs = [self, index, values.to(self.dtype)]
        return emit("Scatter", inputs, self.dtype, self.shape, mode="ELEMENT", axis=self.axis(dim))

    # Reductions

    def reduce(self, op: str, dims: Axes = None, keepdim: bool = False) -> Tensor:
        """One Reduce layer: "SUM", "PROD", "MAX", "MIN" or "AVG"."""
        if not (axes := self.axes(dims)):
            return self
        shape = tuple(1 if i in axes else size for i, size in enumerate(self.shape) if keepdim or i not in axes)
        if all(self.shape[axis] == 1 for axis in axes):  # what follows the layer could be computed only in part
            return self.reshape(shape)
        if len(axes) == 1 and is_unrolled(self.shape[axes[0]]):  # over two axes it is left alone
            x, axis = self, axes[0]
            if x.rank == MAX_RANK:  # make room for one more
                x, axis = (x.flatten(0, axis - 1), 1) if axis > 1 else (x.flatten(axis + 1), axis)
            return x.unsqueeze(axis).reduce(op, [axis, axis + 1]).reshape(shape)
        return emit("Reduce", [self], self.dtype, shape, op=op, axes=axes, keep_dims=keepdim)

    def sum(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        """Accumulates, and answers, in float32 or int64."""
        return self.for_totals().reduce("SUM", dims, keepdim)

    def mean(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.widen().reduce("AVG", dims, keepdim)

    def amax(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self._extreme("MAX", dims, keepdim)

    def amin(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self._extreme("MIN", dims, keepdim)

    def _extreme(self, op: str, dims: Axes, keepdim: bool) -> Tensor:
        """The layer may pass over a NaN, which in PyTorch wins."""
        result = self.as_number().reduce(op, dims, keepdim).to(self.dtype)
        return select(self.isnan().any(dims, keepdim), math.nan, result) if self.is_float else result

    def any(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.to(torch.bool).as_number().reduce("MAX", dims, keepdim) > 0

    def all(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.to(torch.bool).as_number().reduce("MIN", dims, keepdim) > 0

    def cumsum(self, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
        x = self.with_rank(1)
        x = x.to(index_dtype(x.shape[dim])) if x.dtype is torch.bool else x
        if bounds(x.shape[dim])[1] > 8 * _SCAN_BLOCK and not exclusive and not reverse:
            return x.movedim(dim, -1)._cumsum_in_blocks().movedim(-1, dim)
        inputs = [filled := x.never_empty(), as_tensor(x.axis(dim))]
        total = emit("Cumulative", inputs, x.dtype, filled.shape, op="SUM", exclusive=exclusive, reverse=reverse)
        return total.slice([0] * x.rank, x.shape).reshape(self.shape)

    def _cumsum_in_blocks(self) -> Tensor:
        """The layer gives each row to one block of threads, so a long row would leave the GPU mostly idle."""
        rows, length = sizes.product(self.shape[:-1]), self.shape[-1]
        blocks = sizes.maximum(sizes.ceil_divide(length, _SCAN_BLOCK), 1)
        padded = self.reshape([rows, length]).slice([0, 0], [rows, blocks * _SCAN_BLOCK], mode="fill")
        within = padded.reshape([rows, blocks, _SCAN_BLOCK]).cumsum(2)
        totals = within + within[:, :, -1:].cumsum(1, exclusive=True)
        return totals.flatten(1).narrow(1, 0, length).reshape(self.shape)

    def softmax(self, dim: int) -> Tensor:
        if self.rank and (self.shape[dim] == 1 or is_unrolled(self.shape[dim])):
            x = self.widen()
            powers = (x - x.reduce("MAX", dim, keepdim=True)).exp()
            return (powers / powers.sum(dim, keepdim=True)).to(self.dtype)
        x = self.with_rank(2)  # as the layer needs
        return emit("SoftMax", [x], x.dtype, x.shape, axes=(x.axis(dim) if self.rank > 1 else 1,)).reshape(self.shape)

    # Element by element

    def unary(self, op: str) -> Tensor:
        """One Unary layer, by TensorRT's name for it: "EXP", "SQRT", "FLOOR"."""
        x = self if op in _KEEPS_INTEGERS else self.as_float()
        return emit("Unary", [x], torch.bool if op in ("ISNAN", "ISINF") else x.dtype, x.shape, op=op)

    def activation(self, kind: str, **parameters: float) -> Tensor:
        """One Activation layer, by TensorRT's name for it. Some take `alpha` and `beta`."""
        if kind == "ELU" and parameters.get("alpha", 1) != 1:  # TensorRT takes two that differ only in it for one
            return self.activation("SELU", alpha=parameters["alpha"], beta=1.0)
        x = self if kind in _KEEPS_INTEGERS else self.as_float()
        return emit("Activation", [x], x.dtype, x.shape, type=kind, **parameters)

    def exp(self) -> Tensor:
        return self.unary("EXP")

    def log(self) -> Tensor:
        return self.unary("LOG")

    def sqrt(self) -> Tensor:
        return self.unary("SQRT")

    def floor(self) -> Tensor:
        return self.unary("FLOOR") if self.is_float else self

    def trunc(self) -> Tensor:
        return select(self < 0, self.unary("CEIL"), self.floor()) if self.is_float else self

    def isnan(self) -> Tensor:
        return self.unary("ISNAN") if self.is_float else as_tensor(False).expand(self.shape)

    def __abs__(self) -> Tensor:
        return self if self.dtype is torch.bool else self.unary("ABS")

    def __neg__(self) -> Tensor:
        return self.unary("NEG") if self.is_float else 0 - self  # standard TensorRT negates only floats

    def __invert__(self) -> Tensor:
        return self.unary("NOT") if self.dtype is torch.bool else -1 - self

    def __add__(self, other: Operand) -> Tensor:
        return elementwise("SUM", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return elementwise("SUM", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise("SUB", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise("SUB", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise("PROD", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return elementwise("PROD", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise("DIV", self, other, result_type(self, other, 1.0))

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise("DIV", other, self, result_type(self, other, 1.0))

    def __floordiv__(self, other: Operand) -> Tensor:
        return elementwise("FLOOR_DIV", self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return elementwise("FLOOR_DIV", other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return self - self // other * other

    def __pow__(self, other: Operand) -> Tensor:
        return elementwise("POW", self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return elementwise("POW", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return elementwise("AND", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise("OR", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return elementwise("XOR", self, other)

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return elementwise("EQUAL", self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise("LESS", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise("GREATER", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return (self < other) | (self == other)

    def __ge__(self, other: Operand) -> Tensor:
        return (self > other) | (self == other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return matmul(self, other).to(result_type(self, other))

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> Any:
        raise TypeError(f"a wb.Tensor has no values for PyTorch's {function.__name__}; use its methods and wb.ops")

    def __bool__(self) -> bool:
        raise Unsupported("a tensor's values are known only at run time, so a converter cannot branch on them")


Operand: TypeAlias = Tensor | Scalar


def is_unrolled(size: Dim) -> bool:
    """TensorRT turns a reduction this short into slices, and a reduction that it fuses with those comes out wrong."""
    return isinstance(size, int) and 1 < size <= _LONGEST_UNROLLED


def emit(kind: str, inputs: Sequence[Value | None], dtype: torch.dtype, shape: Shape, /, **attributes: Any) -> Tensor:
    """Adds one layer with one output."""
    return Tensor.of(block.current().emit(kind, inputs, [(dtype, shape)], attributes)[0])


def as_tensor(value: Operand | torch.Tensor | Sequence[Any], dtype: torch.dtype | None = None) -> Tensor:
    """A number, size, list or PyTorch tensor as a `Tensor`."""
    if isinstance(value, Tensor):
        return value.to(dtype)
    if dtype in SMALL_INTEGERS:
        return as_tensor(value).to(dtype)
    if isinstance(value, Size):
        return Tensor.of(block.current().vector([value])).reshape([]).to(dtype)
    if isinstance(value, bool | int | float):
        return _scalar(repr(value), value, dtype or result_type(value))
    if dtype is None and isinstance(value, Sequence) and torch.as_tensor(value).is_floating_point():
        dtype = torch.float32
    return Tensor.of(block.literal(torch.as_tensor(value, dtype=dtype)))


@functools.lru_cache(1024)
def _scalar(_text: str, value: float, dtype: torch.dtype) -> Tensor:
    """Cached by its text, which tells 0.0 from -0.0. Like a cast, it overflows to infinity."""
    exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return Tensor.of(block.literal(exact.to(dtype)))


def result_type(*operands: Operand) -> torch.dtype:
    """PyTorch's type promotion. A Python float counts as float32, whatever `torch.set_default_dtype` says."""
    kinds: list[Any] = [(each.dtype, each.rank > 0) if isinstance(each, Tensor) else type(each) for each in operands]
    return _promote(*kinds)


@functools.cache
def _promote(*kinds: Any) -> torch.dtype:
    stand_ins = [
        torch.empty([1] * kind[1], dtype=kind[0]) if isinstance(kind, tuple) else 1 if kind is Size else kind(1)
        for kind in kinds
    ]
    if float in kinds and not any(torch.is_tensor(each) and each.is_floating_point() for each in stand_ins):
        return torch.float32
    kind = torch._prims_common.ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return torch._prims_common.elementwise_dtypes(*stand_ins, type_promotion_kind=kind)[1]


def aligned(*tensors: Tensor) -> tuple[list[Tensor], Shape]:
    """The tensors at one rank, and the shape that they broadcast to."""
    shape = broadcast_shapes(*(each.shape for each in tensors))
    return [each.with_rank(len(shape)) for each in tensors], shape


def elementwise(op: str, a: Operand, b: Operand, dtype: torch.dtype | None = None) -> Tensor:
    """One ElementWise layer, computing in `dtype` or else the promoted type."""
    dtype = working = dtype or result_type(a, b)
    if dtype is torch.bool:
        working, op = (dtype, _ON_BOOLEANS[op]) if op in _ON_BOOLEANS else (torch.int32, op)
    elif dtype in HALVES and op not in _COMPARISONS and not (_fits(a, dtype) and _fits(b, dtype)):
        working = torch.float32  # PyTorch does not round a scalar operand to half
    inputs, shape = aligned(as_tensor(a, working), as_tensor(b, working))
    for a, b in (inputs, inputs[::-1]) if op in ("AND", "OR") else ():
        if (known := _truth(a)) is not None:  # TensorRT's own folding of `x & False` fails the build
            return (b if known == (op == "AND") else a).expand(shape)
    if op in _COMPARISONS:
        return emit("ElementWise", inputs, torch.bool, shape, op=op)
    return emit("ElementWise", inputs, working, shape, op=op).to(dtype)


def select(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """As `torch.where`."""
    dtype = result_type(a, b)
    inputs, shape = aligned(condition.to(torch.bool), as_tensor(a, dtype), as_tensor(b, dtype))
    if _truth(inputs[1]) is not None and _truth(inputs[1]) == _truth(inputs[2]):  # or the build fails
        return inputs[1].expand(shape)
    if inputs[1].constant is None and inputs[1].shape == inputs[2].shape:  # if equal, TensorRT would not broadcast them
        inputs[1] = inputs[1].expand(shape)
    return emit("Select", inputs, dtype, shape)


def _truth(x: Tensor) -> bool | None:
    """The value of a boolean constant of one element."""
    return bool(x.constant.tensor) if x.dtype is torch.bool and x.constant is not None and x.numel == 1 else None


def _fits(operand: Operand, dtype: torch.dtype) -> bool:
    if isinstance(operand, Tensor):
        return operand.rank > 0 or operand.dtype is dtype
    return not isinstance(operand, Size) and _rounded(operand, dtype) == operand


@functools.lru_cache(1024)
def _rounded(number: float, dtype: torch.dtype) -> float:
    return torch.tensor(float(number), dtype=torch.float64).to(dtype).item()


def accumulator(x: Tensor) -> Tensor:
    """`x` as a matrix product reads it. Between casts to float32 and back, TensorRT accumulates halves in float32."""
    if x.dtype is not torch.float16 or not block.current().accumulate_in_fp32:
        return x
    # Folding the cast into a weight would turn the product into a slow float32 one.
    [wide] = block.current().emit("Cast", [x], [(torch.float32, x.shape)], {"to_type": torch.float32}, fold=False)
    return Tensor.of(wide)


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """As `torch.matmul`, in the accumulator's dtype, so that a bias can be added before rounding."""
    if a.rank == 1:
        product = matmul(a.unsqueeze(0), b, transpose_b)
        return product.squeeze(-1 if b.rank == 1 else -2)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    dtype, rank = result_type(a, b), max(a.rank, b.rank)
    a, b = a.to(dtype).with_rank(rank), b.to(dtype).with_rank(rank)
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2 if transpose_b else -1])
    if a.shape[-1] == 0:
        return as_tensor(0, dtype).expand(shape)
    # The layer takes no integers. It pads a product with a vector and slices one position out, which can go wrong.
    is_column = shape[-1] == 1 and a.shape[:-2] == shape[:-2]
    if not dtype.is_floating_point or is_column or a.shape[-1] == 1 or (is_unrolled(a.shape[-1]) and 1 in shape[-2:]):
        a, b = (each.widen() if each.is_float else each for each in (a, b))
        return (a.unsqueeze(-2) * (b if transpose_b else b.transpose(-1, -2)).unsqueeze(-3)).reduce("SUM", -1)
    if is_unrolled(a.shape[-1]) or (sizes.product(shape[:-1]), a.shape[-1], shape[-1]) in _MISTAKEN_PRODUCTS:
        length = a.shape[-1] // 8 * 8 + 8  # zeros make it long enough, or give it another hash
        a = a.slice([0] * rank, a.shape_with(-1, length), mode="fill")
        b = b.slice([0] * rank, b.shape_with(-1 if transpose_b else -2, length), mode="fill")
    a, b = accumulator(a), accumulator(b)
    return emit("MatrixMultiply", [a, b], a.dtype, shape, op0="NONE", op1="TRANSPOSE" if transpose_b else "NONE")
