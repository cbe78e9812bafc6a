"""Sizes that may be known only at run time.

A `Dim` is an int or a `Size`: a polynomial over symbols and a few integer functions of other sizes. Arithmetic gives
an int wherever the symbols' ranges settle the answer. A truth value is a size that is 0 or 1.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from workbench.errors import Unsupported

MAX_SIZE = 2**31 - 1  # the longest axis that TensorRT gets right
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "%": operator.mod, "min": min, "max": max}


@dataclass(frozen=True)
class Symbol:
    """A size that the inputs or their data decide. `opt` is the size that TensorRT tunes for."""

    name: str
    low: int
    opt: int
    high: int
    from_data: bool = False

    @property
    def size(self) -> Size:
        return Size({(self,): 1})

    @property
    def text(self) -> str:
        return self.name


@dataclass(frozen=True)
class Call:
    """One of `//`, `%`, `min` and `max`, where the ranges could not settle it."""

    function: str
    left: Dim
    right: Dim
    low: int
    high: int

    @cached_property
    def text(self) -> str:
        if self.function in ("min", "max"):
            return f"{self.function}({self.left}, {self.right})"
        left, right = (
            f"({side})" if " " in str(side) or "*" in str(side) else side for side in (self.left, self.right)
        )
        return f"({left}{self.function}{right})"


Product: TypeAlias = tuple[Symbol | Call, ...]


class Size:
    """A sum of products, each with an integer coefficient. `==` compares formulas; `equal` compares values."""

    __slots__ = ("_hash", "high", "low", "terms")

    def __init__(self, terms: dict[Product, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.low = self.high = 0
        for product, coefficient in terms.items():
            low = high = coefficient
            for factor in product:
                corners = [a * b for a in (low, high) for b in (factor.low, factor.high)]
                low, high = min(corners), max(corners)
            self.low += low
            self.high += high

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms)

    def __repr__(self) -> str:
        parts = [
            "*".join([str(coefficient)] * (coefficient != 1 or not product) + [factor.text for factor in product])
            for product, coefficient in sorted(self.terms.items(), key=lambda term: (-len(term[0]), _texts(term[0])))
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")

    def __bool__(self) -> bool:
        if self.low > 0 or self.high < 0:
            return True
        raise Unsupported(f"it needs to know {self} while converting, and that is known only at run time")

    def __index__(self) -> int:
        raise Unsupported(f"it needs a fixed size, and {self} is known only at run time")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect(
            (tuple(sorted(p + q, key=lambda factor: factor.text)), a * b)
            for p, a in self.terms.items()
            for q, b in _terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __pow__(self, exponent: int) -> Dim:
        return product([self] * exponent) if isinstance(exponent, int) and exponent >= 0 else NotImplemented

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if isinstance(other, int | Size) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _remainder(self, other) if isinstance(other, int | Size) else NotImplemented

    def __rmod__(self, other: int) -> Dim:
        return _remainder(other, self)

    def __lt__(self, other: Dim) -> Dim:
        return minimum(maximum(other - self, 0), 1) if isinstance(other, int | Size) else NotImplemented

    def __gt__(self, other: Dim) -> Dim:
        return minimum(maximum(self - other, 0), 1) if isinstance(other, int | Size) else NotImplemented

    def __le__(self, other: Dim) -> Dim:
        return self < other + 1 if isinstance(other, int | Size) else NotImplemented

    def __ge__(self, other: Dim) -> Dim:
        return self > other - 1 if isinstance(other, int | Size) else NotImplemented


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def bounds(dim: Dim) -> tuple[int, int]:
    """A lowest and a highest value, which `dim` never passes."""
    return (dim.low, dim.high) if isinstance(dim, Size) else (dim, dim)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def equal(a: Dim, b: Dim) -> Dim:
    """1 where the two have the same value, and 0 elsewhere."""
    return 1 - minimum(abs(a - b), 1)


def unequal(a: Dim, b: Dim) -> Dim:
    return 1 - equal(a, b)


def choose(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    """A conditional expression, for a condition that is 0 or 1."""
    return if_false + condition * (if_true - if_false)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def evaluate(dim: Dim, values: Mapping[str, Any] | None = None) -> int:
    """The value of `dim`, given each symbol's by its name; by default at the sizes that TensorRT tunes for."""
    if not isinstance(dim, Size):
        return dim

    def value(factor: Symbol | Call) -> int:
        if isinstance(factor, Symbol):
            return factor.opt if values is None else values[factor.name]
        return _FUNCTIONS[factor.function](evaluate(factor.left, values), evaluate(factor.right, values))

    return sum(coefficient * math.prod(map(value, factors)) for factors, coefficient in dim.terms.items())


def symbols(*dims: Dim) -> Iterator[Symbol]:
    """The symbols in `dims`, with repeats."""
    for dim in dims:
        for factors in _terms(dim):
            for factor in factors:
                yield from [factor] if isinstance(factor, Symbol) else symbols(factor.left, factor.right)


def linear(dim: Dim) -> tuple[Symbol, int, int] | None:
    """`(symbol, scale, offset)` where `dim` is `scale * symbol + offset`, so that it tells the symbol's value."""
    terms = dict(_terms(dim))
    offset = terms.pop((), 0)
    match list(terms.items()):
        case [((Symbol() as symbol,), scale)]:
            return symbol, scale, offset
    return None


def apply(function: str, left: Dim, right: Dim) -> Dim:
    """The size that a `Call` to `function` stands for."""
    calls: dict[str, Callable[[Dim, Dim], Dim]] = {"//": _floor_divide, "%": _remainder, "min": minimum, "max": maximum}
    return calls[function](left, right)


def _texts(factors: Product) -> list[str]:
    return [factor.text for factor in factors]


def _terms(dim: Dim) -> dict[Product, int]:
    return dim.terms if isinstance(dim, Size) else {(): int(dim)} if dim else {}


def _collect(terms: Iterable[tuple[Product, int]]) -> Dim:
    total: dict[Product, int] = {}
    for factors, coefficient in terms:
        total[factors] = total.get(factors, 0) + coefficient
    total = {factors: coefficient for factors, coefficient in total.items() if coefficient}
    return Size(total) if any(total) else total.get((), 0)


def _call(function: str, left: Dim, right: Dim, low: int, high: int) -> Dim:
    return low if low == high else Size({(Call(function, left, right, low, high),): 1})


def _extreme(function: str, a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (function == "max") else b
    a, b = sorted((a, b), key=str, reverse=True)
    return _call(function, a, b, *map(_FUNCTIONS[function], bounds(a), bounds(b)))


def _split(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """`(q, r)` with `a == q * b + r`, taking into `q` the terms that `b` plainly divides."""
    if a == b:
        return 1, 0
    if len(_terms(b)) != 1:
        return 0, a
    [(divisors, scale)] = _terms(b).items()
    whole = []
    for factors, coefficient in _terms(a).items():
        if Counter(divisors) <= Counter(factors) and (coefficient % scale == 0 or not factors):
            whole.append((tuple((Counter(factors) - Counter(divisors)).elements()), coefficient // scale))
    quotient = _collect(whole)
    return quotient, a - quotient * b


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient, rest = _split(a, b)
    common = math.gcd(*_terms(rest).values(), *_terms(b).values())
    rest, b = (_collect((factors, c // common) for factors, c in _terms(side).items()) for side in (rest, b))
    low, high = bounds(b)
    divisors = [divisor for divisor in (low, high, -1, 1) if divisor and low <= divisor <= high]
    corners = [end // divisor for end in bounds(rest) for divisor in divisors]
    return quotient + _call("//", rest, b, min(corners), max(corners))


def _remainder(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    quotient = _floor_divide(a, b)
    rest = _split(a, b)[1]
    if isinstance(quotient, int):
        return a - quotient * b
    low, high = bounds(b)
    return 0 if rest == 0 else _call("%", rest, b, min(0, low + 1), max(0, high - 1))
