"""Holds the graph against the model that it came from. Everything else takes the graph for the truth."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from workbench.graph.program import Program, SourceOp, op_name, run_op, specs
from workbench.graph.signature import Input
from workbench.measure import memory
from workbench.measure.causes import Finding, amount
from workbench.measure.distance import error, leaves
from workbench.measure.judging import UNITS
from workbench.measure.reference import Reference

_ROUNDINGS = 200  # the two run the same ops, or Paddle's and PyTorch's for the same thing


def compare(reference: Reference, expected: list[Any], notes: list[str]) -> Finding | None:
    """`expected` holds the reference's outputs. Where the model cannot be run, `notes` gets the reason."""
    program, inputs = reference.program, reference.inputs
    if program.eager is None and any(isinstance(node.target, SourceOp) for node in program.ops):
        notes.append("Paddle is not installed, so the rules were not held against its own results.")
    if program.eager is None or not program.ops:
        return None
    try:
        theirs = run(program, inputs)
    except Exception as failure:  # it is the user's code
        if memory.is_exhausted(failure):
            raise
        notes.append(f"The graph was not compared with the model itself: {type(failure).__name__}: {failure}")
        return None
    tolerance = tolerance_of(program)
    if max(_errors(theirs, expected)) <= tolerance:
        return None
    # The model may round more than the reference does, and then the graph in its own dtypes rounds alike.
    given = {name: each.to(_home(program, name)) for name, each in inputs.items()}
    errors = list(map(min, _errors(theirs, program.run(given)), _errors(theirs, expected)))
    if (worst := max(errors)) <= tolerance:
        return None
    if name := next((name for name, gap in rule_errors(program, inputs) if gap > tolerance), None):
        op = op_name(program.nodes[name].target)
        text = f"The rule for {op} differs from Paddle's own op, and the result by {amount(worst)}."
        return Finding(name, "graph", f'{text} Replace it with @c.converter("{op}").')
    results = program.outputs[min(errors.index(worst), len(program.outputs) - 1)]
    text = (
        f"The graph gives a result that differs from the model's own by {amount(worst)}, before any conversion. The "
        "model takes a branch here that export did not record, is random, or has changed since it was opened."
    )
    return Finding((results if isinstance(results, fx.Node) else program.ops[-1]).name, "graph", text)


def tolerance_of(program: Program) -> float:
    used = {spec.dtype for node in program.graph.nodes for spec in specs(node)}
    return min(0.1, _ROUNDINGS * max(UNITS[dtype] for dtype in {torch.float32, *used} & UNITS.keys()))


def rule_errors(program: Program, inputs: Mapping[str, torch.Tensor]) -> Iterator[tuple[str, float]]:
    """For a Paddle model, where Paddle is installed: each op's rule against Paddle, on Paddle's own values."""
    if not (intermediates := getattr(program.eager, "intermediates", None)):
        return
    given = {name: each.cpu() for name, each in inputs.items()}
    known, ours = intermediates(given), {}

    def call(node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ours[node.name] = run_op(node.target, args, kwargs)
        same_kind = len(leaves(known.get(node.name))) == len(leaves(ours[node.name]))
        return known.get(node.name, ours[node.name]) if same_kind else ours[node.name]

    for node, _ in program.walk(given, call):
        if node.name in known and node.name in ours:
            yield node.name, max(_errors(leaves(known[node.name]), leaves(ours.pop(node.name))))


def run(program: Program, inputs: Mapping[str, torch.Tensor]) -> list[Any]:
    """The model's own flat results, from copies of the inputs."""
    model, signature = program.eager, program.signature
    assert model is not None
    owner = getattr(model, "__self__", model)
    modules = owner.modules() if isinstance(owner, torch.nn.Module) else ()
    if signature.state or any(each.training and getattr(each, "track_running_stats", False) for each in modules):
        raise RuntimeError("running it would change its buffers")
    given = [
        inputs[leaf.name].to(_home(program, leaf.name), copy=True) if isinstance(leaf, Input) else leaf.value
        for leaf in signature.leaves
    ]
    arguments = {}
    for name, nesting in signature.parameters.items():
        arguments[name], given = nesting.unflatten(given[: nesting.num_leaves]), given[nesting.num_leaves :]
    positional = [arguments.pop(name) for name in _positional(model, list(arguments))]
    return pytree.tree_leaves(model(*positional, **arguments))


def _home(program: Program, name: str) -> torch.device:
    return program.examples[name].device


def _positional(model: Callable[..., Any], names: list[str]) -> list[str]:
    """The leading arguments that go by position: up to the last one that cannot go by name."""
    try:
        parameters = inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).parameters
    except ValueError:  # a builtin
        return [name for name in names if name.startswith("input_")]
    kinds = {each.kind: each.name for each in parameters.values()}
    rest, takes_any = kinds.get(inspect.Parameter.VAR_POSITIONAL), inspect.Parameter.VAR_KEYWORD in kinds

    def has_no_keyword(name: str) -> bool:
        if name in parameters:
            return parameters[name].kind is inspect.Parameter.POSITIONAL_ONLY
        return not takes_any or bool(re.fullmatch(rf"{rest}_\d+", name))

    return names[: max((position + 1 for position, name in enumerate(names) if has_no_keyword(name)), default=0)]


def _errors(theirs: list[Any], ours: list[Any]) -> list[float]:
    """The graph's outputs go on with the inputs that it changes."""
    if len(theirs) > len(ours):
        return [float("inf")]
    return [error(a, b) for a, b in zip(theirs, ours, strict=False)] or [0.0]
