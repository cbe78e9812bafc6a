"""Functions whose own code in PyTorch would fix a dynamic size at the example's, written so that they do not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree


def _max_pool1d(*args: Any, return_indices: bool = False, **kwargs: Any) -> torch.Tensor:
    return torch.max_pool1d_with_indices(*args, **kwargs)[0]


def _take_along_dim(input: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> torch.Tensor:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    rest = list(torch.broadcast_shapes(input.movedim(dim, -1).shape[:-1], indices.movedim(dim, -1).shape[:-1]))
    rest.insert(dim % input.ndim, -1)
    return input.expand(rest).gather(dim, indices.expand(rest) % input.shape[dim])


def _cdist(x1: torch.Tensor, x2: torch.Tensor, p: float = 2.0, compute_mode: str = "") -> Any:
    """PyTorch picks its method by the number of rows. The converter has only one."""
    return torch.cdist(x1, x2, p, "donot_use_mm_for_euclid_dist")


def _linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **options: Any) -> torch.Tensor:
    """Each half counts from its own end, as in PyTorch, so that both ends are exact."""
    if not (dtype or torch.get_default_dtype()).is_floating_point:  # where a rounding can change a whole number
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    index = torch.arange(steps, **options)
    wide = torch.promote_types(dtype or torch.get_default_dtype(), torch.float32)
    last = index[-1:]
    step = torch.full_like(last, 1, dtype=wide) * (end - start) / last.clamp(min=1)
    values = torch.where(2 * index < last + (last == 0), start + step * index, end - step * (last - index))
    return values.to(dtype) if dtype else values


_FORMS: dict[Any, Callable[..., Any]] = {
    torch.max_pool1d: _max_pool1d,
    torch.nn.functional.max_pool1d: _max_pool1d,
    torch.take_along_dim: _take_along_dim,
    torch.Tensor.take_along_dim: _take_along_dim,
    torch.cdist: _cdist,
    torch.linspace: _linspace,
}


def stand_in(function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[..., Any]:
    """What to trace for this call. At fixed sizes it is the function itself."""
    if function not in _FORMS:
        return function
    leaves = pytree.tree_leaves((args, kwargs))
    sizes = (size for leaf in leaves for size in (leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]))
    return _FORMS[function] if any(isinstance(size, torch.SymInt) for size in sizes) else function
