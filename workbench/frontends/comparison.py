"""Whether two results, or two tensors' memory, are the same."""

from __future__ import annotations

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef


def same(ours: list[Any], theirs: list[Any]) -> bool:
    """For the flat results of two paths through a model, which may round differently."""
    return len(ours) == len(theirs) and all(map(_close, ours, theirs))


def _close(ours: Any, theirs: Any) -> bool:
    ours, theirs = (torch.as_tensor(x) if isinstance(x, int | float) else x for x in (ours, theirs))
    if not isinstance(ours, torch.Tensor) or not isinstance(theirs, torch.Tensor):
        return ours is theirs or (type(ours) is type(theirs) and ours == theirs)
    if ours.shape != theirs.shape or not theirs.is_floating_point() or not theirs.numel():
        return torch.equal(ours.cpu(), theirs.cpu())
    return within(ours, theirs, torch.finfo(theirs.dtype).eps ** 0.5)


def within(ours: torch.Tensor, theirs: torch.Tensor, share: float) -> bool:
    """Whether `ours` has the shape of `theirs`, and is nowhere further off than `share` of its largest finite value."""
    room = share * float(theirs.nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
    return ours.shape == theirs.shape and torch.allclose(ours.to(theirs), theirs, rtol=0, atol=room, equal_nan=True)


def memory(x: torch.Tensor) -> StorageWeakRef:
    """Equal for a tensor and its views, also where they are fakes and have no address."""
    return StorageWeakRef(x.untyped_storage())


def is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    layouts = [(x.dtype, x.shape, x.stride(), x.storage_offset()) for x in (a, b)]
    return memory(a) == memory(b) and layouts[0] == layouts[1]
