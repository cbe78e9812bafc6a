"""What a model carries from one call to the next. An engine keeps its buffers, and anything else is refused."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import comparison
from workbench.frontends.call import Call
from workbench.frontends.snapshot import Change, Snapshot
from workbench.graph.program import Program, origin

ADVICE = "An engine keeps such state only in a buffer of fixed shape: use register_buffer, or pass it in and return it."


def refuse_training(path: str, module: nn.Module) -> None:
    drops = isinstance(module, nn.modules.dropout._DropoutNd) and module.p > 0
    learns = isinstance(module, nn.modules.batchnorm._NormBase) and module.track_running_stats
    if module.training and (drops or learns):
        raise InputError(
            f"The model is in training mode, where {path or 'it'} ({type(module).__name__}) "
            f"{'is random' if drops else 'updates its statistics'}. Call model.eval() first."
        )


def write_buffers(model: nn.Module, changes: Iterable[Change], results: list[Any]) -> tuple[list[Any], list[Change]]:
    """Turns `self.buffer = new` into a write in place, which export records. Gives the results and the other changes.

    Call it while tracing, with the changes undone.
    """
    writes, others = [], []
    for change in changes:
        if "_flat_weight" in change.path:  # a recurrent layer's list of its own parameters
            continue
        if _fits(change.old, change.new) and any(change.old is each for each in model.buffers()):
            writes += [] if _is_cast(change.old, change.new) else [(change.old, change.new.clone())]
        else:
            others.append(change)
    if writes:
        results = _copied(results)
    for old, new in writes:
        old.copy_(new)
    return results, others


@dataclass
class Eager:
    """Calls the user's model itself, and leaves it as it was."""

    model: nn.Module
    call: Call

    def outputs(self, program: Program, leaves: Sequence[Any], calls: int = 1) -> list[list[Any]]:
        """For each call, what `program.run` should give. Each starts from the buffers as they were traced."""
        start = program.signature.state
        places = {name: self._places(origin(program.nodes[name]).op) for name in start}
        outputs = []
        with Snapshot(self.model) as snapshot, snapshot.following(), torch.no_grad():
            for _ in range(calls):
                for name, value in _copied(start).items():
                    for holder, key in places[name]:
                        holder[key] = value
                given = dict(zip(self.call.leaves(), _copied(list(leaves)), strict=True))
                with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
                    results = pytree.tree_leaves(replace(self.call).with_leaves(list(given.values())))
                after = given | {name: holder[key] for name, [(holder, key), *_] in places.items()}
                outputs.append(_copied([*results, *(after[name] for name in program.signature.mutated)]))
        return outputs

    def refuse_lost_state(self, program: Program, changes: Sequence[Change]) -> None:
        """A counter, or a tensor that starts as None, leaves no mark in the graph. Two calls of the model show it."""
        read = {origin(program.nodes[name]).op for name in program.weights}
        lost = [each for each in changes if each.path in read and not _is_cast(each.old, each.new)]
        if changes and not lost:
            first, second = self.outputs(program, list(self.call.leaves().values()), calls=2)
            lost = [] if comparison.same(first, second) else list(changes)
        if lost:
            raise InputError(f"The model reads {lost[0].path!r} and replaces it for its next call. {ADVICE}")

    def _places(self, path: str) -> list[tuple[dict[str, Any], str]]:
        """Several modules may share a buffer."""
        tensor = operator.attrgetter(path)(self.model)
        holders: list[Any] = [each for module in self.model.modules() for each in (module._buffers, module._parameters)]
        return [(holder, key) for holder in holders for key, value in holder.items() if value is tensor]


def _copied(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, tree)


def _fits(old: Any, new: Any) -> bool:
    are_tensors = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
    return are_tensors and (new.dtype, new.shape) == (old.dtype, old.shape)


def _is_cast(old: Any, new: Any) -> bool:
    """As in `self.table = self.table.to(x)`, which changes nothing from the second call on."""
    if not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor) or old.shape != new.shape:
        return False
    is_other_float = old.dtype != new.dtype and old.is_floating_point() and new.is_floating_point()
    return is_other_float or old.device != new.device or comparison.is_same_view(old, new)
