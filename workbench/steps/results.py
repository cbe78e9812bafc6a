"""Holds what a converter returns to the types that the graph gives its op."""

from __future__ import annotations

from typing import Any

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import Spec
from workbench.network.tensor import Tensor, as_tensor
from workbench.steps import small_integers


class AnyFloat(Spec):
    """The result of an op that keeps whichever precision it is given."""


def conform(result: Any, spec: Any) -> Any:
    """Rounds a converter's results to the op's dtypes, and refuses ones of another kind or shape."""
    if spec is None:
        return result
    if isinstance(spec, list):
        if not isinstance(result, list | tuple) or len(result) != len(spec):
            raise Unsupported(f"the op has {len(spec)} results, and its converter returned {result!r}")
        return [None if each is None else conform(each, its) for each, its in zip(result, spec, strict=True)]
    if isinstance(result, torch.Tensor):
        result = as_tensor(result)
    result = small_integers.carrier(result)
    if isinstance(result, Tensor) and (result.dtype, spec.dtype) == (torch.bool, torch.uint8):  # as from `any`
        result = result.as_number()
    if (
        not isinstance(result, Tensor)
        or kind(result.dtype) != kind(spec.dtype)
        or len(result.shape) != len(spec.shape)
        or not all(map(_agree, result.shape, spec.shape))
    ):
        raise Unsupported(f"the op gives {spec}, and its converter returned {result!r}")
    return result if isinstance(spec, AnyFloat) else result.to(spec.dtype)


def kind(dtype: torch.dtype) -> tuple[bool, bool, bool]:
    return dtype.is_floating_point, dtype.is_complex, dtype is torch.bool


def _agree(ours: sizes.Dim, theirs: sizes.Dim | None) -> bool:
    """Two formulas for one size can look different, so they are compared at the largest sizes.

    PyTorch's may hold only for some of them, such as the odd ones, and the engine refuses the others.
    """
    if theirs is None or ours == theirs or any(symbol.from_data for symbol in sizes.symbols(ours)):
        return True
    symbols = set(sizes.symbols(ours, theirs))
    steps_down = range(1 if isinstance(ours, int) else 64)
    points = ({symbol.name: max(symbol.high - down, symbol.low) for symbol in symbols} for down in steps_down)
    return any(sizes.evaluate(ours, point) == sizes.evaluate(theirs, point) for point in points)
