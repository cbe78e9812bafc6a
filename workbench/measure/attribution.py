"""Each op's share of the output error.

With `e` the output error, `d` an op's local error and `J` the Jacobian from its result to the output, its share is
`<d, Jᵀe> / |e|²`. One backward pass gives `Jᵀe` for every op. It runs each op again, so it stores no graph.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from workbench.measure.distance import difference, distance, error, leaves, pairs
from workbench.measure.reference import Reference, Values, is_stair

Cotangents = dict[tuple[str, int], torch.Tensor]  # by node and result; the first axis runs over the directions
_PROBES = 8


def is_choice(node: fx.Node, result: Any) -> bool:
    """Whether this result of the node is discrete, so that no gradient passes it."""
    return isinstance(result, torch.Tensor) and (not result.is_floating_point() or is_stair(node))


class Attribution:
    """`values` holds the conversion's result for every op, and `choices` the reference's discrete ones."""

    def __init__(self, reference: Reference, values: Values, choices: Mapping[str, Any]) -> None:
        self.reference, self.values, self.choices = reference, values, choices
        self.flipped_by: dict[fx.Node, str] = {}  # a choice that differs, and the op where that began
        for node in reference.program.ops:
            if node.name in choices and node.name in values and error(values[node.name], choices[node.name]):
                earlier = (self.flipped_by[each] for each in node.all_input_nodes if each in self.flipped_by)
                self.flipped_by[node] = next(earlier, node.name)

    def shares(self, expected: Sequence[Any]) -> dict[str, float]:
        """Outputs count by their relative errors. Empty where one is not finite."""
        seeds: Cotangents = {}
        parts: dict[str, float] = defaultdict(float)
        total = 0.0
        for node, ours, theirs in self._outputs(expected):
            found = distance(ours, theirs)
            if not math.isfinite(found.gap):
                return {}
            total += found.relative**2
            if node in self.flipped_by:
                parts[self.flipped_by[node]] += found.relative**2
            elif ours.is_floating_point():
                _add(seeds, (node.name, 0), difference(ours, theirs)[0][None] / (found.scale or 1.0) ** 2)
        if not total:
            return {}
        for name, effect in self._effects(seeds):
            parts[name] += float(effect)
        return {name: part / total for name, part in parts.items() if part and math.isfinite(part)}

    def influences(self, expected: Sequence[Any]) -> dict[str, float]:
        """The squared output error that each op's own error would cause alone, estimated from random directions."""
        seeds: Cotangents = {}
        generator = torch.Generator(self.reference.device).manual_seed(0)
        for node, ours, theirs in self._outputs(expected):
            if ours.is_floating_point():
                noise = torch.randn(_PROBES, *ours.shape, generator=generator, device=ours.device, dtype=torch.float64)
                _add(seeds, (node.name, 0), noise / (distance(theirs, theirs).scale or 1.0))
        found: dict[str, float] = defaultdict(float)
        for name, effect in self._effects(seeds):
            found[name] += float(effect.square().mean())
        return found

    def _outputs(self, expected: Sequence[Any]) -> Iterator[tuple[fx.Node, torch.Tensor, torch.Tensor]]:
        actual = self.reference.outputs(self.values)
        for node, ours, theirs in zip(self.reference.program.outputs, actual, expected, strict=True):
            if isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor):
                yield node, ours, theirs

    def _effects(self, cotangents: Cotangents) -> Iterator[tuple[str, torch.Tensor]]:
        """Ops, each with `<d, Jᵀv>` for every direction `v`."""
        for node in reversed(self.reference.program.ops):
            results = leaves(self.values[node.name])
            mine = {i: cotangents.pop((node.name, i)) for i in range(len(results)) if (node.name, i) in cotangents}
            if mine and not is_stair(node):
                # An op with no derivative, or with sizes that differ from the reference's, leaves a remainder.
                try:
                    with torch.autograd.set_multithreading_enabled(False):
                        effects = list(self._through(node, mine, cotangents))
                except (RuntimeError, IndexError, ValueError) as failure:
                    if isinstance(failure, torch.OutOfMemoryError):
                        raise
                    continue
                yield from effects

    def _through(
        self, node: fx.Node, mine: dict[int, torch.Tensor], cotangents: Cotangents
    ) -> Iterator[tuple[str, torch.Tensor]]:
        given = self.reference.arguments(node, self.values, lambda x: x.detach().double())
        flipped = [each for each in node.all_input_nodes if each in self.flipped_by]
        exact = leaves(self.reference.call(node, given)) if flipped else None
        for each in flipped:
            given[each.name] = _with_choices(given[each.name], self.choices[each.name])
        sources = {
            (each.name, position): x.requires_grad_()
            for each in node.all_input_nodes
            for position, x in enumerate(leaves(given[each.name]))
            if each.op == "call_function" and isinstance(x, torch.Tensor) and not is_choice(each, x)
        }
        with torch.enable_grad():
            smooth = leaves(self.reference.call(node, given))
        own = leaves(self.reference.value(node, self.values))
        for position, cotangent in mine.items():
            yield node.name, _dot(cotangent, own[position], (exact or smooth)[position])
            if exact:
                yield self.flipped_by[flipped[0]], _dot(cotangent, exact[position], smooth[position])
        if sources and (live := [position for position in mine if smooth[position].requires_grad]):
            gradients = [
                torch.autograd.grad(
                    [smooth[position] for position in live],
                    list(sources.values()),
                    [each.to(smooth[position].dtype) for position, each in zip(live, direction, strict=True)],
                    retain_graph=True,
                    materialize_grads=True,
                )
                for direction in zip(*(mine[position] for position in live), strict=True)
            ]
            for key, per_direction in zip(sources, zip(*gradients, strict=True), strict=True):
                _add(cotangents, key, torch.stack(per_direction).nan_to_num_(0, 0, 0))


def _with_choices(value: Any, choices: Any) -> Any:
    if isinstance(value, list):
        return [_with_choices(*pair) for pair in zip(value, choices, strict=True)]
    return value if choices is None else choices


def _dot(cotangent: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    gap = difference(*pairs(actual, expected)[0])[0].nan_to_num(0, 0, 0)
    return cotangent.reshape(len(cotangent), gap.numel()) @ gap.flatten()


def _add(cotangents: Cotangents, key: tuple[str, int], more: torch.Tensor) -> None:
    cotangents[key] = cotangents[key] + more if key in cotangents else more
