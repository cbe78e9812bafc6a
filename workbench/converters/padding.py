"""Padding: a window that reaches past the tensor's ends."""

from collections.abc import Sequence

from workbench.converters.registry import converter
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Operand, Tensor

_MODES = {"constant": "fill", "reflect": "reflect", "replicate": "clamp", "circular": "wrap"}


@converter("aten.pad.default")
def pad(x: Tensor, amounts: Sequence[Dim], mode: str, value: Operand | None = None) -> Tensor:
    """`amounts` come in pairs, from the last axis backwards. A negative one crops."""
    start: list[Dim] = [0] * x.rank
    size = list(x.shape)
    for axis, before, after in zip(range(x.rank)[::-1], amounts[::2], amounts[1::2], strict=False):
        start[axis], size[axis] = -before, size[axis] + before + after
    if mode == "circular":  # wraps around what cropping leaves
        x = pad(x, [ops.minimum(amount, 0) for amount in amounts], "constant")
        start = [ops.minimum(first, 0) for first in start]
    return x.slice(start, size, mode=_MODES[mode], fill=0 if value is None else value)


@converter("aten.constant_pad_nd.default")
def constant_pad(x: Tensor, amounts: Sequence[Dim], value: Operand) -> Tensor:
    return pad(x, amounts, "constant", value)


@converter(*(f"aten.reflection_pad{count}d.default" for count in (1, 2, 3)))
def reflection_pad(x: Tensor, amounts: Sequence[Dim]) -> Tensor:
    return pad(x, amounts, "reflect")


@converter(*(f"aten.replication_pad{count}d.default" for count in (1, 2, 3)))
def replication_pad(x: Tensor, amounts: Sequence[Dim]) -> Tensor:
    return pad(x, amounts, "replicate")


@converter("aten._pad_circular.default")
def circular_pad(x: Tensor, amounts: Sequence[Dim]) -> Tensor:
    return pad(x, amounts, "circular")
