"""Integer formulas of indices, which simplify as they are built, from the variables' ranges.

SymPy knows no ranges, so it cannot see that `(4*i + j) // 4` is `i` when `j < 4`. Formulas turn into SymPy at the end.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from workbench.regions.masks import Integers, along


@dataclass(frozen=True)
class Variable:
    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Quotient:
    inner: Formula
    by: int

    low = property(lambda self: self.inner.low // self.by)
    high = property(lambda self: self.inner.high // self.by)


@dataclass(frozen=True)
class Remainder:
    inner: Formula
    by: int

    low = 0
    high = property(lambda self: self.by - 1)


@dataclass(frozen=True)
class Lookup:
    """An element of an integer tensor. `table` holds it, unless it depends on the data."""

    name: str
    indices: tuple[Formula, ...]
    low: int
    high: int
    table: Integers | None = field(compare=False)
    identity: Hashable = None


Atom = Variable | Quotient | Remainder | Lookup


class Formula:
    """A constant plus whole multiples of atoms."""

    def __init__(self, terms: Iterable[tuple[Atom, int]] = (), constant: int = 0) -> None:
        self.terms: dict[Atom, int] = {}
        for atom, scale in terms:
            self.terms[atom] = self.terms.get(atom, 0) + scale
        self.constant = constant + sum(atom.low * scale for atom, scale in self.terms.items() if atom.low == atom.high)
        self.terms = {atom: scale for atom, scale in self.terms.items() if scale and atom.low != atom.high}
        ends = [sorted((atom.low * scale, atom.high * scale)) for atom, scale in self.terms.items()]
        self.low: int = self.constant + sum(each[0] for each in ends)
        self.high: int = self.constant + sum(each[1] for each in ends)

    @classmethod
    def of(cls, value: Formula | Atom | int) -> Formula:
        return value if isinstance(value, Formula) else cls((), value) if isinstance(value, int) else cls([(value, 1)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and (self.terms, self.constant) == (other.terms, other.constant)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    def __add__(self, other: Formula | int) -> Formula:
        other = Formula.of(other)
        return Formula([*self.terms.items(), *other.terms.items()], self.constant + other.constant)._rejoined()

    def __mul__(self, factor: int) -> Formula:
        return Formula(((atom, scale * factor) for atom, scale in self.terms.items()), self.constant * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Formula | int) -> Formula:
        return self + other * -1

    def __floordiv__(self, by: int) -> Formula:
        whole, rest = self._divided(by)
        if rest.low // by == rest.high // by:
            return whole + rest.low // by
        for unit, coarse, _ in rest._scales(by):
            return whole + coarse // (by // unit)
        for atom, scale in rest.terms.items():
            if scale == 1 and isinstance(atom, Quotient):
                return whole + (atom.inner + (rest - Formula.of(atom)) * atom.by) // (atom.by * by)
        return whole + Formula.of(Quotient(rest, by))

    def __mod__(self, by: int) -> Formula:
        for atom, scale in self.terms.items():
            if isinstance(atom, Remainder) and atom.by * scale % by == 0 and not 0 <= self.low <= self.high < by:
                return (self._without(atom) + atom.inner * scale) % by
        rest = self._divided(by)[1]
        if rest.low // by == rest.high // by:
            return rest - rest.low // by * by
        for unit, coarse, fine in rest._scales(by):
            return coarse % (by // unit) * unit + fine
        return Formula.of(Remainder(rest, by))

    def atoms(self) -> Iterator[Atom]:
        """At every depth."""
        for atom in self.terms:
            yield atom
            if not isinstance(atom, Variable):
                for inner in atom.indices if isinstance(atom, Lookup) else [atom.inner]:
                    yield from inner.atoms()

    def at(self, values: Mapping[Variable, Any]) -> Any:
        """Its value for numbers or arrays."""
        return self.constant + sum(scale * _value(atom, values) for atom, scale in self.terms.items())

    def _without(self, atom: Atom) -> Formula:
        return Formula((each for each in self.terms.items() if each[0] != atom), self.constant)

    def _divided(self, by: int) -> tuple[Formula, Formula]:
        """`(whole, rest)` with `self = by * whole + rest`. A small negative constant stays as it was written."""
        carried = int(math.copysign(abs(self.constant) // by, self.constant))
        whole = Formula(((atom, scale // by) for atom, scale in self.terms.items() if scale % by == 0), carried)
        return whole, Formula((each for each in self.terms.items() if each[1] % by), self.constant - carried * by)

    def _scales(self, by: int) -> Iterator[tuple[int, Formula, Formula]]:
        """Each way to write it as `unit * coarse + fine`, where `unit` divides `by` and `0 <= fine < unit`."""
        for unit in sorted({math.gcd(scale, by) for scale in self.terms.values()} - {1}, reverse=True):
            coarse, fine = self._divided(unit)
            if (carried := fine.low // unit) == fine.high // unit:
                yield unit, coarse + carried, fine - carried * unit

    def _rejoined(self) -> Formula:
        """`n * (x // n) + x % n` is `x`, and `n * (x // n % m) + x % n` is `x % (n * m)`."""
        for atom, scale in self.terms.items() if len(self.terms) > 1 else ():
            if not isinstance(atom, Remainder):
                continue
            upper = atom.inner // atom.by
            options = [(upper, None)] + [
                (upper % each.by, each.by) for each in self.terms if isinstance(each, Remainder) and each != atom
            ]
            for digits, by in options:
                digits *= scale * atom.by
                if digits.terms and digits.terms.items() <= self.terms.items():
                    joined = atom.inner if by is None else atom.inner % (by * atom.by)
                    if atom not in joined.terms:
                        others = (
                            each for each in self.terms.items() if each[0] != atom and each[0] not in digits.terms
                        )
                        return Formula(others, self.constant - digits.constant) + joined * scale
        return self


def _value(atom: Atom, values: Mapping[Variable, Any]) -> Any:
    if isinstance(atom, Variable):
        return values[atom]
    if isinstance(atom, Lookup):
        assert atom.table is not None
        # An index leaves the table only where a condition rules the element out anyway.
        places = zip(atom.indices, atom.table.shape, strict=True)
        return atom.table[tuple(np.clip(index.at(values), 0, size - 1) for index, size in places)]
    return atom.inner.at(values) // atom.by if isinstance(atom, Quotient) else atom.inner.at(values) % atom.by


def variable(name: str, size: int) -> Formula:
    return Formula.of(Variable(name, 0, size - 1))


def fitted(table: Integers, indices: Iterable[Formula]) -> Formula | None:
    """`table[indices]` in closed form, if it is a sum of even or stepped ramps, as the indices of resizing are."""
    total, guess = Formula.of(int(table.flat[0])), table.flat[0]
    for axis, index in enumerate(indices):
        ramp = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)[:, 0] - table.flat[0]
        if unit := int(np.gcd.reduce(ramp)) * int(np.sign(ramp[-1])):
            levels, size = int(ramp[-1]) // unit + 1, len(ramp)
            common = math.gcd(levels, size)
            total += index * (levels // common) // (size // common) * unit
            guess = guess + along(np.arange(size), axis, table.ndim) * levels // size * unit
    return total if (table == guess).all() else None
