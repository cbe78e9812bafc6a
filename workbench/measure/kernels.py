"""Which ops each kernel computes. CUPTI times kernels, and TensorRT's inspector knows the ops of its own layers."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.trace.schema import Group, Kernel

_LAUNCHING_NOTHING = ("signal", "wait", "shape_call", "noop", "constant")


def attribute(launches: Sequence[tuple[str, float]], layers: Sequence[Mapping[str, Any]]) -> list[Kernel]:
    """`launches` are kernels' names and times in launch order, which is the order of the inspector's `layers`.

    A generated kernel has its layer's tactic for a name. A library's kernel has a name of its own, so it is placed by
    its position between those. Where the counts there differ, the kernels share all those layers' ops.
    """
    layers = [layer for layer in layers if layer.get("LayerType", "").lower() not in _LAUNCHING_NOTHING]
    tactics = [_stem(layer.get("TacticName", "")) for layer in layers]
    known = set(tactics)
    kernels: list[Kernel] = [{"name": name, "ms": ms, "ops": [], "group": None} for name, ms in launches]
    waiting: list[Kernel] = []
    position = 0
    for kernel in kernels:
        stem = _stem(kernel["name"])
        if stem in known and (found := _find(tactics, stem, position)) is not None:
            _place(waiting, layers[position:found])
            _place([kernel], [layers[found]])
            waiting, position = [], found + 1
        else:
            waiting.append(kernel)
    _place(waiting, layers[position:])
    return kernels


def group(kernels: Sequence[Kernel], order: Mapping[str, int]) -> list[Group]:
    """Joins the kernels that have the same ops, and numbers them. `order` gives each op's place in the graph."""
    groups: list[Group] = []
    numbers: dict[tuple[str, ...], int] = {}
    for kernel in kernels:
        kernel["ops"] = sorted(order.keys() & kernel["ops"], key=order.__getitem__)
        if kernel["ops"]:
            number = kernel["group"] = numbers.setdefault(tuple(kernel["ops"]), len(groups))
            if number == len(groups):
                groups.append({"ops": list(kernel["ops"]), "ms": 0.0})
            groups[number]["ms"] += kernel["ms"]
    return groups


def _find(tactics: list[str], stem: str, start: int) -> int | None:
    try:
        return tactics.index(stem, start)
    except ValueError:
        return None


def _place(kernels: list[Kernel], layers: Sequence[Mapping[str, Any]]) -> None:
    ops = [[name for name in layer.get("Metadata", "").split("\x1f") if name] for layer in layers]
    computing = [kernel for kernel in kernels if not kernel["name"].startswith(("Memset", "Memcpy"))]
    for candidates in (kernels, computing):
        if len(candidates) == len(layers):
            for kernel, names in zip(candidates, ops, strict=True):
                kernel["ops"] = names
            return
    for kernel in kernels:
        kernel["ops"] = list(itertools.chain(*ops))


def _stem(name: str) -> str:
    """A kernel that is compiled again for the sizes at hand gets another hash."""
    return name.partition("_0x")[0]
