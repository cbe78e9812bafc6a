"""uint8, int8 and int16 travel through the network as int32, wrapped into their range after each op."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from workbench.graph.program import SMALL_INTEGERS, Spec, op_kind, op_name
from workbench.network.layers import Constant
from workbench.network.tensor import Tensor, as_tensor, result_type
from workbench.steps import fallback

# PyTorch wraps their other operand into range first. For sums and products that makes no difference.
_WRAPPING = (
    *("eq", "ne", "lt", "le", "gt", "ge", "floor_divide", "remainder", "fmod"),
    *("maximum", "minimum", "fmax", "fmin", "clamp", "clip", "clamp_min", "clamp_max", "threshold"),
    *("__lshift__", "__rshift__", "bitwise_left_shift", "bitwise_right_shift"),
)
_WRAPPING_OVERLOADS = ("aten.max.other", "aten.min.other", "aten.pow.Tensor_Tensor")


class _Carried(Tensor):
    """An int32 tensor under the dtype that the graph gives it, which decompositions and PyTorch need to see."""

    __slots__ = ()


def declared(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """The node's value, under the graph's dtype."""
    value, spec = values[node], node.meta.get("spec")
    if not isinstance(spec, Spec) or spec.dtype not in SMALL_INTEGERS or value.dtype is spec.dtype:
        return value
    if (known := value.constant) is not None:
        return Tensor("", spec.dtype, value.shape, Constant(lambda: known.tensor.to(spec.dtype), known.is_weight))
    return _Carried(value.name, spec.dtype, value.shape)


def carrier(value: Any) -> Any:
    return Tensor(value.name, torch.int32, value.shape) if isinstance(value, _Carried) else value


def _is_small(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in SMALL_INTEGERS


def _wrapped(operand: Any, dtype: torch.dtype) -> Any:
    return (
        operand if operand is None or getattr(operand, "dtype", None) is dtype else as_tensor(carrier(operand), dtype)
    )


def widened(target: Any, args: Any, kwargs: Any) -> Any:
    """An op's arguments as its converter gets them."""
    kind = op_kind(target)
    wraps = kind in _WRAPPING or op_name(target) in _WRAPPING_OVERLOADS or kwargs.get("rounding_mode")
    if wraps and any(map(_is_small, args)):
        dtype = result_type(*(each for each in args if each is not None))
        args = [_wrapped(each, dtype) for each in args] if dtype in SMALL_INTEGERS else args
    if kind in ("index", "index_put"):  # as an index, uint8 is a mask
        args = [args[0], [carrier(each).to(torch.bool) if _is_small(each) else each for each in args[1]], *args[2:]]
    return map_aggregate((args, kwargs), lambda each: carrier(each).to(torch.int32) if _is_small(each) else each)


def only_moves(target: Any, args: Any, spec: Any) -> bool:
    """Whether an op's results are in range already."""
    is_view = getattr(target, "is_view", False) and _is_small(args[0])
    return is_view and (isinstance(spec, list) or spec.dtype is args[0].dtype)


def unwrapped(spec: Any) -> Any:
    def widen(each: Spec | None) -> Spec | None:
        return dataclasses.replace(each, dtype=torch.int32) if each and each.dtype in SMALL_INTEGERS else each

    return map_aggregate(spec, widen)  # type: ignore[arg-type]


def for_pytorch(arguments: Any) -> Any:
    """The arguments of an op that is left to PyTorch, which first casts them back."""

    def restore(x: Any) -> Any:
        if not _is_small(x):
            return x
        cast, wide = torch.ops.aten._to_copy.default, carrier(x).to(torch.int32)
        return fallback.emit(cast, (wide,), {"dtype": x.dtype}, Spec(x.dtype, x.shape))

    return map_aggregate(arguments, restore)
