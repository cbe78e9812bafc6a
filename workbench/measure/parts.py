"""Networks for some of a conversion's steps, which take earlier results by name and give their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from workbench.measure.distance import leaves
from workbench.network.layers import Network, Value
from workbench.steps.step import Step


def taps(step: Step) -> dict[str, Value]:
    """The tensors that the step computes at run time, with those from which later steps read sizes."""
    carriers = {source.value.name: source.value for source in step.size_sources.values()}
    return carriers | step.aliases


def chained(steps: Sequence[Step], wanted: Iterable[str] | None = None) -> Network:
    """Each step feeds the next, as in the model. It gives the `wanted` results, or all."""
    outputs = {name: value for step in steps for name, value in taps(step).items()}
    aliases = {name: value for step in steps for name, value in step.aliases.items()}
    chosen = outputs if wanted is None else {name: outputs[name] for name in wanted}
    return Network.link([layer for step in steps for layer in step.layers], aliases, chosen)


def fused(steps: Sequence[Step]) -> Network:
    """Chained, and giving only what the rest of the model reads, so that TensorRT fuses it as it does there."""
    inside = {step.node for step in steps}
    return chained(steps, [name for step in steps if not inside.issuperset(step.node.users) for name in step.aliases])


def apart(steps: Sequence[Step]) -> Network:
    """The steps side by side: every result that a step reads is an input, also one that another of them gives."""
    outputs = {name: value for step in steps for name, value in taps(step).items()}
    return Network.link([layer for step in steps for layer in step.layers], {}, outputs)


def result(step: Step, tensors: Mapping[str, torch.Tensor]) -> Any:
    """The step's result with real tensors in it, from a network's outputs."""

    def fill(each: Any) -> Any:
        if isinstance(each, list):
            return [fill(part) for part in each]
        if isinstance(each, Value):
            return tensors[each.name] if each.constant is None else each.constant.tensor
        return each

    return fill(step.result)


def as_inputs(step: Step, value: Any) -> dict[str, torch.Tensor]:
    """The other way: `value` in place of the step's result, as later steps read it."""
    if not any(isinstance(each, Value) for each in leaves(step.result)):
        return {}
    return {
        ours.name: torch.as_tensor(theirs).to(ours.dtype)
        for ours, theirs in zip(leaves(step.result), leaves(value), strict=True)
        if isinstance(ours, Value) and ours.constant is None
    }
