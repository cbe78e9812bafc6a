"""The ATen calls that raising emits, before they become an `fx` graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate

from workbench.errors import InputError
from workbench.graph.program import is_random
from workbench.graph.sizes import Dim, Shape
from workbench.network.shapes import broadcast_shapes
from workbench.primitives.compound import with_slots
from workbench.primitives.evaluator import Evaluator
from workbench.primitives.folds import Folds
from workbench.primitives.meanings import filled
from workbench.primitives.value import Builder, TensorType, Value, active_builder, same_shape

aten = torch.ops.aten


@dataclass(eq=False, kw_only=True)
class AtenBuilder(Builder):
    """Emits no call twice."""

    constants: Evaluator
    folds: Folds


def current() -> AtenBuilder:
    builder = active_builder()
    assert isinstance(builder, AtenBuilder)
    return builder


def emit_call(target: Any, args: Any, kwargs: Any, types: Sequence[TensorType], **params: Any) -> list[Value]:
    builder = current()
    inputs, (args, kwargs) = with_slots((args, kwargs))
    key = len(builder.ops) if is_random(target) else (target, tuple(inputs), repr((args, kwargs, params)))
    if key not in builder.memo:
        name = str(getattr(target, "__name__", "call")).removeprefix("pd_op.").split(".")[0].strip("_")
        params |= {"target": target, "args": args, "kwargs": kwargs}
        builder.memo[key] = list(builder.add(name, inputs, params, types).outputs)
    return list(builder.memo[key])


def call(target: Any, *args: Any, shape: Sequence[Dim] | None = None, gives: Any = None, **kwargs: Any) -> Value:
    """By default the result has the dtype of the last tensor among `args`, and the shape that they broadcast to."""
    tensors: list[Value] = []
    map_aggregate(args, lambda each: tensors.append(each) if isinstance(each, Value) else None)
    shape = broadcast_shapes(*(each.shape for each in tensors)) if shape is None else shape
    return emit_call(target, args, kwargs, [(gives or tensors[-1].dtype, shape)])[0]


def made_by(x: Value, target: Any) -> Sequence[Any] | None:
    """The arguments of the call that gave `x`, if it was to `target`."""
    return filled(x.op.params["args"], x.op.inputs) if x.op and x.op.params["target"] is target else None


def reshaped(x: Value, shape: Sequence[Dim]) -> Value:
    if earlier := made_by(x, aten.reshape.default):
        x = earlier[0]
    return x if x.shape == tuple(shape) else call(aten.reshape.default, x, list(shape), shape=shape)


def permuted(x: Value, axes: Sequence[int]) -> Value:
    if earlier := made_by(x, aten.permute.default):
        x, axes = earlier[0], [earlier[1][axis] for axis in axes]
    if list(axes) == sorted(axes):
        return x
    return call(aten.permute.default, x, list(axes), shape=[x.shape[axis] for axis in axes])


@dataclass(frozen=True)
class Lazy:
    """A primitive's input in ATen. `stored` only broadcasts to `shape`, so copies are made just where they must be."""

    source: Value
    stored: Value

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def number(self) -> bool | int | float | None:
        """The number that it holds everywhere, if that is known."""
        made = made_by(self.stored, aten.scalar_tensor.default)
        return made[0] if made and isinstance(made[0], int | float) else None

    @property
    def operand(self) -> Any:
        return self.stored if self.number is None else self.number

    @property
    def ranked(self) -> Value:
        return self.whole_along([])

    @property
    def whole(self) -> Value:
        return self.whole_along(range(len(self.shape)))

    def whole_along(self, axes: Sequence[int]) -> Value:
        """At full rank, and at full size along `axes`."""
        x, rank = self.stored, len(self.shape)
        padded, whole = (1,) * (rank - x.ndim) + x.shape, {axis % rank for axis in axes}
        shape = [self.shape[axis] if axis in whole and size == 1 else size for axis, size in enumerate(padded)]
        return reshaped(x, padded) if same_shape(padded, shape) else call(aten.expand.default, x, shape, shape=shape)

    @property
    def known(self) -> torch.Tensor | None:
        """Its elements, if they hang on neither the inputs nor a dynamic size. A rule that uses them tells `folds`."""
        try:
            return current().constants[self.source] if self.source.is_constant else None
        except (KeyError, InputError):
            return None
