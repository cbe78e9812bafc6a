"""Our symbol for each of export's, within both the range that the user asks for and the one that export proved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram

from workbench.frontends.ranges import OPEN_RANGE_GROWTH, Range, TooWide
from workbench.graph.sizes import MAX_SIZE, Dim, Symbol


class _Axis(NamedTuple):
    """An input's axis, whose size is `scale * symbol + offset`."""

    name: str
    axis: int
    scale: int
    offset: int

    def size(self, symbol: int) -> int:
        return symbol * self.scale + self.offset

    def symbol(self, size: int) -> int:
        return (size - self.offset) // self.scale


def for_inputs(
    exported: ExportedProgram,
    fakes: Mapping[str, Any],
    examples: Mapping[str, torch.Tensor],
    asked: Mapping[tuple[str, int], Range],
    labels: Mapping[tuple[str, int], str],
) -> dict[sympy.Expr, Dim]:
    """`asked` and `labels` go by input and axis."""
    found: dict[sympy.Expr, Dim] = {}
    for symbol, axes in _axes(fakes).items():
        first = axes[0]
        proved = exported.range_constraints.get(symbol) or fakes[first.name].fake_mode.shape_env.var_to_range[symbol]
        # A lower bound of 2 is only export's own convention.
        low = int(proved.lower) if proved.lower > 2 else min(max(int(proved.lower), 0), 1)
        high = int(proved.upper) if proved.upper <= MAX_SIZE else MAX_SIZE
        example = first.symbol(examples[first.name].shape[first.axis])
        if given := {each: asked[each[:2]] for each in axes if each[:2] in asked}:
            wanted = _in_common(given)
            if wanted.high > high or (low > 2 and wanted.low < low):
                raise TooWide(
                    f"The model's graph holds only where axis {first.axis} of {first.name!r} is {first.size(low)} to "
                    f"{first.size(high)}, so narrow its range to that."
                )
        elif high == MAX_SIZE:
            wanted = Range(max(low, 1), example, max(example, 2) * OPEN_RANGE_GROWTH)
        else:
            wanted = Range(low, example, high)
        label = labels.get(first[:2], f"s{len(found)}")
        while any(str(other) == label for other in found.values()):
            label += "_"
        found[symbol] = Symbol(label, wanted.low, min(max(wanted.opt, wanted.low), wanted.high), wanted.high).size
    return found


def _axes(fakes: Mapping[str, Any]) -> dict[sympy.Symbol, list[_Axis]]:
    """The axes from which each symbol can be read."""
    axes: dict[sympy.Symbol, list[_Axis]] = {}
    for name, fake in fakes.items():
        for axis, size in enumerate(fake.shape):
            formula = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
            offset, rest = formula.as_coeff_Add()
            scale, symbol = rest.as_coeff_Mul()
            if symbol.is_Symbol and scale.is_Integer and scale > 0:
                axes.setdefault(symbol, []).append(_Axis(name, axis, int(scale), int(offset)))
    return axes


def _in_common(asked: Mapping[_Axis, Range]) -> Range:
    """The values of a symbol that keep all its axes in their ranges."""
    low = max(axis.symbol(each.low + axis.scale - 1) for axis, each in asked.items())
    high = min(axis.symbol(each.high) for axis, each in asked.items())
    return Range(low, next(axis.symbol(each.opt) for axis, each in asked.items()), high)
