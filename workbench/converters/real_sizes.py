"""Sizes that pass through floats, such as `int(h * 0.7)`, as formulas in integers.

An engine computes its sizes in integers, and Python's floats round: 90 * 0.7 is just under 63. So the formula is the
one in fractions, checked against Python's answer at every size in range and corrected where the two differ.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import Dim, Size, Symbol
from workbench.network import ops

_MOST_SIZES = 1 << 25
_MOST_CORRECTIONS = 128
_ON_ARRAYS: dict[Any, Any] = {
    math.floor: np.floor,
    math.ceil: np.ceil,
    math.trunc: np.trunc,
    round: np.rint,
    ops.minimum: np.minimum,
    ops.maximum: np.maximum,
    "min": np.minimum,
    "max": np.maximum,
    "//": np.floor_divide,
    "%": np.mod,
}
_ON_FRACTIONS: dict[Any, Callable[..., tuple[Dim, Dim]]] = {
    operator.add: lambda a, b, c, d: (a * d + c * b, b * d),
    operator.sub: lambda a, b, c, d: (a * d - c * b, b * d),
    operator.mul: lambda a, b, c, d: (a * c, b * d),
    operator.truediv: lambda a, b, c, d: (a * d, b * c),
    operator.neg: lambda a, b: (-a, b),
}
Grid = Mapping[Symbol, Any]  # each symbol's values, along an axis of its own


@dataclass(frozen=True)
class Real:
    value: Callable[[Grid], Any]  # as Python computes it
    symbols: frozenset[Symbol]
    fraction: tuple[Dim, Dim] | None

    @classmethod
    def of(cls, number: Real | Dim | float) -> Real:
        if isinstance(number, Real):
            return number
        if isinstance(number, float):
            ratio = Fraction(number).limit_denominator(1 << 20).as_integer_ratio() if math.isfinite(number) else None
            return cls(lambda _: number, frozenset(), ratio)
        return cls(lambda grid: _values(number, grid) * 1.0, frozenset(sizes.symbols(number)), (number, 1))

    @classmethod
    def apply(cls, function: Callable[..., Any], *operands: Real | Dim | float) -> Real:
        reals = [cls.of(each) for each in operands]
        is_rational = function in _ON_FRACTIONS and all(each.fraction for each in reals)
        return cls(
            lambda grid: _ON_ARRAYS.get(function, function)(*(each.value(grid) for each in reals)),
            frozenset().union(*(each.symbols for each in reals)),
            _ON_FRACTIONS[function](*(part for each in reals for part in each.fraction or ())) if is_rational else None,
        )

    def rounded(self, rounding: Callable[..., Any]) -> Dim:
        """`rounding` is `math.floor`, `math.ceil`, `math.trunc` or `round`."""
        if not self.symbols:
            return int(rounding(self.value({})))
        symbols = sorted(self.symbols, key=lambda symbol: symbol.name)
        if math.prod(symbol.high - symbol.low + 1 for symbol in symbols) > _MOST_SIZES:
            raise Unsupported("a size is rounded from a float over too wide a range; compute it with * and //")
        grid = dict(zip(symbols, np.ix_(*(np.arange(each.low, each.high + 1) for each in symbols)), strict=True))
        formula, is_tie = self._in_fractions(rounding)
        with np.errstate(all="ignore"):  # where Python would raise, any size will do
            wanted = _ON_ARRAYS[rounding](self.value(grid))
            error = np.where(np.isfinite(wanted), wanted - _values(formula, grid), 0)
            ties = np.broadcast_to(_values(is_tie, grid), error.shape) > 0
        if not error.any():
            return formula
        if error[~ties].any():
            is_tie, ties = 1, np.ones_like(ties)
        jumps = np.diff(error[ties], prepend=0)
        if len(symbols) > 1 or np.count_nonzero(jumps) > _MOST_CORRECTIONS:
            raise Unsupported("a size is rounded from a float, as no integer formula is; compute it with * and //")
        places = zip(grid[symbols[0]][ties][jumps != 0].tolist(), jumps[jumps != 0].tolist(), strict=True)
        correction = is_tie * sum((symbols[0].size >= place) * int(jump) for place, jump in places)
        finite = wanted[np.isfinite(wanted)]
        return sizes.minimum(sizes.maximum(formula + correction, int(finite.min())), int(finite.max()))

    def _in_fractions(self, rounding: Callable[..., Any]) -> tuple[Dim, Dim]:
        """The rounded fraction, and whether it lies just where the rounding changes."""
        top, bottom = self.fraction or (0, 1)
        if rounding is round:
            top, bottom = 2 * top + bottom, 2 * bottom
        below, is_tie = top // bottom, sizes.equal(top % bottom, 0)
        if rounding is round:  # a half goes to the even side
            return below - is_tie * (below % 2), is_tie
        return -(-top // bottom) if rounding is math.ceil else below, is_tie


def _values(dim: Dim, grid: Grid) -> Any:
    """`sizes.evaluate` on arrays."""

    def value(factor: Symbol | sizes.Call) -> Any:
        if isinstance(factor, Symbol):
            return grid[factor]
        return _ON_ARRAYS[factor.function](_values(factor.left, grid), _values(factor.right, grid))

    if not isinstance(dim, Size):
        return dim
    return sum(coefficient * math.prod(map(value, factors)) for factors, coefficient in dim.terms.items())
