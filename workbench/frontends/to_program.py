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
)
from workbench.frontends.ranges import MAX_SIZE, OPEN_RANGE_GROWTH, Range, TooWide
from workbench.frontends.state import Eager
from workbench.graph import sizes
from workbench.graph.program import Origin, Program, SourceLine, Spec, op_name
from workbench.graph.signature import Fixed, Input, Signature
from workbench.graph.sizes import Symbol
from workbench.graph.symbolic import Sizes


@dataclass
class Boundary:
    """The call as the user knows it."""

    parameters: dict[str, pytree.TreeSpec]
    leaves: dict[str, Any]  # example values
    results: pytree.TreeSpec
    asked: dict[tuple[str, int], Range] = field(default_factory=dict)  # by input and axis
    symbol_names: dict[tuple[str, int], str] = field(default_factory=dict)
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
    known = _symbols(exported, inputs, boundary)
    translate, assumed = Sizes(known), guards.from_export(graph, boundary.saved_guards, known)
    env = next((node.meta["val"].fake_mode.shape_env for node in tensors), None)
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


def _symbols(exported: ExportedProgram, inputs: dict[str, fx.Node], boundary: Boundary) -> dict[sympy.Expr, sizes.Dim]:
    """Our symbol for each of export's, within both the range that the user asks for and the one that export proved."""
    axes: dict[sympy.Symbol, list[tuple[str, int, int, int]]] = {}
    for name, node in inputs.items():
        for axis, size in enumerate(node.meta["val"].shape):
            formula = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
            offset, rest = formula.as_coeff_Add()
            scale, symbol = rest.as_coeff_Mul()
            if symbol.is_Symbol and scale.is_Integer and scale > 0:
                axes.setdefault(symbol, []).append((name, axis, int(scale), int(offset)))
    found: dict[sympy.Expr, sizes.Dim] = {}
    for symbol, places in axes.items():
        name, axis, scale, offset = places[0]
        example = (boundary.leaves[name].shape[axis] - offset) // scale
        proved = (
            exported.range_constraints.get(symbol) or inputs[name].meta["val"].fake_mode.shape_env.var_to_range[symbol]
        )
        low = int(proved.lower) if proved.lower > 2 else min(max(int(proved.lower), 0), 1)
        high = int(proved.upper) if proved.upper <= MAX_SIZE else MAX_SIZE
        asked = [
            Range(-((offset - r.low) // scale), (r.opt - offset) // scale, (r.high - offset) // scale)
            for name, axis, scale, offset in places
            if (r := boundary.asked.get((name, axis)))
        ]
        if asked:
            wanted = Range(max(r.low for r in asked), asked[0].opt, min(r.high for r in asked))
            if wanted.high > high or (low > 2 and wanted.low < low):
                raise TooWide(
                    f"The model's graph holds only where axis {axis} of {name!r} is {low * scale + offset} to "
                    f"{high * scale + offset}, so narrow its range to that."
                )
        else:
            unbounded = high == MAX_SIZE
            wanted = Range(
                max(low, 1) if unbounded else low, example, max(example, 2) * OPEN_RANGE_GROWTH if unbounded else high
            )
        label = boundary.symbol_names.get((name, axis), f"s{len(found)}")
        while any(str(other) == label for other in found.values()):
            label += "_"
        found[symbol] = Symbol(label, wanted.low, min(max(wanted.opt, wanted.low), wanted.high), wanted.high).size
    return found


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
