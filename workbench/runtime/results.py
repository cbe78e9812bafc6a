"""A model's flat outputs: tensors from a network, sizes and fixed values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.graph.sizes import Size, evaluate


@dataclass(frozen=True)
class Result:
    """Among a model's flat outputs: the network's output of this name."""

    name: str
    dtype: torch.dtype


def fill(outputs: Sequence[Any], results: Mapping[str, torch.Tensor], sizes: Mapping[str, int]) -> list[Any]:
    """The flat outputs, from a network's results and the symbols' values."""
    return [
        (x if (x := results[each.name]).dtype is each.dtype else x.to(each.dtype))
        if isinstance(each, Result)
        else evaluate(each, sizes)
        if isinstance(each, Size)
        else each
        for each in outputs
    ]
