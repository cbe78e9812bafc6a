"""Finds formulas for the sizes that Paddle saves as -1, by running an op's rule on fake tensors."""

from __future__ import annotations

import functools
import itertools
import logging
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils import _pytree as pytree

from workbench.graph.program import SourceOp, Spec
from workbench.graph.sizes import Size
from workbench.graph.symbolic import Fakes

_KEEP_SHAPE = (
    *("relu", "relu6", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "swish", "hardswish", "hardsigmoid", "softmax"),
    *("scale", "clip", "cast", "assign", "dropout", "batch_norm", "layer_norm", "group_norm", "instance_norm"),
)
_BROADCAST = ("add", "subtract", "multiply", "divide")


@dataclass(frozen=True)
class Need:
    """A condition that a rule puts on the dynamic sizes."""

    holds: Size  # 1 where it does
    is_equality: bool


@dataclass(frozen=True)
class Inferred:
    types: list[Spec]  # of the rule's results, flat; only their shapes count
    needs: list[Need]


def infer(op: SourceOp, args: list[Any], attributes: dict[str, Any]) -> Inferred | None:
    """`args` hold a `Spec` for each tensor. None where the rule fails, which its step will report."""
    if shape := _plain_shape(op.name.removeprefix("pd_op.").removesuffix("_"), args):
        return Inferred([shape], [])
    leaves, nesting = pytree.tree_flatten((args, attributes))
    return _infer(op, nesting, tuple((type(each), each) for each in leaves))


def _plain_shape(kind: str, args: list[Any]) -> Spec | None:
    """Fake tensors with symbolic sizes are slow, and most of a model's ops need none."""
    tensors = [each for each in args if isinstance(each, Spec)]
    if not tensors or kind not in (*_KEEP_SHAPE, *_BROADCAST):
        return None
    if kind in _KEEP_SHAPE:
        return tensors[0]
    axes = [set(sizes) - {1} for sizes in itertools.zip_longest(*(x.shape[::-1] for x in tensors), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        return None
    return Spec(tensors[0].dtype, tuple(next(iter(sizes), 1) for sizes in reversed(axes)))


@functools.lru_cache(2048)
def _infer(op: SourceOp, nesting: pytree.TreeSpec, typed: tuple[tuple[type, Any], ...]) -> Inferred | None:
    fakes = Fakes()
    fakes.mode.cache_enabled = False  # it would be filled and never read
    log = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, log.disabled = log.disabled, True
    try:
        args, attributes = nesting.unflatten(
            [fakes.tensor(x.dtype, x.shape) if kind is Spec else fakes.size(x) for kind, x in typed]
        )
        with fakes.mode, enable_python_dispatcher(), torch.no_grad():
            results = pytree.tree_leaves(op(*args, **attributes))
    except Exception:
        return None
    finally:
        log.disabled = was_disabled
    translate = fakes.sizes
    guards = [(translate.dim(guard.expr), isinstance(guard.expr, sympy.Eq)) for guard in fakes.env.guards]
    return Inferred(translate.spec(results), [Need(holds, kind) for holds, kind in guards if isinstance(holds, Size)])
