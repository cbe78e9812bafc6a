"""The inputs' dynamic sizes. A saved model marks an axis with -1, and says nothing of what its ops need of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from workbench.errors import InputError
from workbench.frontends import ranges
from workbench.frontends.paddle.inference import Need
from workbench.graph.signature import Input
from workbench.graph.sizes import MAX_SIZE, Dim, Symbol, evaluate, symbols

_MAX_STEP = 256
_POINTS = 64


@dataclass(eq=False)
class _Varying:
    """One size, which axes that must be equal share. It moves in steps from the example's."""

    name: str
    place: str
    example: int
    range: ranges.Range
    step: int = 1

    def symbol(self, tune_for_example: bool) -> Symbol:
        low, opt, high = (size - self.example % self.step for size in self.range)
        low, high = -(-low // self.step), high // self.step
        opt = self.example // self.step if tune_for_example else round(opt / self.step)
        return Symbol(self.name, low, min(max(opt, low), high), high)

    def size(self, tune_for_example: bool) -> Dim:
        symbol = self.symbol(tune_for_example)
        return self.example if symbol.low == symbol.high else symbol.size * self.step + self.example % self.step


class Axes:
    def __init__(self, examples: Mapping[str, torch.Tensor], dynamic: Mapping[str, Mapping[int, Any]]) -> None:
        self._examples = examples
        self._varying: dict[tuple[str, int], _Varying] = {}
        for name, example in examples.items():
            for axis, given in sorted(dynamic[name].items()):
                size = example.shape[axis]
                asked = ranges.parse_range(name, axis, _as_range(given, size), size)
                if asked.low < asked.high:
                    self._varying[name, axis] = _Varying(
                        f"s{len(self._varying)}", f"axis {axis} of {name!r}", size, asked
                    )

    def varies(self, name: str, axis: int) -> bool:
        return (name, axis) in self._varying

    def inputs(self, tune_for_example: bool = False) -> list[Input]:
        sizes = {place: each.size(tune_for_example) for place, each in self._varying.items()}
        return [
            Input(name, each.dtype, tuple(sizes.get((name, axis), size) for axis, size in enumerate(each.shape)))
            for name, each in self._examples.items()
        ]

    def narrow(self, need: Need, op: str) -> bool:
        """Meets a need by tying two axes together, or by letting one move only in steps. False if nothing changed."""
        by_name = {each.name: each for each in self._varying.values()}
        used = {symbol.name: symbol for symbol in symbols(need.holds)}
        if not used.keys() <= by_name.keys():
            return False
        example = {name: by_name[name].example // by_name[name].step for name in used}

        def along(*names: str, step: int = 1) -> list[int]:
            points = _points([used[name] for name in names], example[names[0]], step)
            return [evaluate(need.holds, example | dict.fromkeys(names, at)) for at in points]

        failing = sorted(name for name in used if not all(along(name)))
        if need.is_equality and not evaluate(need.holds, example):
            raise misfit(f"the operands of {op} do not fit together")
        if not failing or not evaluate(need.holds, example):
            return False
        for a, b in itertools.combinations([by_name[name] for name in failing], 2):
            if a.example == b.example and all(along(a.name, b.name)):
                low, high = max(a.range.low, b.range.low), min(a.range.high, b.range.high)
                a.range, a.step = ranges.Range(low, a.range.opt, high), math.lcm(a.step, b.step)
                self._varying = {place: a if each is b else each for place, each in self._varying.items()}
                return True
        if not need.is_equality or len(failing) > 1:
            return False
        axis = by_name[failing[0]]
        for step in range(2, _MAX_STEP + 1):
            if len(found := along(axis.name, step=step)) > 1 and all(found):
                axis.step *= step
                return True
        if sum(along(axis.name)) == 1:
            raise InputError(
                f"{op} works only where {axis.place} is {axis.example}. Take that axis out of `dynamic` or, "
                "if it must match an axis of another input, give that one a range too."
            )
        return False


def misfit(cause: str) -> InputError:
    return InputError(
        f"The model cannot run at the example's sizes: {cause}. A model that halves an image and enlarges it again "
        "needs sizes that divide evenly, often multiples of 32."
    )


def _as_range(given: Any, example: int) -> Any:
    """What `torch.export` takes for an axis, as a range."""
    if given is torch.export.Dim.STATIC or isinstance(given, int):
        return example, example
    if not hasattr(given, "max"):
        return given
    is_bounded = isinstance(given.max, int) and given.max <= MAX_SIZE
    return max(given.min or 1, 1), given.max if is_bounded else max(example, 2) * ranges.OPEN_RANGE_GROWTH


def _points(among: list[Symbol], centre: int, step: int) -> set[int]:
    """Sizes in all their ranges, whole steps from `centre`: the nearest, and those at both ends."""
    low, high = max(each.low for each in among), min(each.high for each in among)
    below, above = range(centre, low - 1, -step), range(centre, high + 1, step)
    return {*below[:_POINTS], *below[-_POINTS:], *above[:_POINTS], *above[-_POINTS:]}
