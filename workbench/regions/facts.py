"""What is known of a tensor's elements whatever the data: where it is surely zero, and where a mask has hidden it.

This is how a causal mask reaches the product with the values: hidden scores are LOW, their exponentials ZERO.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx.node import map_aggregate

from workbench.graph.sizes import Size
from workbench.primitives.compound import filling
from workbench.primitives.evaluator import Evaluator, size_sources
from workbench.primitives.graph import Graph
from workbench.primitives.meanings import ELEMENTWISE, unexpanded
from workbench.primitives.value import Op, Value
from workbench.regions import masks
from workbench.regions.masks import Shape

Codes = NDArray[np.int8]
# ANY is a number of ordinary size. WILD may also be as large as a mask's. From LOW on, `exp` gives exactly zero.
ANY, ZERO, ONE, WILD, LOW, MINUS_INFINITY = map(np.int8, range(6))
HIDING = -1e9  # and below, or a dtype's lowest number
LAYOUT = frozenset({"reshape", "broadcast", "transpose", "flip", "roll", "split", "concat", "gather"})
LAYOUT |= {"slice_select", "slice_assign"}


class Trust(enum.IntEnum):
    """Whose values may steer a region."""

    CODE = 0  # only numbers in the model's code, so that the result gives no weight away
    WEIGHTS = 1
    EXAMPLES = 2


class Facts:
    def __init__(self, graph: Graph, trust: Trust) -> None:
        self.trust, self._evaluator = trust, Evaluator(graph, graph.examples)
        self.size_sources = size_sources(graph.ops)
        self._codes: dict[Value, Codes] = {}
        # Values made of masks and indices alone. A learned weight that happens to be zero hides nothing.
        self._structural: set[Value] = set()
        self._fixed: set[Value] = set(graph.weights) if trust >= Trust.WEIGHTS else set()
        for value in (*graph.inputs, *graph.weights):
            tensor = self._evaluator[value]
            if self.is_known(value) and is_mask(tensor):
                self._structural.add(value)
            elif tensor.is_floating_point() and tensor.numel() and not tensor.amin() > _hiding(tensor.dtype):
                self._codes[value] = np.full((1,) * value.ndim, WILD)
        for op in graph.ops:
            is_random = all(each.is_constant for each in op.inputs) and not op.output.is_constant
            if not is_random and not (trust < Trust.EXAMPLES and sizes_from_data(op.params)):
                for known in (self._structural, self._fixed):
                    if known.issuperset(op.inputs):
                        known.update(op.outputs)

    def number(self, anything: Any) -> Any:
        """With the sizes in it that depend on the data as they are for the examples."""
        return map_aggregate(anything, self._evaluator.result)

    def shape(self, value: Value) -> Shape:
        return tuple(size if isinstance(size, int) else self._evaluator.result(size) for size in value.shape)

    def is_known(self, value: Value) -> bool:
        return self.trust is Trust.EXAMPLES or value in self._fixed

    def is_structural(self, value: Value) -> bool:
        return value in self._structural

    def table(self, index: Value) -> NDArray[Any] | None:
        return masks.compact(self._evaluator[index].cpu().numpy()) if self.is_known(index) else None

    def __getitem__(self, value: Value) -> Codes:
        if value not in self._codes:
            is_read = value in self._structural or (value.dtype is torch.bool and self.is_known(value))
            self._codes[value] = _classified(self._evaluator[value]) if is_read else np.full((1,) * value.ndim, ANY)
        return self._codes[value]

    def learn(self, op: Op, moved: Callable[[Value, Callable[[Value], masks.Mask]], masks.Mask]) -> None:
        """Works out the codes of an op's results. `moved` takes a mask of each input to the places in a result."""
        result = op.output
        if result in self._structural or (result.dtype is torch.bool and self.is_known(result)):
            return
        inputs = [self[each] for each in (op.inputs[:1] if op.primitive == "gather" else op.inputs)]
        if not any(each.any() for each in inputs):
            return
        if op.primitive == "gather" and not self.is_known(op.inputs[1]):
            found = np.full((1,) * result.ndim, WILD if (inputs[0] >= WILD).any() else ANY)
        elif op.primitive in LAYOUT:
            present = {code for each in inputs for code in np.unique(each) if code}
            for result in op.outputs:
                found = np.full((1,) * result.ndim, ANY)
                for code in present:
                    found = np.where(moved(result, lambda each, code=code: self[each] == code), code, found)  # type: ignore[misc]
                self._codes[result] = masks.compact(found)
            return
        elif op.primitive == "reduce" and op.params["op"] == "max":
            found = np.where((inputs[0] < WILD).any(op.params["axes"], keepdims=op.params["keepdim"]), ANY, WILD)
        elif op.primitive in ELEMENTWISE:
            found = _elementwise(op, *inputs)
        else:
            return
        self._codes[result] = masks.compact(np.asarray(found, np.int8))


def sizes_from_data(anything: Any) -> list[Size]:
    found: list[Size] = []
    map_aggregate(anything, lambda each: found.append(each) if isinstance(each, Size) else None)
    return found


def _hiding(dtype: torch.dtype) -> float:
    return max(HIDING, torch.finfo(dtype).min)


def is_mask(tensor: torch.Tensor) -> bool:
    """Booleans, indices, both zeros and ones and nothing else, or numbers that hide."""
    if tensor.dtype in (torch.bool, torch.int32, torch.int64) or not tensor.numel():
        return True
    if tensor.is_complex():
        return False
    low, high = tensor.aminmax()
    hides = tensor.is_floating_point() and low <= _hiding(tensor.dtype)
    return bool(hides or (low == 0 and high == 1 and tensor.eq(tensor.round()).all()))


def _classified(tensor: torch.Tensor) -> Codes:
    tensor = unexpanded(tensor).cpu()
    if not tensor.numel():
        return np.full((1,) * tensor.ndim, ANY)
    cases = {ZERO: tensor == 0, ONE: tensor == 1}
    if tensor.is_floating_point():
        limit = _hiding(tensor.dtype)
        cases |= {MINUS_INFINITY: tensor.isneginf(), LOW: tensor <= limit, WILD: ~(tensor.abs() < -limit / 2)}
    return masks.compact(np.select([each.numpy() for each in cases.values()], list(cases), ANY))


def _elementwise(op: Op, a: Codes, *others: Codes) -> Any:
    b = others[0] if others else a
    vague = np.where(functools.reduce(np.maximum, others, a) >= WILD, WILD, ANY)
    match op.primitive:
        case "stop_gradient":
            return a
        case "cast":
            return a if op.output.dtype.is_floating_point else np.where(a < WILD, a, ANY)
        case "select":
            c = others[1]
            return np.select([a == ONE, a == ZERO, b == c], [b, c, b], vague)
        case "compare" if op.params["op"] in ("eq", "ne"):
            exact = np.isin(a, (ZERO, ONE, MINUS_INFINITY)) & np.isin(b, (ZERO, ONE, MINUS_INFINITY))
            return np.where(exact, np.where((a == b) == (op.params["op"] == "eq"), ONE, ZERO), ANY)
        case "add":
            hidden = (np.maximum(a, b) >= LOW) & (a != WILD) & (b != WILD)
            infinite = np.maximum(a, b) == MINUS_INFINITY
            return np.select([a == ZERO, b == ZERO, hidden | infinite], [b, a, np.maximum(a, b)], vague)
        case "sub":
            kept = (b == ZERO) | (a == MINUS_INFINITY) | ((a == LOW) & (b < WILD))
            return np.select([kept, (a == ONE) & (b == ONE)], [a, ZERO], vague)
        case "mul" | "div":
            scale = filling(op.inputs[1])
            kept = (a == ZERO) | (b == ONE) | ((a == MINUS_INFINITY) & (isinstance(scale, float) and scale > 0))
            return np.select([kept, ((b == ZERO) | (a == ONE)) & (op.primitive == "mul")], [a, b], vague)
        case "maximum":
            return np.select([(a >= LOW) & (b >= LOW), (a != WILD) & (b != WILD)], [np.minimum(a, b), ANY], WILD)
        case "exp":
            return np.where(a >= LOW, ZERO, ANY)
        case "compare" | "tanh" | "sigmoid" | "erf" | "sin" | "cos":
            return np.zeros_like(a)
    return vague
