"""A module or function, through `torch.export`."""

from __future__ import annotations

import contextlib
import logging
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
from workbench.frontends import caches, ranges, source_lines
from workbench.frontends.call import Call
from workbench.frontends.exported import Boundary, to_program
from workbench.graph.program import Program


class _Flat(nn.Module):
    """The model with a flat boundary, so that its own nesting and names need no support from export."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        self.model = call.function
        leaves = list(call.leaves().values())
        results: list[pytree.TreeSpec] = []

        def run(tensors: Iterator[torch.Tensor]) -> list[Any]:
            returned = call.with_leaves([next(tensors) if isinstance(x, torch.Tensor) else x for x in leaves])
            flat, nesting = pytree.tree_flatten(returned)
            results.append(nesting)
            return flat

        # Closures, since export puts a module's attributes back as they were.
        self.run, self.result_nesting = run, lambda: results[-1]

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        with fx_traceback.preserve_node_meta(), source_lines.RecordLines():
            return self.run(iter(tensors))


def load(model: Callable[..., Any], inputs: Any, dynamic: Any) -> Program:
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
    traced = [_for_tracing(example, varying) for example, varying in zip(examples.values(), shapes, strict=True)]
    flat = _Flat(call)
    if owner is not model and isinstance(owner, nn.Module):
        flat.model = owner
    # On a GPU, choosing an attention kernel would tie the graph to the example's sizes.
    attention = (
        sdpa_kernel(SDPBackend.MATH) if any(shapes) and any(x.is_cuda for x in traced) else contextlib.nullcontext()
    )
    try:
        with torch.no_grad(), attention, _quiet():
            exported = torch.export.export(
                flat, (traced,), dynamic_shapes=(shapes,) if any(shapes) else None, strict=False
            )
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(error, list(examples))) from error
    names = {(name, axis): getattr(dim, "root", dim).__name__ for name, dims in zip(examples, shapes, strict=True)
             for axis, dim in dims.items() if isinstance(dim, Dim)}  # fmt: skip
    boundary = Boundary(call.nestings, leaves, flat.result_nesting(), asked, names, call.updated)
    program = to_program(exported, getattr(model, "__name__", type(model).__name__).strip("<>"), boundary, "model")
    return replace(program, eager=model)


def _export_dim(asked: ranges.Range | None, given: Any) -> Any:
    if asked is None:
        return given
    return Dim.STATIC if asked.low == asked.high else Dim.DYNAMIC(min=asked.low, max=max(asked.high, 3))


def _for_tracing(example: torch.Tensor, varying: dict[int, Any]) -> torch.Tensor:
    """A tensor of its own, or export would merge two inputs. It would also take a size of 0 or 1 for a constant."""
    fixed = [
        axis not in varying or varying[axis] is Dim.STATIC or isinstance(varying[axis], int)
        for axis in range(example.ndim)
    ]
    return example.new_empty([size if same else max(size, 2) for size, same in zip(example.shape, fixed, strict=True)])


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
    """Export logs pages about a failure that it also raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


def _explain(error: Exception, names: list[str]) -> str:
    reason = str(error).strip().split("\n\n")[0]
    for position, name in enumerate(names):
        reason = reason.replace(f"L['tensors'][{position}]", name).replace(f"inputs['tensors'][{position}]", name)
    if "data-dependent" in reason.lower():
        reason = "The model branches on a tensor's values, which a graph cannot do. Use torch.where or torch.cond."
    line = source_lines.from_error(error)
    return f"torch.export could not trace the model{f' at {line}' if line else ''}\n{type(error).__name__}: {reason}"
