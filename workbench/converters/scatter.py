"""Writing elements at indices that are tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.converters.indexing import join_indices, wrapped
from workbench.converters.registry import converter
from workbench.converters.segments import COMBINE, combine_rows, overwrite
from workbench.graph.sizes import Dim, product
from workbench.network import ops
from workbench.network.shapes import broadcast_shapes, inverse
from workbench.network.tensor import Operand, Tensor, as_tensor

_REDUCTIONS = {"add": "sum", "multiply": "prod"}


def reduce_rows(table: Tensor, index: Tensor, rows: Tensor, how: str, include_self: bool) -> Tensor:
    """Joins `rows` into the rows of `table` that the matrix `index` names. Halves are rounded only at the end."""
    start, rows = (each.widen() if each.is_float else each.as_number() for each in (table, rows.to(table.dtype)))
    joining = "sum" if how == "mean" else how
    if how == "mean":  # a column of ones counts the rows
        start, rows = (ops.concat([each, ops.full([each.shape[0], 1], 1, each.dtype)], 1) for each in (start, rows))
    total = combine_rows(table.shape[0], index, rows, joining)
    if include_self:
        total = COMBINE[joining](start, total)
    else:
        is_hit = overwrite(ops.full(table.shape[:1], False), 0, index.flatten(), ops.full([index.numel], True))
        total = ops.where(is_hit.unsqueeze(1), total, start)
    if how == "mean":
        total = total[:, :-1] / total[:, -1:] if table.is_float else total[:, :-1] // total[:, -1:]
    return total.to(table.dtype)


@converter("aten.scatter.src", "aten.scatter.value", "aten.scatter.reduce", "aten.scatter.value_reduce")
def scatter(x: Tensor, dim: int, index: Tensor, source: Operand, reduce: str | None = None) -> Tensor:
    values = source if isinstance(source, Tensor) else ops.full(index.shape, source, x.dtype)
    if reduce:
        return scatter_reduce(x, dim, index, values, _REDUCTIONS[reduce])
    if index.numel == 0:
        return x
    index = index.with_rank(x.rank or 1)
    return overwrite(x.with_rank(index.rank), dim, index, _corner(values, index)).reshape(x.shape)


@converter("aten.scatter_add.default", "aten.scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str = "sum", include_self: bool = True
) -> Tensor:
    """Axes along which `index` was expanded make up a row, which needs just one index."""
    if index.numel == 0:
        return x
    if not x.rank or not index.rank:
        return scatter_reduce(x.flatten(), 0, index.flatten(), source.flatten(), how, include_self).reshape(x.shape)
    axis = x.axis(dim)
    row = [each for each in index.repeats if each != axis and index.shape[each] == x.shape[each]]
    order = [*(each for each in range(x.rank) if each != axis and each not in row), axis, *row]
    rank = x.rank - len(row)
    table, source = x.permute(order), _corner(source, index).permute(order)
    index = index.permute(order)[(..., *[0] * len(row))]
    for each in range(rank - 1):
        index = index + ops.arange(index.shape[each]).along(each, rank) * product(table.shape[each + 1 : rank])
    matrices = _matrix(table, rank), _matrix(index, rank - 1), _matrix(source, rank)
    total = reduce_rows(*matrices, how, include_self).reshape(table.shape)
    return total.permute(inverse(order))


@converter("aten.index_reduce.default")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, include_self: bool) -> Tensor:
    table, rows = (each.with_rank(x.rank or 1).movedim(dim, 0) for each in (x, source))
    total = reduce_rows(_matrix(table, 1), _matrix(index, 0), _matrix(rows, 1), how, include_self)
    return total.reshape(table.shape).movedim(0, dim).reshape(x.shape)


@converter("aten.index_add.default")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    return index_reduce(x, dim, index, source if alpha == 1 else source * alpha, "sum", include_self=True)


@converter("aten.index_copy.default")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    table = x.with_rank(x.rank or 1)
    source = source.reshape(table.shape_with(dim, index.numel))
    return overwrite(table, dim, index.along(dim, table.rank).expand(source.shape), source).reshape(x.shape)


@converter("aten.index_fill.int_Scalar", "aten.index_fill.int_Tensor")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    size = x.shape[dim] if x.rank else 1
    is_hit = overwrite(ops.full([size], False), 0, wrapped(index.flatten(), size), ops.full([index.numel], True))
    return ops.where(is_hit.along(dim, x.rank or 1), as_tensor(value, x.dtype), x).reshape(x.shape)


@converter("aten.index_put.default", "aten.index_put.hacked_twin", "aten._unsafe_index_put.default")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    """The reverse of `index`: the indexed axes become one, written at one flat index."""
    *skipped, last = indices
    if last is not None and last.dtype is torch.bool and all(each is None for each in skipped):
        return _put_where(x, len(skipped), last, values.to(x.dtype), accumulate)
    order, axis, merged, flat = join_indices(x, indices)
    values = _broadcast(values, [*merged.shape[:axis], *flat.shape, *merged.shape[axis + 1 :]])
    written = (index_add if accumulate else index_copy)(
        merged, axis, flat, values.reshape(merged.shape_with(axis, flat.numel))
    )
    return written.reshape([x.shape[each] for each in order]).permute(inverse(order))


def _put_where(x: Tensor, axis: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """Each marked place fetches its own value, so the engine never needs to know how many there are."""
    merged = x.reshape([*x.shape[:axis], mask.numel, *x.shape[axis + mask.rank :]])
    values = _with_rank(values, merged.rank)
    if (count := values.shape[axis]) != 1:
        turn = ops.minimum(ops.maximum(mask.flatten().cumsum(0) - 1, 0), count)
        spare = ops.full(values.shape_with(axis, 1), 0, x.dtype)  # something to read where there are no values
        values = ops.concat([values, spare], axis).take(axis, turn)
    return ops.where(mask.along(axis, merged.rank), merged + values if accumulate else values, merged).reshape(x.shape)


@converter("aten.masked_scatter.default")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = broadcast_shapes(x.shape, mask.shape)
    return _put_where(x.expand(shape), 0, mask.expand(shape), source.flatten(), accumulate=False)


@converter("aten.put.default")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return index_put(x.flatten(), [index.flatten()], source.flatten(), accumulate).reshape(x.shape)


@converter("aten.embedding_bag.padding_idx")
def embedding_bag_from_end(weight: Tensor, *arguments: Any) -> list[Any]:
    """Only this overload lets `padding_idx` count from the end."""
    padding_idx = None if arguments[-1] is None else int(arguments[-1] % weight.shape[0])
    return embedding_bag(weight, *arguments[:-1], padding_idx=padding_idx)  # type: ignore[misc]


@converter("aten.embedding_bag.default", "aten._embedding_bag.default", "aten._embedding_bag_forward_only.default")
def embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Any]:
    """`mode` is 0 to add, 1 to average and 2 for the maximum. The other three results serve only gradients."""
    count, starts = offsets.numel - include_last_offset, offsets.reshape([1, offsets.numel])
    opened = combine_rows(index.numel + 1, starts, ops.full([offsets.numel, 1], 1), "sum", is_sorted=True)
    bag = (opened.flatten().cumsum(0) - 1).narrow(0, 0, index.numel).unsqueeze(0)
    rows = weight.take(0, index).widen()
    rows = rows if per_sample_weights is None else rows * per_sample_weights.unsqueeze(1)
    is_real = (index != (-1 if padding_idx is None else padding_idx)).unsqueeze(1)
    how, neutral = ("amax", -torch.inf) if mode == 2 else ("sum", 0)
    total = combine_rows(count + 1, bag, ops.where(is_real, rows, neutral), how, is_sorted=True).narrow(0, 0, count)
    if mode:
        members = combine_rows(count + 1, bag, is_real.as_number(), "sum", is_sorted=True).narrow(0, 0, count)
        total = ops.where(members > 0, total / members if mode == 1 else total, 0)
    return [total, None, None, None]


def _corner(source: Tensor, index: Tensor) -> Tensor:
    """The part of `source` that `index` covers."""
    return source.with_rank(index.rank).slice([0] * index.rank, index.shape)


def _matrix(x: Tensor, leading: int) -> Tensor:
    return x.reshape([product(x.shape[:leading]), product(x.shape[leading:])])


def _with_rank(x: Tensor, rank: int) -> Tensor:
    """Values may also have too many leading axes of size 1."""
    return x.with_rank(rank) if x.rank <= rank else x.reshape(x.shape[x.rank - rank :])


def _broadcast(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return _with_rank(x, len(shape)).expand(shape)
