"""A live `paddle.nn.Layer`, which Paddle saves for us to read."""

from __future__ import annotations

import functools
import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import comparison
from workbench.frontends.call import Call
from workbench.frontends.paddle import isolation, native, tracing
from workbench.frontends.paddle.axes import Axes
from workbench.graph.program import Program
from workbench.graph.signature import Fixed, Signature

_TOLERANCE = 1e-3  # of the largest output


def load(layer: Any, inputs: Any, dynamic: Any) -> Program:
    with native.imported() as paddle:
        if not isinstance(layer, paddle.nn.Layer):
            raise InputError(
                f"A Paddle source must be a paddle.nn.Layer or a saved model, and is {type(layer).__name__}."
            )
        if isinstance(layer, paddle.jit.TranslatedLayer):
            raise InputError("This layer came from paddle.jit.load. Pass the path of its .json instead.")
        _refuse_training(layer)
        call = Call.of(getattr(layer.forward, "dygraph_function", layer.forward), inputs)
        leaves = call.leaves()
        examples = {name: each.detach().clone() for name, each in leaves.items() if isinstance(each, torch.Tensor)}
        axes = Axes(examples, call.dynamic_axes({} if dynamic is None else dynamic))
        expected = _own_results(paddle, layer, call)
        folder = tempfile.TemporaryDirectory(prefix="workbench-")
        saved, results = tracing.save(paddle, layer, call, axes, Path(folder.name, "model.json"))
    names = {name: name for name in examples}
    built = saved.build(axes, names)
    typed = {each.name: each for each in axes.inputs()}
    signature = Signature(
        call.nestings, tuple(typed.get(name) or Fixed(name, each) for name, each in leaves.items()), results
    )
    eager = native.Saved(saved.path, saved.ops, signature, names, built.result_numbers)
    weakref.finalize(eager, folder.cleanup)
    program = Program(type(layer).__name__, built.graph, built.weights, signature, examples, eager)
    if expected is not None:
        _refuse_unfaithful(program, eager, expected)
    return program


def _refuse_training(layer: Any) -> None:
    for name, each in layer.named_sublayers(include_self=True):
        kind = type(each).__name__
        rate = getattr(each, "p" if "Dropout" in kind else "dropout", 0)
        drops = isinstance(rate, float) and rate > 0
        if each.training and (drops or "BatchNorm" in kind):
            raise InputError(
                f"The layer is in training mode, where {name or 'it'} ({kind}) "
                f"{'is random' if drops else 'updates its statistics'}. Call layer.eval() first."
            )


def _own_results(paddle: Any, layer: Any, call: Call) -> list[torch.Tensor] | None:
    """The layer's own results on the CPU. None where Paddle has no kernel there, as for float16."""
    examples = [each.detach().cpu() for each in call.leaves().values() if isinstance(each, torch.Tensor)]

    def run(twin: Any) -> list[Any]:
        args, kwargs = tracing.arguments(call, [paddle.to_tensor(each.numpy()) for each in examples])
        return [each.astype("float64").numpy() for each in pytree.tree_leaves(twin(*args, **kwargs))]

    try:
        with paddle.base.dygraph.guard(paddle.CPUPlace()), paddle.no_grad():
            twin = tracing.plain_copy(layer).to("cpu")
            return [torch.tensor(each) for each in isolation.run(paddle, lambda: run(twin))]
    except isolation.Crashed:
        raise
    except Exception:
        return None


def _refuse_unfaithful(program: Program, traced: native.Saved, expected: list[torch.Tensor]) -> None:
    """paddle.jit drops some of what a layer does, with no warning. A faulty rule is left for the diagnosis to find."""
    agree = functools.partial(comparison.within, share=_TOLERANCE)
    for run in (program.run, traced.outputs):
        try:
            with torch.no_grad():
                results = run(program.examples)
        except Exception:  # an op with no rule, or with no kernel for the CPU
            results = None
        if results is not None and all(map(agree, results, expected)):
            return
    if results is not None:
        raise InputError(
            "What paddle.jit traced differs from the layer itself at the example inputs. A trace loses a write through "
            "a view (write `x[0, 1] = v`, not `x[0][1] = v`), an in-place `add_`, a change to a buffer, and dropout "
            "that stays on in eval mode. Nor can it repeat random numbers."
        )
