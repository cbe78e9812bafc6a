"""Reads the piece of a tensor that a user names, and the steps of reductions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from workbench.errors import InputError
from workbench.regions import masks
from workbench.regions.dependence import Dependence, Named
from workbench.regions.moves import Reduction
from workbench.regions.region import Region

_LISTED = 12


def selected(tensor: Named, index: Any) -> masks.Mask:
    """The elements of `tensor[index]`. A list of numbers stands for one element, as a tuple does."""
    shape, rank = tensor.shape, len(tensor.shape)
    index = index.mask if isinstance(index, Region) else index
    is_element = isinstance(index, list) and not any(isinstance(each, bool | list) for each in index)
    parts = [_plain(each) for each in (index if isinstance(index, tuple) or is_element else [index])]
    try:
        np.broadcast_to(False, shape)[tuple(parts)]  # NumPy's own checks
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"{tensor.name!r} has shape {list(shape)}: {error}.") from None
    parts = [each for each in parts if each is not None]
    if not all(each is ... or type(each) in (int, slice) for each in parts):
        mask = np.zeros(shape, bool)
        mask[tuple(parts)] = True
        return masks.compact(mask)
    rest = next((i for i, each in enumerate(parts) if each is ...), len(parts))
    parts[rest : rest + 1] = [slice(None)] * (rank - sum(each is not ... for each in parts))
    mask = masks.everywhere(rank)
    for axis, (part, size) in enumerate(zip(parts, shape, strict=True)):
        chosen = np.zeros(size, bool)
        chosen[part] = True
        mask = mask if chosen.all() else mask & masks.along(chosen, axis, rank)
    return mask


def _plain(part: Any) -> Any:
    if isinstance(part, range) and part.step > 0 and min(part.start, part.stop) >= 0:
        return slice(part.start, part.stop, part.step)
    part = part.cpu().numpy() if isinstance(part, torch.Tensor) else part
    return part.item() if isinstance(part, np.ndarray | np.integer) and not part.ndim else part


def restricted(
    dependence: Dependence, targets: Sequence[str], steps: Mapping[str, Any] | None
) -> dict[Reduction, range]:
    """A reduction goes by its letter in a target ("k"), by letter and op ("k_linear"), or by an op that has one."""
    if steps is None:
        return {}
    if not isinstance(steps, Mapping):
        raise InputError(f"`steps` must map a reduction's name to a step, as in {{'k': 32}}, and is {steps!r}.")
    every = [each for group in dependence.reductions.values() for each in group]
    own = [each for each in every if each.step in {name.partition("[")[0] for name in targets}]
    found: dict[Reduction, range] = {}
    for name, step in steps.items():
        matches = [each for each in own if each.letter == name] or [each for each in every if each.name == name]
        if not matches and len(candidates := [each for each in every if name in (each.step, each.letter)]) == 1:
            matches = candidates
        if not matches:
            listed = ", ".join(f"{each.name} ({each.size})" for each in (candidates or own or every)[:_LISTED])
            problem = f"{name!r} could be several reductions" if candidates else f"There is no reduction named {name!r}"
            raise InputError(f"{problem}. " + (f"Name one such as {listed}." if listed else "This model has none."))
        found |= {each: _step(each, step) for each in matches}
    return found


def _step(reduction: Reduction, step: Any) -> range:
    part = slice(step) if type(step) is int and step > 0 else _plain(step)
    if not isinstance(part, slice) or not range(reduction.size)[part]:
        expected = f"a length, or a slice of its {reduction.size} positions that is not empty"
        raise InputError(f"The step of {reduction.name} must be {expected}, and is {step!r}.")
    return range(reduction.size)[part]
