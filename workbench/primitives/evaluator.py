"""Running a graph of primitives in PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx.node import map_aggregate

from workbench.errors import InputError
from workbench.graph import sizes
from workbench.graph.sizes import Size
from workbench.network.shapes import symbol_values
from workbench.primitives.meanings import MEANINGS
from workbench.primitives.value import Op, Value

if TYPE_CHECKING:
    from workbench.primitives.graph import Graph


def size_sources(ops: Sequence[Op]) -> dict[str, Op]:
    """The op behind each size that depends on the data."""
    found: dict[str, Op] = {}
    for op in ops:
        if "target" in op.params:
            defined = [] if op.params.get("defines") is None else [op.params["defines"]]
            for symbol in sizes.symbols(*defined, *(size for each in op.outputs for size in each.shape)):
                if symbol.from_data:
                    found.setdefault(symbol.name, op)
    return found


class Evaluator:
    """Computes values in PyTorch on demand, and keeps them. With no inputs it computes the constant ones."""

    def __init__(self, graph: Graph, inputs: Mapping[str, torch.Tensor] | None = None) -> None:
        given = {each: inputs[each.name] for each in graph.inputs} if inputs else {}
        self.device = next((each.device for each in (*given.values(), *graph.weights.values())), torch.device("cpu"))
        self.known = {value: tensor.to(self.device) for value, tensor in graph.weights.items()} | given
        self.sizes: dict[str, int] = {}
        self._size_sources = size_sources(graph.ops)
        self._read_sizes(given)

    def __getitem__(self, value: Value) -> torch.Tensor:
        waiting = [value]
        while waiting:
            op = waiting[-1].op
            if waiting[-1] in self.known:
                waiting.pop()
            elif op is None:
                raise InputError(f"{value.name} depends on the input {waiting[-1].name}.")
            elif missing := [each for each in op.inputs if each not in self.known]:
                waiting += missing
            else:
                self._run(op)
        return self.known[value]

    def result(self, output: Any) -> Any:
        """A value's tensor, or a size's number."""
        if isinstance(output, Size):
            for symbol in sizes.symbols(output):
                if symbol.from_data and symbol.name not in self.sizes:
                    self[self._size_sources[symbol.name].output]
            return sizes.evaluate(output, self.sizes)
        return self[output] if isinstance(output, Value) else output

    def _run(self, op: Op) -> None:
        inputs, defines = [self.known[each] for each in op.inputs], op.params.get("defines")
        params: Any = map_aggregate({k: v for k, v in op.params.items() if k != "defines"}, self.result)
        if op.primitive == "fill_const":  # one element will do
            made = torch.full((), params["value"], dtype=params["dtype"], device=self.device).expand(params["shape"])
        else:
            made = MEANINGS[op.primitive](*inputs, **params)
        if defines is not None:
            self.sizes, made = self.sizes | symbol_values([defines], [made]), torch.tensor(made, device=self.device)
        results = made if isinstance(made, list | tuple) else [made if inputs else made.to(self.device)]
        computed = dict(zip(op.outputs, results, strict=True))
        self.known |= computed
        if op.primitive == "opaque":
            self._read_sizes(computed)

    def _read_sizes(self, tensors: Mapping[Value, torch.Tensor]) -> None:
        for value, tensor in tensors.items():
            self.sizes = symbol_values(value.shape, tensor.shape) | self.sizes
