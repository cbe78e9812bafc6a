"""An op on constants is computed by PyTorch, and emits no layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from workbench.errors import Unsupported
from workbench.graph.program import Spec, on_device, run_op, specs
from workbench.network.block import literal, on_one_device
from workbench.network.tensor import Tensor
from workbench.steps.results import kind


def is_rounded(node: fx.Node, values: Mapping[fx.Node, Any]) -> bool:
    """Whether a constant was made at the chosen precision, so that what is folded from it must stay at that."""
    value, spec = values[node], node.meta["spec"]
    return isinstance(value, Tensor) and value.is_float and isinstance(spec, Spec) and value.dtype is not spec.dtype


def fold(node: fx.Node, args: Any, kwargs: Any) -> Any:
    constants: list[Any] = []
    map_aggregate((args, kwargs), lambda a: constants.append(a.constant) if isinstance(a, Tensor) else None)
    tensors = on_one_device([each.tensor for each in constants])
    device = next((each.device for each in tensors if each is not None), torch.device("cpu"))
    rest = iter(tensors)
    args, kwargs = map_aggregate(
        (args, kwargs), lambda a: next(rest) if isinstance(a, Tensor) else on_device(a, device)
    )
    is_weight = any(each.is_weight for each in constants)
    with torch.no_grad():
        result = run_op(node.target, args, kwargs)
    made = [each for each in (result if isinstance(result, list | tuple) else [result]) if torch.is_tensor(each)]
    if any(kind(each.dtype) != kind(spec.dtype) for each, spec in zip(made, specs(node), strict=False)):
        raise Unsupported("PyTorch traced it with another dtype than it computes")

    def constant(each: Any) -> Any:
        return Tensor.of(literal(each, is_weight)) if isinstance(each, torch.Tensor) else each

    return map_aggregate(result, constant)
