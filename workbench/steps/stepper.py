"""Moves through a program op by op, and redoes only the steps that a new converter touches."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import fx

from workbench.errors import Unsupported
from workbench.graph.program import Program, SourceOp, op_name, origin
from workbench.graph.sizes import Symbol, symbols
from workbench.network.block import Block, SizeSource, is_static, literal, size_sources
from workbench.network.layers import Network, Value, engine_dtype
from workbench.network.tensor import Tensor, as_tensor
from workbench.steps import convert, decompose
from workbench.steps.convert import Failed, Settings
from workbench.steps.step import Blocker, Step


class Stepper:
    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings = program, settings
        self.steps: list[Step] = []
        self.values: dict[fx.Node, Any] = {}  # each node's result, as converters are given it
        self.sources: dict[Symbol, SizeSource] = {}
        self._made: dict[fx.Node, Step] = {}  # also those ahead of the current position
        self._version = -1
        self._weight_versions: list[int] = []
        self._read_weights()
        for each in reversed(program.signature.inputs):
            dtype = engine_dtype(each.dtype) if settings.precision.dtype else each.dtype
            is_empty = is_static(each.shape) and 0 in each.shape
            tensor = as_tensor(program.examples[each.name]) if is_empty else Tensor(each.name, dtype, each.shape)
            self.values[program.nodes[each.name]] = tensor
            self.sources |= size_sources(tensor)

    @property
    def next_node(self) -> fx.Node | None:
        ops = self.program.ops
        return ops[len(self.steps)] if len(self.steps) < len(ops) else None

    def forward(self) -> Step:
        """Raises `Failed`, and then nothing has changed."""
        step = self._step(self.program.ops[len(self.steps)], self.values, self.sources)
        self.steps.append(step)
        return step

    def back(self) -> Step:
        step = self.steps.pop()
        del self._made[step.node]  # so that stepping again really runs the converter
        return step

    def rewind_to_stale(self) -> int:
        """Goes back to the first step whose converter or weights changed. Gives the position that it came from."""
        position, converters = len(self.steps), self.settings.converters
        if self._weight_versions != self.program.weight_versions():  # what was folded from them is out of date
            self._read_weights()
            self.steps.clear()
            self._made.clear()
        if self._version != converters.version:
            for node in self.program.ops:
                if isinstance(node.target, SourceOp) and (found := converters.find(node.target.name)):
                    node.target = dataclasses.replace(node.target, rule=found.function)
            del self.steps[next((i for i, step in enumerate(self.steps) if self._is_stale(step)), position) :]
            self._version = converters.version
        return position

    def blockers(self) -> Iterator[Blocker]:
        """Tries every op ahead, without moving."""
        values, sources = dict(self.values), dict(self.sources)
        for node in self.program.ops[len(self.steps) :]:
            values.pop(node, None)
            if all(each in values for each in node.all_input_nodes):
                try:
                    self._step(node, values, sources)
                    continue
                except Failed as failure:
                    yield failure.blocker
            elif not self.settings.converters.find(op_name(node.target)) and not decompose.find(node.target):
                where = origin(node)
                yield Blocker(node.name, where.op, "there is no converter for it", where.source, where.op)
            try:
                guess = convert.stand_in(node, sources, self.settings)
            except Unsupported:
                continue
            values[node] = guess.result
            sources |= guess.size_sources

    def outputs(self) -> list[Any]:
        """The program's flat outputs: tensors, sizes and plain values."""
        return [self.values[each] if isinstance(each, fx.Node) else each for each in self.program.outputs]

    def network(self, results: Callable[[], Mapping[str, Tensor]] | None = None) -> Network:
        """The layers behind some tensors: by default the program's outputs in their own dtypes, by position.

        `results` may emit layers of its own.
        """
        step = self.program.graph.output_node().name
        with Block(step, self.sources, self.settings.accumulate_in_fp32).active() as block:
            outputs: dict[str, Value] = {name: block.place(each) for name, each in (results or self._typed)().items()}
        layers = [*(layer for step in self.steps for layer in step.layers), *block.layers]
        return Network.link(layers, {k: v for step in self.steps for k, v in step.aliases.items()}, outputs)

    def _read_weights(self) -> None:
        self._weight_versions = self.program.weight_versions()
        for name, weight in self.program.weights.items():
            known = literal(weight, is_weight=True)
            self.values[self.program.nodes[name]] = Tensor(name, known.dtype, known.shape, known.constant)

    def _typed(self) -> dict[str, Tensor]:
        typed = {}
        for position, (node, value) in enumerate(zip(self.program.outputs, self.outputs(), strict=True)):
            if isinstance(value, Tensor):
                dtype = getattr(node.meta["spec"], "dtype", value.dtype)
                typed[str(position)] = value.to(engine_dtype(dtype))
        return typed

    def _step(self, node: fx.Node, values: dict[fx.Node, Any], sources: dict[Symbol, SizeSource]) -> Step:
        step = earlier = self._made.get(node)
        given = [values[each] for each in node.all_input_nodes]
        if step is None or self._is_stale(step) or any(a is not b for a, b in zip(given, step.arguments, strict=True)):
            step = convert.convert(node, values, sources, self.settings)
            if earlier and self._is_stale(earlier):
                step.previous_layers = earlier.layers
            if earlier and _interchangeable(step.result, earlier.result):
                step.result = earlier.result  # so that the steps after it stay as they are
            if values is self.values or node not in self._made:
                self._made[node] = step
        values[node] = step.result
        sources |= step.size_sources
        return step

    def _is_stale(self, step: Step) -> bool:
        return any(self.settings.converters.find(name) is not found for name, found in step.looked_up.items())


def _interchangeable(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_interchangeable, a, b))
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        from_data = any(symbol.from_data for symbol in symbols(*a.shape))
        return not from_data and (a.dtype, a.shape, a.constant, a.repeats) == (b.dtype, b.shape, b.constant, b.repeats)
    return False
