"""Formulas travelling through moves: from a result's index to a source's, and back where that is possible."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.errors import InputError
from workbench.network.block import is_static
from workbench.primitives.compound import filling
from workbench.primitives.value import Op
from workbench.regions import masks
from workbench.regions.formulas import Formula, Lookup, Quotient, Variable, fitted, variable
from workbench.regions.masks import Mask, Shape
from workbench.regions.moves import (
    Between,
    ByAxis,
    Gate,
    Gather,
    Indexed,
    MaskedConvolution,
    MaskedProduct,
    Move,
    Read,
    Reduction,
    Reshape,
    Scatter,
)

Index = tuple[Formula, ...]
ZERO = Formula()
_UNBOUNDED = Variable("t", -(2**40), 2**40)


@dataclass(frozen=True)
class Access:
    """One place that is read, for each value of its reduction variables at which all conditions hold."""

    index: Index
    conditions: tuple[Between, ...] = ()
    path: tuple[tuple[Move, str], ...] = ()  # with the op that each move belongs to

    @property
    def formulas(self) -> list[Formula]:
        return [*self.index, *(each[0] for each in self.conditions)]

    @property
    def is_possible(self) -> bool:
        return all(low <= high for _, low, high in self.conditions)

    def moved(self, index: Iterable[Formula], conditions: Iterable[Between] = ()) -> Access:
        """Conditions on one quantity are joined, and those that always hold are dropped."""
        limits: dict[Formula, tuple[int, int]] = {}
        for quantity, low, high in (*self.conditions, *conditions):
            quantity, low, high = quantity - quantity.constant, low - quantity.constant, high - quantity.constant
            known = limits.get(quantity, (quantity.low, quantity.high))
            limits[quantity] = max(low, known[0]), min(high, known[1])
        kept = [(each, *ends) for each, ends in limits.items() if ends != (each.low, each.high)]
        return replace(self, index=tuple(index), conditions=tuple(kept))


def through(access: Access, move: Move, step: str) -> Access:
    """From an index of the move's result to those of its source."""
    return replace(_through(access, move, step), path=(*access.path, (move, step)))


def _through(access: Access, move: Move, step: str) -> Access:
    index = access.index
    match move:
        case ByAxis():
            found: list[Formula] = []
            conditions: list[Between] = []
            for read, size in zip(move.reads, move.source, strict=True):
                i, r = ZERO if read.axis is None else index[read.axis], _running(read.over, step, len(found))
                found.append(read.index(i, r) if read.index else i + r)
                if read.index:
                    conditions += [(found[-1], 0, size - 1), *read.when(i, r)]
            return access.moved(found, conditions)
        case Reshape():
            return access.moved(_reshaped(index, move))
        case Gate():
            return access.moved(index, _holds(move.open, index, step))
        case Gather():
            return access.moved(_replaced(index, move.axis, _looked_up(move, index, move.source[move.axis])))
        case Scatter():
            theirs = _replaced(index, move.axis, variable(f"r_{step}", move.source[move.axis]))
            return access.moved(theirs, [(_looked_up(move, theirs, move.result[move.axis]) - index[move.axis], 0, 0)])
        case MaskedProduct():
            k = _running(move.over, step)
            return access.moved(_replaced(index, len(index) - 2, k), _holds(move.open, (*index[:-1], k), step))
        case MaskedConvolution():
            for plain in move.unmasked:
                access = _through(access, plain, step)
            taps = (index[1], *(_running(each, step) for each in move.over))
            return access.moved(access.index, _holds(masks.compact(move.open), taps, step))
    raise TypeError(move)


def back(access: Access, move: Move, step: str) -> Access:
    """From an index of the move's source to the one element of its result that reads it."""
    match move:
        case Reshape():
            return access.moved(_reshaped(access.index, Reshape(move.source, move.result)))
        case Gate():
            return _through(access, move, step)
        case ByAxis() if all(move.result[axis] == 1 for axis in move.ignored):
            found, conditions = [ZERO] * len(move.result), []
            for read, position in zip(move.reads, access.index, strict=True):
                if read.over and read.over.size > 1:
                    break
                if read.axis is not None:
                    found[read.axis], more = _solved(read, position)
                    conditions += [*more, (found[read.axis], 0, move.result[read.axis] - 1)] if read.index else []
            else:
                return access.moved(found, conditions)
        case Gather(table=np.ndarray() as table) if table.size == move.result[move.axis] == table.shape[move.axis]:
            places = np.full(move.source[move.axis], -1)
            places[table.ravel()] = np.arange(table.size)
            if (places >= 0).sum() == table.size:
                at = (access.index[move.axis],)
                ours = Formula.of(Lookup(f"inverse_{step}", at, int(places.min()), table.size - 1, places))
                ours = fitted(places, at) or ours
                return access.moved(_replaced(access.index, move.axis, ours), [(ours, 0, table.size - 1)])
    raise InputError(f"It is one-to-one, but there is no formula for the way back through {step}.")


def _solved(read: Read, position: Formula) -> tuple[Formula, list[Between]]:
    """The `i` at which an axis is read at `position`. Rules use `a*i + b`, `(i + b) // n` and `(i + b) % n`."""
    formula = read.index(Formula.of(_UNBOUNDED), ZERO) if read.index else Formula.of(_UNBOUNDED)
    position -= formula.constant
    if not formula.terms:
        return ZERO, []
    [(atom, scale)] = formula.terms.items()
    conditions: list[Between] = []
    if isinstance(atom, Variable):
        found, conditions = position * int(math.copysign(1, scale)) // abs(scale), [(position % abs(scale), 0, 0)]
    elif isinstance(atom, Quotient):
        found = position * atom.by - atom.inner.constant
    else:
        assert not isinstance(atom, Lookup)
        found = (position - atom.inner.constant) % atom.by
    return found, [*conditions, *read.when(found, ZERO)]


def _running(over: Reduction | None, step: str, axis: int = 0) -> Formula:
    return ZERO if over is None else variable(over.name if over.step else f"{over.letter}{axis}_{step}", over.size)


def _replaced(index: Index, axis: int, position: Formula) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def _reshaped(index: Index, move: Reshape) -> Index:
    found = [ZERO] * len(move.source)
    for ours, theirs in move.groups:
        flat = ZERO
        for axis in ours:
            flat = flat * move.result[axis] + index[axis]
        for axis in reversed(theirs[1:]):
            flat, found[axis] = flat // move.source[axis], flat % move.source[axis]
        found[theirs[0]] = flat
    return tuple(found)


def _broadcast(index: Index, shape: Sequence[int]) -> Index:
    return tuple(ZERO if size == 1 else each for each, size in zip(index, shape, strict=True))


def _looked_up(move: Indexed, index: Index, size: int) -> Formula:
    """The index tensor's element, named and shaped as it was before it was flattened."""
    value, shape, may_be_negative = move.index, move.index_shape, False
    while (op := value.op) and op.inputs and is_static(op.inputs[-1].shape):
        if move.table is None and _counts_from_the_end(op, size):
            may_be_negative = True
        elif op.primitive != "reshape" and (op.primitive != "cast" or op.inputs[0].dtype.is_floating_point):
            break
        value = op.inputs[-1]
    natural: Shape = shape if value is move.index else tuple(map(int, value.shape))
    index = _reshaped(_broadcast(index, shape), Reshape(shape, natural))
    table = None if move.table is None else np.broadcast_to(move.table, shape).reshape(natural)
    closed = None if table is None else fitted(table, index)
    return closed or Formula.of(Lookup(value.name, index, -size * may_be_negative, size - 1, table)) % size


def _counts_from_the_end(op: Op, size: int) -> bool:
    """Whether it is `select(i < 0, i + size, i)`."""
    if op.primitive != "select" or not (test := op.inputs[0].op) or not (shifted := op.inputs[1].op):
        return False
    return (test.params.get("op"), shifted.primitive) == ("lt", "add") and all(
        each.inputs[0] is op.inputs[2] and filling(each.inputs[1]) == number
        for each, number in ((test, 0), (shifted, size))
    )


def _holds(mask: Mask, index: Index, step: str) -> list[Between]:
    """A range or a band, such as a causal mask, is said as an inequality."""
    if not mask.any():
        return [(ZERO, 1, 1)]
    axes = [axis for axis, size in enumerate(mask.shape) if size > 1]
    table, index = mask.squeeze(), tuple(index[axis] for axis in axes)
    if len(axes) in (1, 2):
        grid = np.indices(table.shape)
        offsets, quantity = (grid[0], index[0]) if len(axes) == 1 else (grid[0] - grid[1], index[0] - index[1])
        low, high = int(offsets[table].min()), int(offsets[table].max())
        if (table == ((offsets >= low) & (offsets <= high))).all():
            return [(quantity, low, high)]
    identity = table.shape, np.packbits(table).tobytes()
    return [(Formula.of(Lookup(f"mask_{step}", index, 0, 1, table.astype(np.int8), identity)), 1, 1)] if axes else []
