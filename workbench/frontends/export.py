"""A module or function, through `torch.export`."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.export import Dim
from torch.fx import traceback as fx_traceback
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import caches, gradients, ranges, source_lines, watch
from workbench.frontends.call import Call, refuse_opaque
from workbench.frontends.exported import Boundary, to_program
from workbench.graph.program import Program


class _Flat(nn.Module):
    """The model with a flat boundary, so that its own nesting and names need no support from export."""

    def __init__(self, call: Call, seen: watch.Watch, clamp_slices: bool) -> None:
        super().__init__()
        self.model, self.clamp_slices = call.function, clamp_slices
        leaves = list(call.leaves().values())
        results: list[pytree.TreeSpec] = []

        def run(tensors: Iterator[torch.Tensor]) -> list[Any]:
            before = watch.attributes(self.model)
            with seen.sizes(), seen.assignments(self.model):
                returned = call.with_leaves([next(tensors) if isinstance(x, torch.Tensor) else x for x in leaves])
            flat, nesting = pytree.tree_flatten(returned)
            refuse_opaque({f"The model's result {i}": x for i, x in enumerate(flat)})
            results.append(nesting)
            return seen.keep_state(before, flat)

        # Closures, since export puts a module's attributes back as they were.
        self.run = run
        self.result_nesting: Callable[[], pytree.TreeSpec] = lambda: results[-1]

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        with (
            fx_traceback.preserve_node_meta(),
            gradients.RecordGradients(),
            source_lines.RecordLines(self.clamp_slices),
        ):
            return self.run(iter(tensors))


def load(model: Callable[..., Any], inputs: Any, dynamic: Any) -> Program:
    """Two remedies make graphs less plain, so each is tried only after a failure that it may cure."""
    try:
        return _load(model, inputs, dynamic, follow=False, clamp_slices=False)
    except InputError as error:
        first = error
    is_small = isinstance(first, _SmallExample)
    is_narrow = "so narrow its range" in str(first)
    for follow, clamp_slices in [(True, False)] * is_small + [(False, True)] * is_narrow + [(True, True)] * is_small:
        with contextlib.suppress(InputError):
            return _load(model, inputs, dynamic, follow, clamp_slices)
    if is_small:
        raise InputError(f"{first}\nAn example whose dynamic sizes are all 2 or more may help.") from first.__cause__
    raise first


class _SmallExample(InputError):
    """Tracing failed, and it had to enlarge the example first."""


def _load(model: Callable[..., Any], inputs: Any, dynamic: Any, follow: bool, clamp_slices: bool) -> Program:
    owner = getattr(model, "__self__", model)
    if isinstance(owner, nn.Module):
        _refuse_training(owner)
    caches.register()
    call = Call.of(model, inputs)
    leaves = call.leaves()
    examples = {name: leaf.detach() for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    axes = call.dynamic_axes({} if dynamic is None else dynamic)
    asked = {
        (name, axis): ranges.parse_range(name, axis, given, examples[name].shape[axis])
        for name in examples
        for axis, given in axes[name].items()
        if isinstance(given, tuple | list)
    }
    shapes = [
        {axis: _export_dim(asked.get((name, axis)), given) for axis, given in axes[name].items()} for name in examples
    ]
    traced = _for_tracing(list(examples.values()), shapes, follow)
    flat = _Flat(call, seen := watch.Watch(), clamp_slices)
    if owner is not model and isinstance(owner, nn.Module):
        flat.model = owner
    names = {(name, axis): getattr(dim, "root", dim).__name__ for name, dims in zip(examples, shapes, strict=True)
             for axis, dim in dims.items() if isinstance(dim, Dim)}  # fmt: skip

    def eager(leaves: list[Any]) -> Any:
        with watch.unchanged(owner):
            return replace(call).with_leaves(leaves)

    try:
        exported = _export(flat, traced, shapes, list(examples), seen)
        boundary = Boundary(
            call.nestings, leaves, flat.result_nesting(), asked, names, call.updated, eager, seen.branches
        )
        program = to_program(exported, getattr(model, "__name__", type(model).__name__).strip("<>"), boundary, "model")
    except InputError as error:
        if any(x.shape != example.shape for x, example in zip(traced, examples.values(), strict=True)):
            raise _SmallExample(str(error)) from error.__cause__
        raise
    given = list(leaves.values())
    seen.refuse_lost_state(
        program, owner, lambda: call.with_leaves(pytree.tree_map_only(torch.Tensor, torch.clone, given))
    )
    return replace(program, eager=model)


def _export(
    flat: _Flat, traced: list[torch.Tensor], shapes: list[dict[int, Any]], names: list[str], seen: watch.Watch
) -> torch.export.ExportedProgram:
    # On a GPU, choosing an attention kernel would tie the graph to the example's sizes.
    attention = (
        sdpa_kernel(SDPBackend.MATH) if any(shapes) and any(x.is_cuda for x in traced) else contextlib.nullcontext()
    )
    try:
        with torch.no_grad(), attention, _quiet(), watch.unchanged(flat.model):
            return torch.export.export(flat, (traced,), dynamic_shapes=(shapes,) if any(shapes) else None, strict=False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(error, names, seen)) from error


def _export_dim(asked: ranges.Range | None, given: Any) -> Any:
    if asked is None:
        return given
    return Dim.STATIC if asked.low == asked.high else Dim.DYNAMIC(min=asked.low, max=max(asked.high, 3))


def _for_tracing(examples: list[torch.Tensor], shapes: list[dict[int, Any]], follow: bool) -> list[torch.Tensor]:
    """Tensors of their own, or export would merge two inputs. It would also take a size of 0 or 1 for a constant.

    With `follow`, a size that is one more than another grows too, as a mask's does with one new token after a cache.
    """
    varying = {
        (i, axis): examples[i].shape[axis]
        for i, dims in enumerate(shapes)
        for axis, dim in dims.items()
        if dim is not Dim.STATIC and not isinstance(dim, int)
    }
    grown = {at: max(size + (follow and size - 1 in varying.values()), 2) for at, size in varying.items()}
    return [
        x.new_empty([grown.get((i, axis), size) for axis, size in enumerate(x.shape)]) for i, x in enumerate(examples)
    ]


def _refuse_training(model: nn.Module) -> None:
    for name, module in model.named_modules():
        drops = isinstance(module, nn.modules.dropout._DropoutNd) and module.p > 0
        learns = isinstance(module, nn.modules.batchnorm._NormBase) and module.track_running_stats
        if module.training and (drops or learns):
            raise InputError(
                f"The model is in training mode, where {name or 'it'} ({type(module).__name__}) "
                f"{'is random' if drops else 'updates its statistics'}. Call model.eval() first."
            )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Export logs and prints pages about a failure that it also raises, and warns of what `watch` handles."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            yield
        sys.stderr.write(printed.getvalue())
    finally:
        logging.disable(before)


def _explain(error: Exception, names: list[str], seen: watch.Watch) -> str:
    reason, line = str(error).strip().split("\n\n")[0], source_lines.from_error(error)
    for position, name in enumerate(names):
        reason = reason.replace(f"L['tensors'][{position}]", name).replace(f"inputs['tensors'][{position}]", name)
    if fixed := re.search(r"marked (\S+) as dynamic but your code specialized it to be a constant \((\d+)", reason):
        line = seen.fixed_at
        reason = (
            f"It holds only where {fixed[1]} is {fixed[2]}, so that size cannot be dynamic. Look for len(x), "
            "int(size), a Python loop over the axis, or another input whose matching axis is not in `dynamic`."
        )
    elif "data-dependent" in reason.lower():
        reason = (
            "Python needs a tensor's value here, which is known only at run time. "
            "For a branch use torch.where or torch.cond, and for a number x.item() in place of int(x) or float(x)."
        )
    else:
        reason = f"{type(error).__name__}: {reason}"
    return f"torch.export could not trace the model{f' at {line}' if line else ''}\n{reason}"
