"""PyTorch's rules for axes, indices and shapes, on sizes alone. Converters and primitives share them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import MAX_SIZE, Dim, Shape, Size, bounds

Axes: TypeAlias = int | Sequence[int] | None


def axis_of(dim: int, rank: int) -> int:
    """`dim` counted from the front. A scalar answers to 0 and -1."""
    count = max(rank, 1)
    if not -count <= dim < count:
        raise IndexError(f"axis {dim} is out of range for a tensor of rank {rank}")
    return dim % count


def axes_of(dims: Axes, rank: int) -> tuple[int, ...]:
    """`dims` counted from the front, in order. None, or none at all, means every axis."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return tuple(sorted({axis_of(dim, rank) for dim in listed})) if rank else ()


def flattened(shape: Shape, start: int, end: int) -> Shape:
    first, last = axis_of(start, len(shape)), axis_of(end, len(shape)) + 1
    return (*shape[:first], sizes.product(shape[first:last]), *shape[last:])


def swapped(a: int, b: int, rank: int) -> list[int]:
    """The permutation that exchanges two axes."""
    pair = {axis_of(a, rank): axis_of(b, rank), axis_of(b, rank): axis_of(a, rank)}
    return [pair.get(each, each) for each in range(rank)]


def symbol_values(formulas: Iterable[Dim], actual: Iterable[Any]) -> dict[str, Any]:
    """The symbols' values, as far as the actual sizes of these formulas give them away."""
    pairs = zip(formulas, actual, strict=True)
    return {
        line[0].name: (size - line[2]) // line[1]
        for formula, size in pairs
        if isinstance(formula, Size) and (line := sizes.linear(formula))
    }


def index_dtype(count: Dim) -> torch.dtype:
    """The narrowest dtype that can count this far."""
    return torch.int32 if bounds(count)[1] <= MAX_SIZE else torch.int64


def from_front(index: Dim, size: Dim) -> Dim:
    """An index that may count from the end."""
    return index + size * (index < 0)


def window(part: slice, size: Dim) -> tuple[Dim, Dim, Dim]:
    """The start, length and step of a Python slice of an axis."""
    step = 1 if part.step is None else part.step
    if bounds(step)[0] <= 0:
        raise Unsupported("a slice's step must be positive")
    start, stop = (
        default if bound is None else sizes.minimum(sizes.maximum(from_front(bound, size), 0), size)
        for bound, default in ((part.start, 0), (part.stop, size))
    )
    return start, sizes.ceil_divide(sizes.maximum(stop - start, 0), step), step


def inferred(shape: Sequence[Dim], count: Dim) -> Shape:
    """`shape` for `count` elements, with a -1 in it worked out."""
    known = sizes.product(size for size in shape if size != -1)
    return tuple(count // sizes.maximum(known, 1) if size == -1 else size for size in shape)


def unflattened(shape: Shape, dim: int, parts: Sequence[Dim]) -> Shape:
    """A -1 is worked out from its own axis, since another may be empty."""
    at = axis_of(dim, len(shape))
    return (*shape[:at], *inferred(parts, shape[at]), *shape[at + 1 :])


def squeezed(shape: Shape, axes: Sequence[int]) -> Shape:
    """Without those of `axes` whose size is 1."""
    if any(bounds(sizes.equal(shape[axis], 1)) == (0, 1) and bounds(shape[axis])[0] <= 1 for axis in axes):
        raise Unsupported("it would remove a dynamic axis only when its size is 1; squeeze the axes that you mean")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes or size != 1)


def pieces(length: Dim, size: Dim) -> list[Dim]:
    """An axis cut into pieces of `size`. The last takes what is left."""
    full = int(sizes.maximum(sizes.ceil_divide(length, sizes.maximum(size, 1)), 1)) - 1
    return [size] * full + [length - size * full]


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for dims in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        # Export has made sure that dynamic sizes that meet are equal. A fixed one says the most.
        sized = sorted((dim for dim in dims if dim != 1), key=lambda dim: (isinstance(dim, Size), -bounds(dim)[0]))
        result.append(sized[0] if sized else 1)
    return tuple(result)


def indexing_order(indexed: Sequence[int], rank: int) -> list[int]:
    """The order of the axes when tensors index some of them. Those stay in place, or come first if they lie apart."""
    if indexed[-1] - indexed[0] < len(indexed):
        return list(range(rank))
    return [*indexed, *(axis for axis in range(rank) if axis not in indexed)]


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return [order.index(axis) for axis in range(len(order))]
