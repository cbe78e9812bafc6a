"""A module or function, through `torch.export`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import caches, draws, failures, fast_path, gradients, ranges, shortcuts, source_lines, state
from workbench.frontends.call import Call, refuse_opaque
from workbench.frontends.rewrites import Rewrites
from workbench.frontends.size_watch import SizeWatch
from workbench.frontends.snapshot import Change, Snapshot, modules_of
from workbench.frontends.to_program import Boundary, to_program
from workbench.graph.program import Program


def load(model: Callable[..., Any], inputs: Any, dynamic: Any) -> Program:
    """Two remedies make graphs less plain, so each is tried only after a failure that it may cure."""
    try:
        return _load(model, inputs, dynamic, grow_together=False, clamp_slices=False)
    except (_SmallExample, ranges.TooWide) as error:
        first = error
    is_small = isinstance(first, _SmallExample)
    is_wide = isinstance(first.__context__ if is_small else first, ranges.TooWide)
    for remedies in [(True, False)] * is_small + [(False, True)] * is_wide + [(True, True)] * is_small:
        with contextlib.suppress(InputError):
            return _load(model, inputs, dynamic, *remedies)
    raise first


class _SmallExample(InputError):
    """Tracing failed, and it had to enlarge the example first."""


def _load(model: Callable[..., Any], inputs: Any, dynamic: Any, grow_together: bool, clamp_slices: bool) -> Program:
    caches.register()
    call = Call.of(model, inputs)
    leaves = call.leaves()
    examples = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    axes = call.dynamic_axes({} if dynamic is None else dynamic)
    entries = {(name, axis): given for name in examples for axis, given in axes[name].items()}
    asked = {
        (name, axis): ranges.parse_range(name, axis, given, examples[name].shape[axis])
        for (name, axis), given in entries.items()
        if isinstance(given, tuple | list)
    }
    labels = {at: getattr(dim, "root", dim).__name__ for at, dim in entries.items() if isinstance(dim, Dim)}
    shapes = [
        {axis: _export_dim(asked.get((name, axis)), given) for axis, given in axes[name].items()} for name in examples
    ]
    traced = _for_tracing(list(examples.values()), shapes, grow_together)
    modules = modules_of(model)
    tracing, eager = _Tracing(modules, call, clamp_slices), state.Eager(modules, call)
    try:
        exported = tracing.export(traced, shapes, list(examples))
        boundary = Boundary(
            call.nestings, leaves, tracing.results, asked, labels, call.updated, eager, tracing.sizes.branches
        )
        program = to_program(exported, getattr(model, "__name__", type(model).__name__).strip("<>"), boundary, "model")
    except InputError as error:
        if any(x.shape != example.shape for x, example in zip(traced, examples.values(), strict=True)):
            hint = "An example whose dynamic sizes are all 2 or more may help."
            raise _SmallExample(f"{error}\n{hint}") from error.__cause__
        raise
    eager.refuse_lost_state(program, tracing.changes)
    if tracing.drew:
        draws.refuse_random(eager, program)
    return replace(program, eager=model)


@dataclass
class _Tracing:
    """One call of the model under export, and what was seen of it that the graph does not say."""

    model: nn.Module
    call: Call
    clamp_slices: bool
    sizes: SizeWatch = field(default_factory=SizeWatch)
    results: pytree.TreeSpec = field(init=False)
    changes: list[Change] = field(init=False)
    drew: bool = field(init=False)  # random numbers, of Python's or NumPy's

    def export(
        self, tensors: list[torch.Tensor], shapes: list[dict[int, Any]], names: list[str]
    ) -> torch.export.ExportedProgram:
        # On a GPU, choosing an attention kernel would tie the graph to the example's sizes.
        on_gpu = any(shapes) and any(x.is_cuda for x in tensors)
        attention = sdpa_kernel(SDPBackend.MATH) if on_gpu else contextlib.nullcontext()
        with (
            failures.explained(names, self.sizes),
            torch.no_grad(),
            attention,
            Snapshot(self.model, depth=0),  # export leaves copies in place of the model's lists and dicts
            shortcuts.taken() as after_the_model,
        ):
            flat = _Flat(self.model, lambda fakes: self._run(fakes, after_the_model))
            return torch.export.export(
                flat, (tensors,), dynamic_shapes=(shapes,) if any(shapes) else None, strict=False
            )

    def _run(self, fakes: list[torch.Tensor], then: Callable[[], None]) -> list[Any]:
        leaves = self.call.leaves_with(fakes)
        start = draws.position()
        with (
            Rewrites(self.clamp_slices),
            gradients.forward_mode(),
            gradients.RecordGradients(),
            source_lines.RecordLines(),
            fast_path.followed(),
        ):
            with Snapshot(self.model) as snapshot, snapshot.following(state.refuse_training), self.sizes.active():
                results, self.results = pytree.tree_flatten(self.call.with_leaves(leaves))
                changes = list(snapshot.changes())
            refuse_opaque({f"The model's result {i}": x for i, x in enumerate(results)})
            results, self.changes = state.write_buffers(self.model, changes, results)
        self.drew = draws.position() != start
        then()
        return results


class _Flat(nn.Module):
    """The model with a flat boundary, so that its own nesting and names need no support from export."""

    def __init__(self, model: nn.Module, run: Callable[[list[torch.Tensor]], list[Any]]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        return self.run(tensors)


def _export_dim(asked: ranges.Range | None, given: Any) -> Any:
    if asked is None:
        return given
    return Dim.STATIC if asked.low == asked.high else Dim.DYNAMIC(min=asked.low, max=max(asked.high, 3))


def _for_tracing(examples: list[torch.Tensor], shapes: list[dict[int, Any]], together: bool) -> list[torch.Tensor]:
    """Tensors of their own, or export would merge two inputs. It would also take a size of 0 or 1 for a constant.

    With `together`, a size that is one more than another grows too, as a mask's does with one new token after a cache.
    """
    varying = {
        (i, axis): examples[i].shape[axis]
        for i, dims in enumerate(shapes)
        for axis, dim in dims.items()
        if dim is not Dim.STATIC and not isinstance(dim, int)
    }
    grown = {at: max(size + (together and size - 1 in varying.values()), 2) for at, size in varying.items()}
    return [
        x.new_empty([grown.get((i, axis), size) for axis, size in enumerate(x.shape)]) for i, x in enumerate(examples)
    ]
