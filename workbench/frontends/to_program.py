"""What export gives, as a `Program`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import (
    functional,
    gradients,
    guards,
    items,
    layouts,
    recurrent,
    retrace,
    size_one,
    source_lines,
    symbols,
)
from workbench.frontends.ranges import Range
from workbench.frontends.state import Eager
from workbench.graph.program import Origin, Program, SourceLine, Spec, op_name
from workbench.graph.signature import Fixed, Input, Signature
from workbench.graph.symbolic import Sizes


@dataclass
class Boundary:
    """The call as the user knows it."""

    parameters: dict[str, pytree.TreeSpec]
    leaves: dict[str, Any]  # example values
    results: pytree.TreeSpec
    asked: dict[tuple[str, int], Range] = field(default_factory=dict)  # by input and axis
    labels: dict[tuple[str, int], str] = field(default_factory=dict)  # the names of its `Dim`s
    updated: tuple[str, ...] = ()
    # Where we have the model itself: that, and the conditions that its code decided by.
    model: Eager | None = None
    branches: dict[sympy.Basic, SourceLine | None] = field(default_factory=dict)
    saved_guards: list[sympy.Basic] = field(default_factory=list)


def to_program(exported: ExportedProgram, name: str, boundary: Boundary, root: str = "") -> Program:
    """`root` is the attribute under which a wrapper holds the user's model."""
    exported, graph = _functional(exported, is_autocast=bool(boundary.model) and retrace.is_under_autocast())
    placeholders = list(zip(graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True))
    given = [node for node, spec in placeholders if spec.kind is InputKind.USER_INPUT]
    tensors = [node for node in given if isinstance(node.meta.get("val"), torch.Tensor)]
    examples = {name: leaf.detach() for name, leaf in boundary.leaves.items() if isinstance(leaf, torch.Tensor)}
    if len(tensors) != len(examples) or any(node.users for node in set(given) - set(tensors)):
        raise InputError("Only tensors can vary between calls. Pass a number that varies as a tensor, or as its size.")
    inputs = dict(zip(examples, tensors, strict=True))
    fakes = {name: node.meta["val"] for name, node in inputs.items()}
    known = symbols.for_inputs(exported, fakes, examples, boundary.asked, boundary.labels)
    translate, assumed = Sizes(known), guards.from_export(graph, boundary.saved_guards, known)
    env = next((each.fake_mode.shape_env for each in fakes.values()), None)
    branches = size_one.assumptions(graph, known) | boundary.branches if boundary.model else {}
    mutated = _order_outputs(graph, exported, placeholders)
    layouts.settle(graph, examples.values())
    functional.prune(graph)
    recurrent.restore(graph)
    results = items.return_numbers(graph, boundary.results, translate)
    items.mark_sizes(graph)
    for node, _ in placeholders:
        if not node.users and node not in tensors and node not in mutated:
            graph.erase_node(node)
    _rename(graph, inputs)

    weights = _weights(exported, placeholders, root)
    for node in graph.nodes:
        node.meta = {
            "origin": node.meta.get("origin") or _origin(node, root),
            "spec": translate.spec(node.meta.get("val")),
        }

    leaves = tuple(
        _input(name, inputs[name].meta["spec"]) if name in inputs else Fixed(name, leaf)
        for name, leaf in boundary.leaves.items()
    )
    state = {node.name: weights.pop(node.name).clone() for node in mutated if node.name in weights}
    changed = tuple(node.name for node in mutated)
    reads_memory = layouts.reads_memory(graph)
    signature = Signature(boundary.parameters, leaves, results, (), changed, state, boundary.updated, reads_memory)
    signature.check(examples | state)
    program = Program(name, graph, weights, signature, {name: each.clone() for name, each in examples.items()} | state)
    if boundary.model and known and env:
        branches = {env.replace(formula): line for formula, line in branches.items()}
        assumed = [*guards.from_branches(program, boundary.model, branches, known), *assumed]
    program.signature = replace(signature, guards=tuple(assumed))
    program.signature.check(program.examples)
    return program


def _functional(exported: ExportedProgram, is_autocast: bool) -> tuple[ExportedProgram, fx.Graph]:
    """A flat graph that changes no tensor in place, and the program whose signature it has."""
    graph = functional.flat_copy(exported.graph_module)
    if not is_autocast and functional.make_functional(graph):
        return exported, graph
    exported = retrace.retraced(exported)
    return exported, functional.flat_copy(exported.graph_module)


def _weights(exported: ExportedProgram, placeholders: list[tuple[fx.Node, Any]], root: str) -> dict[str, torch.Tensor]:
    """The values of the placeholders that are left, by name. Each node gets its origin."""
    stored = exported.state_dict | exported.constants
    weights = {}
    for node, spec in placeholders:
        if spec.kind is not InputKind.USER_INPUT and not node._erased:
            if not isinstance(stored.get(spec.target), torch.Tensor) or stored[spec.target].is_meta:
                raise InputError(f"{spec.target or node.name} is not a tensor with values, so it cannot be a weight.")
            weights[node.name] = stored[spec.target].detach()
            target = _inside(spec.target or "", root)
            node.meta["origin"] = Origin(target, target.rpartition(".")[0])
    return weights


def _input(name: str, spec: Spec) -> Input:
    if None in spec.shape:
        raise InputError(f"A size of {name!r} depends on the other inputs' sizes in a way that an engine cannot check.")
    return Input(name, spec.dtype, spec.shape)  # type: ignore[arg-type]


def _order_outputs(
    graph: fx.Graph, exported: ExportedProgram, placeholders: list[tuple[fx.Node, Any]]
) -> list[fx.Node]:
    """Puts the results first, and gives the placeholders whose new values follow."""
    by_target = {spec.target or spec.arg.name: node for node, spec in placeholders}
    output = graph.output_node()
    listed = list(zip(output.args[0], exported.graph_signature.output_specs, strict=True))  # type: ignore[arg-type]
    if any(spec.kind is OutputKind.TOKEN for _, spec in listed):
        raise InputError("The model has side effects, such as printing, which an engine cannot have.")
    results = [value for value, spec in listed if spec.kind is OutputKind.USER_OUTPUT]
    changes = {by_target[spec.target]: value for value, spec in listed if spec.kind is not OutputKind.USER_OUTPUT}
    output.args = ([*results, *changes.values()],)
    return list(changes)


def _rename(graph: fx.Graph, inputs: dict[str, fx.Node]) -> None:
    """Inputs go by their argument names, and an op that had one of those steps aside."""
    taken = {node.name for node in graph.nodes} | inputs.keys()
    for node in graph.nodes:
        if node.name in inputs:
            while node.name in taken:
                node.name += "_"
            taken.add(node.name)
    for name, node in inputs.items():
        node.name = node.target = name


def _origin(node: fx.Node, root: str) -> Origin:
    if node.op != "call_function":
        return Origin(node.name)
    path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
    path = re.sub(r"@\d+$", "", _inside(path, root))
    source = source_lines.from_stack_trace(node.meta.get("stack_trace"))
    op = node.meta.get("written_op") or op_name(node.target)
    return Origin(op, path, str(kind).rpartition(".")[2] if path else "", source, gradient=gradients.recorded(node))


def _inside(path: str, root: str) -> str:
    return "" if path == root else path.removeprefix(f"{root}.")
