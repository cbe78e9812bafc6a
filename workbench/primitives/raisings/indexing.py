"""Gathering and scattering."""

import torch

from workbench.graph.sizes import Dim
from workbench.primitives.aten import Lazy, aten, call, current, reshaped
from workbench.primitives.ops import shape_with
from workbench.primitives.raisings.elementwise import add, cast, fill_const, iota
from workbench.primitives.raisings.shape import padded
from workbench.primitives.raisings.sums import summed
from workbench.primitives.raisings.table import Dims, raising
from workbench.primitives.value import Value

_TABLE_GROWTH = 8  # how many times larger than its data a table of indices may be


def _vector(index: Lazy, axis: int) -> Value | None:
    """The index as a vector, if it is the same along every other axis."""
    ranked = index.whole_along([axis])
    return reshaped(ranked, [ranked.shape[axis]]) if set(shape_with(ranked.shape, axis)) <= {1} else None


def _spread(index: Lazy, shape: Dims) -> Value:
    wide = index.stored if index.stored.dtype is torch.int64 else cast(None, index, dtype=torch.int64)
    return Lazy(Value("", torch.int64, tuple(shape)), wide).whole


def _take(x: Value, axis: int, vector: Value) -> Value:
    shape = shape_with(x.shape, axis, vector.shape[0])
    return call(aten.index_select.default, x, axis, vector, shape=shape, gives=x.dtype)


@raising("gather")
def gather(y: Value, x: Lazy, index: Lazy, *, axis: int) -> Value:
    if (vector := _vector(index, axis)) is not None:
        return _take(x.whole_along([axis]), axis, vector)
    return call(aten.gather.default, x.whole, axis, _spread(index, y.shape), shape=y.shape, gives=y.dtype)


@raising("scatter_add")
def scatter_add(y: Value, x: Lazy, part: Lazy, index: Lazy, *, axis: int) -> Value:
    """TensorRT's scatter cannot add, so the general op is the last resort."""
    vector, zeros = _vector(index, axis), Lazy(x.source, fill_const(y, shape=(), value=0, dtype=y.dtype))
    if index.shape[axis] == 1:
        places = reshaped(iota(None, length=y.shape[axis]), shape_with([1] * y.ndim, axis, y.shape[axis]))
        here = call(aten.eq.Tensor, places, index.stored, gives=torch.bool)
        added = call(aten.where.ScalarOther, here, part.stored, zeros.number)
    elif _never_repeats(index.source):
        added = call(aten.scatter.src, zeros.whole, axis, _spread(index, part.shape), part.whole, shape=y.shape)
    elif vector is not None and (table := _sources(index, axis, y.shape[axis])) is not None:
        added = _sum_sources(part.whole_along([axis]), axis, table)
    elif vector is not None:
        return call(aten.index_add.default, x.whole, axis, vector, part.whole, shape=y.shape)
    else:
        return call(aten.scatter_add.default, x.whole, axis, _spread(index, part.shape), part.whole, shape=y.shape)
    return add(y, x, Lazy(y, added))


def _never_repeats(index: Value) -> bool:
    return index.op is not None and index.op.params.get("target") in (aten.topk.default, aten.sort.stable)


def _sources(index: Lazy, axis: int, size: Dim) -> torch.Tensor | None:
    """For a constant index, a row for each place that lists who writes to it, filled up with one past the last."""
    if (known := index.known) is None or not isinstance(size, int) or not known.numel():
        return None
    places, order = known[shape_with([0] * known.ndim, axis, slice(None))].long().sort(stable=True)  # type: ignore[arg-type]
    counts = places.bincount(minlength=size)
    if size * int(counts.max()) > _TABLE_GROWTH * (size + len(places)):
        return None
    current().folds.add(index.source, known)
    table = places.new_full((size, int(counts.max())), len(places))
    table[places, torch.arange(len(places), device=places.device) - (counts.cumsum(0) - counts)[places]] = order
    return table


def _sum_sources(part: Value, axis: int, table: torch.Tensor) -> Value:
    """Each place gathers what is written to it. The filling reads an added zero."""
    part = padded(part, [0] * part.ndim, shape_with([0] * part.ndim, axis, 1))
    read = _take(part, axis, current().weight(table.flatten(), "sources"))
    if table.shape[1] == 1:
        return read
    rows = reshaped(read, shape_with(part.shape, axis, *table.shape))
    return summed(rows, [axis + 1], False, shape_with(part.shape, axis, len(table)))
