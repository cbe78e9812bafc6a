"""What each primitive computes, in PyTorch. The arguments are an op's inputs, then its parameters by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from workbench.graph.program import on_device, run_op
from workbench.network.host import Slot

UNARY = ("neg", "sqrt", "tanh", "exp", "log", "erf", "sin", "cos", "sigmoid", "relu")
BINARY = ("add", "sub", "mul", "div", "pow", "maximum", "minimum")
# Every input of these has the result's shape, and each element is computed from the elements at its own index.
ELEMENTWISE = frozenset({*UNARY, *BINARY, "compare", "select", "cast", "stop_gradient", "pointwise"})
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}  # with PyTorch's names

Ints = Sequence[int]


def filled(arguments: Any, inputs: Sequence[Any]) -> Any:
    return map_aggregate(arguments, lambda each: inputs[each.position] if isinstance(each, Slot) else each)


def unexpanded(x: torch.Tensor) -> torch.Tensor:
    """With size 1 along each axis that only repeats one element in memory."""
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]


def _key(rank: int, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> tuple[slice, ...]:
    parts = dict(zip(axes, map(slice, starts, ends, strides), strict=True))
    return tuple(parts.get(axis, slice(None)) for axis in range(rank))


def _slice_assign(x: torch.Tensor, y: torch.Tensor, **where: Ints) -> torch.Tensor:
    result = x.clone(memory_format=torch.contiguous_format)
    result[_key(x.ndim, **where)] = y
    return result


def _gather(x: torch.Tensor, index: torch.Tensor, axis: int) -> torch.Tensor:
    return x.gather(axis, index.long().expand([-1 if i == axis else size for i, size in enumerate(x.shape)]))


def _convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    output_padding: Ints | None = None,
) -> torch.Tensor:
    extra = output_padding or [0] * len(stride)
    return torch.convolution(x, weight, None, stride, padding, dilation, output_padding is not None, extra, groups)


def _call(*inputs: torch.Tensor, target: Any, args: Any, kwargs: Any, **_: Any) -> Any:
    device = inputs[0].device if inputs else torch.get_default_device()
    args, kwargs = map_aggregate(filled((args, kwargs), inputs), lambda each: on_device(each, device))
    return run_op(target, args, kwargs)


MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in (*UNARY, *BINARY)},
    "fill_const": lambda shape, value, dtype: torch.full(shape, value, dtype=dtype),
    "iota": lambda length: torch.arange(length),
    "compare": lambda a, b, op: getattr(torch, op)(a, b),
    "select": torch.where,
    "cast": lambda x, dtype: x.to(dtype),
    "stop_gradient": torch.detach,
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast": lambda x, shape: x.expand(shape),
    "transpose": lambda x, axes: x.permute(axes),
    "flip": lambda x, axes: x.flip(axes),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "split": lambda x, sizes, axis: x.split_with_sizes(sizes, axis),
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "slice_select": lambda x, **where: x[_key(x.ndim, **where)],
    "slice_assign": _slice_assign,
    "gather": _gather,
    "scatter_add": lambda x, y, index, axis: x.scatter_add(axis, index.long().expand(y.shape), y),
    "reduce": lambda x, axes, keepdim, op: getattr(torch, REDUCTIONS[op])(x, axes, keepdim).to(x.dtype),
    "cumsum": lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    "matmul": torch.matmul,
    "convolution": _convolution,
    "convolution_transpose": _convolution,
    "max_pool": lambda x, window, stride, padding, dilation: getattr(torch, f"max_pool{len(window)}d")(
        x, window, stride, padding, dilation
    ),
    "pointwise": _call,
    "opaque": _call,
}
