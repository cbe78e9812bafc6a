"""Short combinations of primitives that several rules use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from workbench.graph.sizes import Dim, Size, Symbol
from workbench.network import shapes
from workbench.network.host import Slot
from workbench.primitives.ops import cast, iota, located, shape_with, transpose
from workbench.primitives.value import (
    Number,
    Op,
    TensorType,
    Value,
    apply,
    broadcast,
    common_shape,
    current_builder,
    emit,
    fill_const,
    reshape,
)


def zeros_like(x: Value) -> Value:
    return fill_const(x.shape, 0, x.dtype)


def filling(x: Value) -> Number | None:
    """The number that `x` holds everywhere, if it was made so."""
    while x.op and x.op.primitive in ("broadcast", "reshape"):
        x = x.op.inputs[0]
    return x.op.params["value"] if x.op and x.op.primitive == "fill_const" else None


def widen(x: Value) -> Value:
    """In float32 or more, in which PyTorch does the inner arithmetic of halves and integers."""
    return x if x.dtype is torch.float64 else cast(x, torch.float32)


def axis_of(x: Value, dim: int) -> int:
    return shapes.axis_of(dim, x.ndim)


def axes_of(x: Value, dims: shapes.Axes) -> tuple[int, ...]:
    return shapes.axes_of(dims, x.ndim)


def unsqueeze(x: Value, dim: int) -> Value:
    axis = dim % (x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Value, dim: int) -> Value:
    return reshape(x, shape_with(x.shape, axis_of(x, dim)))


def flatten(x: Value, first: int = 0, last: int = -1) -> Value:
    return reshape(x, shapes.flattened(x.shape, first, last))


def swap(x: Value, a: int = -2, b: int = -1) -> Value:
    return transpose(x, shapes.swapped(a, b, x.ndim))


def along(vector: Value, axis: int, rank: int) -> Value:
    """Laid along one axis, to broadcast against a tensor of `rank`."""
    return reshape(vector, shape_with([1] * rank, axis % rank, vector.shape[0]))


def positions(x: Value, axis: int) -> Value:
    """The index along one axis, to broadcast against `x`."""
    return along(iota(x.shape[axis]), axis, x.ndim)


def narrow(x: Value, axis: int, start: Dim, count: Dim, stride: int = 1) -> Value:
    """`count` elements of one axis, which must all lie inside it."""
    shape, where = located(x.shape, {axis_of(x, axis): (start, count, stride)})
    return apply("slice_select", [x], shape, **where) if where["axes"] else x


def spatial_slice(
    x: Value, counts: Sequence[Dim], starts: Sequence[int] | None = None, stride: Sequence[int] | None = None
) -> Value:
    """`narrow` on every axis after the batch and channels."""
    spans = zip(starts or [0] * len(counts), counts, stride or [1] * len(counts), strict=True)
    shape, where = located(x.shape, dict(enumerate(spans, 2)))
    return apply("slice_select", [x], shape, **where) if where["axes"] else x


def pad(x: Value, before: Sequence[Dim], after: Sequence[Dim], value: Number = 0) -> Value:
    """Grows the last axes."""
    windows = {axis: (amount, x.shape[axis], 1) for axis, amount in enumerate(before, x.ndim - len(before))}
    kept = x.ndim - len(before)
    shape = (*x.shape[:kept], *(a + size + b for a, size, b in zip(before, x.shape[kept:], after, strict=True)))
    where = located(shape, windows)[1]
    return apply("slice_assign", [fill_const(shape, value, x.dtype), x], shape, **where) if where["axes"] else x


def repeat_op(op: Op, inputs: Sequence[Value]) -> list[Value]:
    """The same op on other inputs of the same shapes."""
    return emit(op.primitive, inputs, [(each.dtype, each.shape) for each in op.outputs], **op.params)


def with_slots(arguments: Any) -> tuple[list[Value], Any]:
    inputs: list[Value] = []

    def slot(argument: Any) -> Any:
        if not isinstance(argument, Value):
            return argument
        inputs.append(argument)
        return Slot(len(inputs) - 1)

    return inputs, map_aggregate(arguments, slot)


def pointwise(target: Any, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Value:
    """An ATen function of single elements that is no primitive, such as `acos` or `floor`."""
    inputs, (args, kwargs) = with_slots((args, kwargs))
    shape = common_shape(str(target), **{str(i): each for i, each in enumerate(inputs)})
    inputs, types = [broadcast(each, shape) for each in inputs], [(dtype or inputs[0].dtype, shape)]
    return emit("pointwise", inputs, types, target=target, args=args, kwargs=kwargs)[0]


def opaque(
    target: Any,
    args: Any,
    kwargs: Any,
    types: TensorType | list[TensorType],
    reason: str | None = None,
    axes: Sequence[int] | None = None,
    defines: Size | None = None,
) -> list[Value]:
    """A call that is kept as it is.

    With `axes`, it mixes elements only along these axes of its one input. With `defines`, it gives that size.
    """
    inputs, (args, kwargs) = with_slots((args, kwargs))
    params = {"target": target, "args": args, "kwargs": kwargs, "axes": axes and tuple(axes), "reason": reason}
    params |= {"defines": defines, "is_list": isinstance(types, list) or None}
    return emit("opaque", inputs, types if isinstance(types, list) else [types], **params)


def size_from_data(low: int, high: int) -> Size:
    builder = current_builder()
    return Symbol(builder.fresh(f"{builder.stem}_size"), low, max(low, min(high, 16)), high, from_data=True).size
