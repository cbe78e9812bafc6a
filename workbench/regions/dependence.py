"""A model as edges between tensors, and masks travelling along them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils import _pytree as pytree

from workbench.errors import InputError, UnknownName
from workbench.graph import sizes
from workbench.graph.program import Program, SourceOp, origin
from workbench.primitives import lower
from workbench.primitives.graph import Graph
from workbench.primitives.value import Op, Value
from workbench.regions import masks, rules
from workbench.regions.facts import LOW, Facts, Trust, sizes_from_data
from workbench.regions.masks import Mask, Shape
from workbench.regions.moves import Gate, Move, Reduction, Steps

Masks = dict[Hashable, Mask]
_POSITIONS = ("starts", "shift", "sizes")  # the parameters that say where an op reads


@dataclass(frozen=True)
class Hiding:
    """Stands beside a value for the reason why elements of it are hidden: the mask, and not the data under it."""

    value: Value


@dataclass(eq=False, slots=True)
class Edge:
    result: Hashable
    source: Hashable
    moves: Sequence[Move]
    step: str
    note: str | None = None

    def backward(self, mask: Mask, steps: Steps) -> Mask:
        for move in self.moves:
            mask = move.backward(mask, steps)
        return mask

    def forward(self, mask: Mask, steps: Steps) -> Mask:
        for move in reversed(self.moves):
            mask = move.forward(mask, steps)
        return mask


@dataclass(frozen=True)
class Named:
    """A tensor that users can name."""

    name: str
    kind: str  # "input", "weight" or "op"
    value: Value
    shape: Shape


class Dependence:
    """Holds neither the program nor any activation."""

    def __init__(self, program: Program, graph: Graph, trust: Trust) -> None:
        facts = Facts(graph, trust)
        self.edges: list[Edge] = []  # in running order
        self.reductions: dict[str, list[Reduction]] = collections.defaultdict(list)  # by step
        self.tensors: dict[str, Named] = {}
        self._aliases = _weight_names(program, graph) | _output_names(program)
        for name, result in graph.results.items():
            if name in program.nodes:
                is_given = program.nodes[name].op == "placeholder"
                kind = "weight" if name in program.weights else "input" if is_given else "op"
                is_list = isinstance(result, list | tuple)
                parts = {f"{name}[{i}]": x for i, x in enumerate(result)} if is_list else {name: result}
                self.tensors |= {k: Named(k, kind, x, facts.shape(x)) for k, x in parts.items() if isinstance(x, Value)}
        self._reachable: set[Hashable] = {each.value for each in self.tensors.values()}
        for op in graph.ops:
            self._add(op, facts)

    def __getitem__(self, name: str) -> Named:
        if not isinstance(name, str):
            raise InputError(f"A tensor goes by its name, such as 'output' or an input's, and not by {name!r:.60}.")
        if found := self.tensors.get(name) or self.tensors.get(self._aliases.get(name, "")):
            return found
        if f"{name}[0]" in self.tensors:
            raise InputError(f"{name!r} has several results. Name one, such as '{name}[0]'.")
        raise UnknownName("tensor", name, [*self.tensors, *self._aliases])

    def backward(self, start: Masks, steps: Steps, stops: Container[Hashable] = ()) -> tuple[Masks, list[Edge]]:
        """What `start` needs, and the edges on the way that cover too much. Nothing is asked of `stops`."""
        found: Masks = dict(start)
        vague: list[Edge] = []
        for edge in reversed(self.edges):
            if (mask := found.get(edge.result)) is not None and edge.source not in stops:
                _gather(found, edge.source, edge.backward(mask, steps), edge, vague)
        return found, vague[::-1]

    def forward(self, start: Masks, steps: Steps) -> tuple[Masks, list[Edge]]:
        found: Masks = dict(start)
        vague: list[Edge] = []
        for edge in self.edges:
            if (mask := found.get(edge.source)) is not None:
                _gather(found, edge.result, edge.forward(mask, steps), edge, vague)
        return found, vague

    def _add(self, op: Op, facts: Facts) -> None:
        at, step = rules.Site(op, facts), op.origin.derived_from or op.name
        if all(0 in shape for shape in at.results):
            return
        from_data = sizes_from_data({name: each for name, each in op.params.items() if name != "defines"})
        if from_data and facts.trust < Trust.EXAMPLES and sizes_from_data([op.params.get(k) for k in _POSITIONS]):
            links = rules.everything(
                at, f"reads at a place that depends on the data, so all is covered. {rules.FOLLOW}"
            )
            edges = self._edges(at, links, step)
        else:
            edges = self._edges(
                at, rules.RULES[op.primitive](at, **facts.number(op.params) if from_data else op.params), step
            )
            facts.learn(op, functools.partial(_moved, edges))
            edges += _hiding_edges(op, edges, facts)
        for symbol in {each.name for each in sizes.symbols(*from_data)}:
            note = "has a size that depends on the data, which is taken as it is for the example inputs."
            for source in facts.size_sources[symbol].inputs:
                for result, shape in zip(op.outputs, at.results, strict=True):
                    if 0 not in (*shape, *facts.shape(source)):
                        edges.append(Edge(result, source, [rules.all_of(shape, facts.shape(source))], step, note))
        edges = [edge for edge in edges if edge.source in self._reachable]  # most constants lead to nothing with a name
        self._reachable.update(edge.result for edge in edges)
        self.edges += edges
        for reduction in at.reductions:
            taken = sum(each.letter.rstrip("0123456789") == reduction.letter for each in self.reductions[step])
            reduction.letter, reduction.step = reduction.letter + (str(taken + 1) if taken else ""), step
            self.reductions[step].append(reduction)

    def _edges(self, at: rules.Site, links: Iterable[rules.Link], step: str) -> list[Edge]:
        edges = []
        for link in links:
            if 0 not in (*at.inputs[link.input], *at.results[link.output]):
                source = at.op.inputs[link.input]
                cause = _cause(source, at.facts) if link.hidden else source
                edges.append(Edge(at.op.outputs[link.output], cause, link.moves, step, link.note))
        return edges


def _gather(found: Masks, key: Hashable, mask: Mask, edge: Edge, vague: list[Edge]) -> None:
    if not edge.moves or mask.any():
        found[key] = masks.union(found.get(key), mask)
        if edge.note:
            vague.append(edge)


def _moved(edges: list[Edge], result: Value, mask_of: Callable[[Value], Mask]) -> Mask:
    """For an op that only moves elements. An index is read, but not moved."""
    assert result.op
    found = masks.everywhere(result.ndim, False)
    for edge in edges[:1] if result.op.primitive == "gather" else edges:
        if edge.result is result and isinstance(edge.source, Value):
            found = masks.union(found, edge.forward(mask_of(edge.source), {}))
    return found


def _cause(value: Value, facts: Facts) -> Hashable:
    return value if facts.is_structural(value) else Hiding(value)


def _hiding_edges(op: Op, edges: list[Edge], facts: Facts) -> list[Edge]:
    """A hidden element is so because of the hidden elements that it reads, and of what chose them."""
    found = []
    for edge in edges:
        result, source = edge.result, edge.source
        if not isinstance(result, Value) or facts.is_structural(result) or not (facts[result] >= LOW).any():
            continue
        assert isinstance(source, Value)
        if not source.dtype.is_floating_point or facts.is_structural(source) or op.primitive == "mul":
            found.append(Edge(Hiding(result), source, edge.moves, edge.step))
        elif (low := facts[source] >= LOW).any():
            gate = Gate(facts.shape(source), facts.shape(source), low)
            found.append(Edge(Hiding(result), Hiding(source), [*edge.moves, gate], edge.step))
    return found


def _weight_names(program: Program, graph: Graph) -> dict[str, str]:
    """By their names in the model. A tied weight has several."""
    places = {(x.data_ptr(), x.shape): name for name, x in program.weights.items()}
    tied = {name: places[key] for name, x in graph.parameters.items() if (key := (x.data_ptr(), x.shape)) in places}
    return tied | {origin(program.nodes[name]).op: name for name in program.weights}


def _output_names(program: Program) -> dict[str, str]:
    """ "output" for the first, "output[1]", and "output.logits" where the model names its results."""
    count = program.signature.results.num_leaves
    nodes = {i: each.name for i, each in enumerate(program.outputs[:count]) if isinstance(each, torch.fx.Node)}
    names = {f"output[{i}]": name for i, name in nodes.items()} | ({"output": nodes[min(nodes)]} if nodes else {})
    nesting, first = program.signature.results, 0
    if isinstance(keys := nesting.context, list) and len(keys) == nesting.num_children:
        for i, key in enumerate(keys):
            child: pytree.TreeSpec = nesting.child(i)
            if child.is_leaf() and first in nodes:
                names[f"output.{key}"] = nodes[first]
            first += child.num_leaves
    return names


_made: WeakKeyDictionary[Any, tuple[object, dict[Trust, Dependence]]] = WeakKeyDictionary()


def of(conversion: Any, trust: Trust = Trust.WEIGHTS) -> Dependence:
    """Made on first use, and again when a weight changes or the rule for another framework's op is replaced."""
    program = conversion.program
    foreign = {node.target.name for node in program.ops if isinstance(node.target, SourceOp)}
    meanings = {name: getattr(conversion.settings.converters.find(name), "function", None) for name in foreign}
    made_from = meanings, program.weight_versions()
    if conversion not in _made or _made[conversion][0] != made_from:
        _made[conversion] = made_from, {}
    made = _made[conversion][1]
    if trust not in made:
        with torch.no_grad():
            made[trust] = Dependence(program, lower(conversion, concrete=True), trust)
    return made[trust]
