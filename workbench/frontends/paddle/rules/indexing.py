"""Reading and writing elements at indices that are tensors. Paddle's indices may count from the end."""

import torch
import torch.nn.functional as F
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends.paddle.rules.table import Tensors, rule


def _from_front(index: Tensor, size: int) -> Tensor:
    return torch.where(index < 0, index + size, index)


@rule("index_select")
def index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    """The index may be a column."""
    return x.index_select(axis, _from_front(index.flatten(), x.shape[axis]))


@rule("gather")
def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """PyTorch's `index_select`. A scalar index removes the axis."""
    selected = index_select(x, index, axis=axis)
    return selected if index.ndim else selected.squeeze(axis)


@rule("gather_nd")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    picked: Tensor = torch.ops.aten.index(x, index.unbind(-1))
    return picked


@rule("take_along_axis")
def take_along_axis(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return x.gather(axis, _from_front(index.long(), x.shape[axis]))


@rule("index_sample")
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(1, index.long())


@rule("embedding")
def embedding(index: Tensor, weight: Tensor, *, padding_idx: int) -> Tensor:
    """The padding row reads as zeros, whatever the weight holds."""
    rows = F.embedding(index, weight)
    return rows if padding_idx < 0 else torch.where((index == padding_idx)[..., None], 0, rows)


@rule("nonzero")
def nonzero(x: Tensor) -> Tensor:
    return x.nonzero()


@rule("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_select(mask)


@rule("index_put")
def index_put(x: Tensor, indices: Tensors, value: Tensor, *, accumulate: bool) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask.dtype is torch.bool and all(type(size) is int and size == 1 for size in value.shape):
        value = value.reshape(())  # one value for all, so the engine need not count the places
        return torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], x + value if accumulate else value, x)
    return x.index_put(tuple(indices), value, accumulate)


@rule("put_along_axis")
def put_along_axis(x: Tensor, index: Tensor, values: Tensor, *, axis: int, reduce: str, include_self: bool) -> Tensor:
    index = _from_front(index.long(), x.shape[axis])
    if reduce == "assign":
        return x.scatter(axis, index, values)
    if reduce != "add":
        raise Unsupported(f"only 'assign' and 'add' are converted, and it reduces with {reduce!r}")
    return (x if include_self else x.scatter(axis, index, 0)).scatter_add(axis, index, values)


@rule("scatter_nd_add")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return x.index_put(index.unbind(-1), updates, accumulate=True)


@rule("index_add")
def index_add(x: Tensor, index: Tensor, values: Tensor, *, axis: int) -> Tensor:
    return x.index_add(axis, _from_front(index, x.shape[axis]), values)


@rule("scatter")
def scatter(x: Tensor, index: Tensor, rows: Tensor, *, overwrite: bool) -> Tensor:
    """Writes whole rows. Without `overwrite`, those for one place are added up, and still replace what was there."""
    index = index.flatten()
    rows = rows.reshape(index.shape[0], *x.shape[1:])
    if overwrite:
        return x.index_put((index,), rows)
    return x.index_put((index,), torch.zeros_like(rows)).index_put((index,), rows, accumulate=True)
