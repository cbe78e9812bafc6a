"""Finds formulas for the sizes that Paddle saves as -1, by running an op's rule on fake tensors."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from workbench.frontends.paddle.target import kind_of
from workbench.graph.program import SourceOp, Spec
from workbench.graph.sizes import Size, evaluate, symbols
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
    if shape := _plain_shape(kind_of(op), args):
        return Inferred([shape], [])
    leaves, nesting = pytree.tree_flatten((args, attributes))
    typed: tuple[Any, ...] = tuple((type(each), each) for each in leaves)  # since 1, 1.0 and True are equal
    return _infer(op, nesting, typed)


def do_not_broadcast(op: SourceOp, args: list[Any]) -> bool:
    """Whether the op must broadcast its operands, and cannot at the sizes that are tuned for."""
    tensors = [each for each in args if isinstance(each, Spec)]
    if kind_of(op) not in _BROADCAST or any(s.from_data for each in tensors for s in symbols(*each.shape)):  # type: ignore[arg-type]
        return False
    return _plain_shape(kind_of(op), [Spec(x.dtype, tuple(map(evaluate, x.shape))) for x in tensors]) is None  # type: ignore[arg-type]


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
def _infer(op: SourceOp, nesting: pytree.TreeSpec, typed: tuple[Any, ...]) -> Inferred | None:
    fakes = Fakes()
    try:
        args, attributes = nesting.unflatten(
            [fakes.tensor(x.dtype, x.shape) if kind is Spec else fakes.size(x) for kind, x in typed]
        )
        with fakes.active():
            results = pytree.tree_leaves(op(*args, **attributes))
    except Exception:
        return None
    if not all(isinstance(each, torch.Tensor) for each in results):
        return None
    translate = fakes.sizes
    guards = [(translate.dim(guard.expr), isinstance(guard.expr, sympy.Eq)) for guard in fakes.env.guards]
    return Inferred(translate.spec(results), [Need(holds, kind) for holds, kind in guards if isinstance(holds, Size)])
