"""What linearize and transpose share: symbolic zeros, choosing the variables, and copying a graph op by op."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.errors import InputError, UnknownName
from workbench.graph import sizes
from workbench.graph.program import Origin
from workbench.graph.signature import Input, Signature
from workbench.primitives.compound import repeat_op, zeros_like
from workbench.primitives.graph import Graph, History, Rewrite, needed
from workbench.primitives.value import Builder, Op, Operand, Value, is_float

Wrt = str | torch.Tensor | Iterable[str | torch.Tensor] | None


class Zero(Value):
    """A derivative that is known to be zero. Arithmetic with it emits nothing."""

    __slots__ = ()

    @classmethod
    def like(cls, x: Value) -> Zero:
        return cls("0", x.dtype, x.shape)

    def __neg__(self) -> Value:
        return self

    def __add__(self, other: Any) -> Any:
        return other

    def __radd__(self, other: Any) -> Any:
        return other

    def __sub__(self, other: Any) -> Any:
        return -other

    def __rsub__(self, other: Any) -> Any:
        return other

    def __mul__(self, other: Operand) -> Value:
        return self

    def __rmul__(self, other: Operand) -> Value:
        return self

    def __truediv__(self, other: Operand) -> Value:
        return self


def dense(x: Value) -> Value:
    """`x` as an op can take it."""
    return zeros_like(x) if isinstance(x, Zero) else x


@dataclass
class Variable:
    """An input or weight to differentiate by. A tied weight may be several of the graph's values, or none."""

    like: Value
    values: list[Value]


def variables(graph: Graph, wrt: Wrt) -> list[Variable]:
    if wrt is None:
        wrt = [each.name for each in graph.inputs if is_float(each)]
        if not wrt:
            raise InputError(
                f"{graph.name} has no floating-point input to differentiate by. Name weights in `wrt`, "
                "or open a part of the model that starts from its embeddings."
            )
    found = [_variable(graph, each) for each in ([wrt] if isinstance(wrt, str | torch.Tensor) else wrt)]
    if not found:
        raise InputError("`wrt` is empty. Name the inputs or weights to differentiate by.")
    for each in found:
        if not is_float(each.like):
            raise InputError(f"`wrt` names {each.like}, and only floating-point tensors have derivatives.")
    return found


def _variable(graph: Graph, asked: Any) -> Variable:
    inputs = {each.name: each for each in graph.inputs}
    named = {value.name: tensor for value, tensor in graph.weights.items()} | graph.parameters
    if isinstance(asked, torch.Tensor):
        asked = next((name for name in reversed(named) if _memory(named[name]) == _memory(asked)), None)
    if not isinstance(asked, str):
        raise InputError("`wrt` takes the names of inputs and weights, or the model's own parameters.")
    if asked in inputs:
        return Variable(inputs[asked], [inputs[asked]])
    if asked not in named:
        raise UnknownName("input or weight", asked, [*inputs, *graph.parameters])
    tensor = named[asked]
    like = Value(asked.replace(".", "_"), tensor.dtype, tuple(tensor.shape))
    return Variable(like, [value for value, held in graph.weights.items() if _memory(held) == _memory(tensor)])


def _memory(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class Rewriter:
    """Makes a graph from another. `values` holds the copy of each of the source's values, which keeps its name."""

    def __init__(self, source: Graph, inputs: Sequence[Value]) -> None:
        if not isinstance(source, Graph):
            raise InputError(f"This takes a graph of primitives, as lower or trace gives, not {type(source).__name__}.")
        if mutated := source.signature.mutated:
            raise InputError(f"{source.name} changes {mutated[0]!r} in place, so it has no derivative. Clone it first.")
        self.source, self.inputs = source, list(inputs)
        self.values = {each: each for each in (*inputs, *source.weights)}
        self.examples = {each.name: source.examples[each.name] for each in inputs}
        self.builder = Builder(weights=dict(source.weights))
        self.builder.reserve(each.name for each in (*source.inputs, *source.weights))
        self.builder.reserve(each.name for op in source.ops for each in op.outputs)
        self.steps: list[Rewrite] = []
        self._start, self._named = 0, set[Value]()
        self._random = torch.Generator().manual_seed(len(inputs))

    def new_input(self, name: str, like: Value) -> Value:
        """With a random example."""
        if any(symbol.from_data for symbol in sizes.symbols(*like.shape)):
            raise InputError(f"The shape of {name} would depend on the data. Reduce the result to a fixed shape first.")
        value = Value(self.builder.fresh(name), like.dtype, like.shape)
        known = self.source.signature.check(self.source.examples)
        example = torch.randn([sizes.evaluate(size, known) for size in like.shape], generator=self._random)
        device = next((each.device for each in self.source.examples.values()), example.device)
        self.examples[value.name] = example.to(device, like.dtype)
        self.inputs.append(value)
        return value

    @contextlib.contextmanager
    def step(self, op: Op, without_rule: str | None = None) -> Iterator[None]:
        start = self._start = len(self.builder.ops)
        self.builder.rule = None
        with self.builder.active():
            yield
        note = None if self.builder.rule else without_rule
        self.steps.append(Rewrite(op, self.builder.rule, self.builder.ops[start:], note=note))

    def rename(self, value: Value, name: str) -> None:
        """If this step's rule has just made it."""
        if value.op and value.op in self.builder.ops[self._start :] and value not in self._named:
            value.name = self.builder.fresh(name)
            self._named.add(value)

    def copy(self, op: Op, phase: str | None = None) -> None:
        self.builder.origin = dataclasses.replace(op.origin, phase=phase) if phase else op.origin
        self.builder.stem = "copy"
        for old, new in zip(op.outputs, repeat_op(op, [self.values[each] for each in op.inputs]), strict=True):
            new.name, self.values[old] = old.name, new

    def derive(self, op: Op, rule: Callable[..., Any], phase: str, prefix: str) -> None:
        """The next ops come from this rule for `op`."""
        builder = self.builder
        builder.rule, builder.origin = rule, dataclasses.replace(op.origin, phase=phase)
        builder.stem = f"{prefix}_{op.origin.derived_from or op.name}"

    def finish(self, kind: str, name: str, outputs: list[Any], linear: tuple[int, int]) -> Graph:
        """Symbolic zeros among `outputs` become tensors, and dead ops go."""
        self.builder.rule, self.builder.stem = None, "zero"
        self.builder.origin = Origin("fill_const", phase="backward" if kind == "transpose" else "tangent")
        with self.builder.active():
            outputs = [dense(each) for each in outputs]
        ops = needed(self.builder.ops, outputs)
        live = set(ops)
        for step in self.steps:
            step.emitted = [op for op in step.emitted if op in live]
        flat = Signature.flat([Input(each.name, each.dtype, each.shape) for each in self.inputs], len(outputs))
        return Graph(
            name,
            self.inputs,
            self.builder.weights,
            ops,
            outputs,
            dataclasses.replace(flat, guards=self.source.signature.guards),
            self.examples,
            history=History(kind, self.source, self.steps),
            parameters=self.source.parameters,
            linear=linear,
        )

    def copied(self, outputs: Sequence[Any]) -> list[Any]:
        return [self.values[each] if isinstance(each, Value) else each for each in outputs]
