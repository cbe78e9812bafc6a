"""The conditions on dynamic sizes under which a traced graph is the model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import fx

from workbench.errors import InputError
from workbench.frontends import comparison, source_lines
from workbench.frontends.state import Eager
from workbench.graph import sizes
from workbench.graph.program import Program, SourceLine
from workbench.graph.signature import Guard, Input
from workbench.graph.sizes import Dim, Symbol, bounds
from workbench.graph.symbolic import Sizes, counterexample, is_about_size_one, renamed


def from_export(graph: fx.Graph, saved: Iterable[sympy.Basic], known: Mapping[sympy.Expr, Dim]) -> list[Guard]:
    """What tracing assumed beyond the ranges, such as that a size is even."""
    asserted = graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
    conditions = [node.args[0].meta.get("val") for node in asserted if isinstance(node.args[0], fx.Node)]
    formulas = [*saved, *(each.node.expr for each in conditions if isinstance(each, torch.SymBool))]
    values = (node.meta.get("val") for node in graph.nodes)
    if (fake := next((x for x in values if hasattr(x, "fake_mode")), None)) is not None:
        env = fake.fake_mode.shape_env
        formulas += [env.replace(guard.expr) for guard in env.guards if not _is_about_layout(guard)] if env else []
    # PyTorch's own code takes sizes 0 and 1 for the general case, so its conditions may speak of sizes from 2 up.
    exact, general = Sizes(known), Sizes({theirs: sizes.maximum(ours, 2) for theirs, ours in known.items()})
    guards = []
    for formula in dict.fromkeys(formulas):
        if not is_about_size_one(formula) and formula.free_symbols <= known.keys():
            holds, holds_in_general = exact.dim(formula), general.dim(formula)
            if holds is None or holds_in_general is None:
                _check_samples(formula, known, least=2)
            else:
                guards.append(Guard(sizes.maximum(holds, holds_in_general), _text(formula, known)))
    return [guard for guard in guards if bounds(guard.holds)[0] < 1]


def _is_about_layout(guard: Any) -> bool:
    """PyTorch asks if a clamped slice is contiguous, which it is where it is the whole axis. The graph is the same."""
    formula, asked_in = guard.expr, guard.sloc.framework_loc
    if not _is_clamped(formula) or source_lines.is_users(getattr(asked_in, "filename", "")):
        return False
    if isinstance(formula, sympy.Eq):
        return any(side.free_symbols and not _is_clamped(side) for side in formula.args)
    return isinstance(formula, sympy.Ne) or "contiguous" in str(asked_in)


def _is_clamped(formula: sympy.Basic) -> bool:
    return any(type(each).__name__ in ("Min", "Max") for each in sympy.preorder_traversal(formula))


def from_branches(
    program: Program,
    model: Eager,
    branches: Mapping[sympy.Basic, SourceLine | None],
    known: Mapping[sympy.Expr, Dim],
) -> list[Guard]:
    """What the user's own code decided by.

    Many models take a shortcut at size 1 that gives the same results. Running the model at that size tells.
    """
    translate, guards = Sizes(known), []
    for formula, line in branches.items():
        if not formula.free_symbols <= known.keys():
            continue
        if (holds := translate.dim(formula)) is None:
            _check_samples(formula, known, least=0)
        elif bounds(holds)[0] < 1:
            guards.append(Guard(holds, _text(formula, known) + (f" ({line})" if line else "")))
    example = program.signature.check(program.examples)
    every = set(sizes.symbols(*known.values()))
    general = {name: max(size, 2) for name, size in example.items()}
    suspects = {
        symbol
        for guard in guards
        for symbol in sizes.symbols(guard.holds)
        if symbol.low <= 1 and not sizes.evaluate(guard.holds, general | {symbol.name: 1})
    }
    harmless = sorted((each for each in suspects if _agrees(program, model, general | {each.name: 1})), key=str)
    guards = [replace(guard, holds=_excused(guard.holds, harmless)) for guard in guards]
    # A branch on two sizes stops at the first, and one on size 0 is decided before it can be seen.
    ones = sorted((each for each in every if each.low <= 1), key=str)
    if harmless and len(ones) > 1 and not _agrees(program, model, general | {each.name: 1 for each in ones}):
        names = ", ".join(each.name for each in ones)
        guards.append(Guard(sum(each.size for each in ones) > len(ones), f"not all of {names} are 1"))
    for each in sorted(every, key=str):
        if each.low == 0 and not _agrees(program, model, general | {each.name: 0}):
            guards.append(Guard(each.size > 0, f"{each.name} > 0, since the model takes another path at 0"))
    return [guard for guard in guards if bounds(guard.holds)[0] < 1]


def _excused(holds: Dim, harmless: Iterable[Symbol]) -> Dim:
    for symbol in harmless:
        if symbol in sizes.symbols(holds):
            holds = sizes.maximum(holds, sizes.equal(symbol.size, 1))
    return holds


def _agrees(program: Program, model: Eager, at: Mapping[str, int]) -> bool:
    """Whether the graph gives the model's results, with the examples cut or repeated to these sizes."""
    signature = program.signature
    tensors = {each.name: _resized(program.examples[each.name], each.shape, at) for each in signature.inputs}
    leaves = [tensors[x.name] if isinstance(x, Input) else x.value for x in signature.leaves]
    try:
        [theirs] = model.outputs(program, leaves)
    except Exception:  # the model cannot run at these sizes, so it has no other result
        return True
    try:
        with torch.no_grad():
            return comparison.same(program.run(tensors), theirs)
    except (RuntimeError, IndexError):
        return False


def _resized(x: torch.Tensor, shape: Iterable[Dim], at: Mapping[str, int]) -> torch.Tensor:
    for axis, dim in enumerate(shape):
        size = max(sizes.evaluate(dim, at), 0)
        if not x.shape[axis]:
            x = x.new_ones(*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
    return x


def _check_samples(formula: sympy.Basic, known: Mapping[sympy.Expr, Dim], least: int) -> None:
    """An engine cannot check this condition, so it must hold throughout the ranges."""
    if at := counterexample(formula, known, least):
        raise InputError(
            f"The model's graph holds only where {_text(formula, known)}, and not at {at}. Narrow `dynamic`."
        )


def _text(formula: sympy.Basic, known: Mapping[sympy.Expr, Dim]) -> str:
    if not isinstance(formula, sympy.Rel):
        return str(renamed(formula, known))
    left, right = (renamed(side, known) if (ours := Sizes(known).dim(side)) is None else ours for side in formula.args)
    return f"{left} {formula.rel_op} {right}"
