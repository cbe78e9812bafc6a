"""Linearize: beside each op, the ops that carry a tangent through it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.errors import ConversionError
from workbench.graph.program import op_name
from workbench.primitives import tangents as rules
from workbench.primitives.graph import Graph, needed
from workbench.primitives.rewriting import Rewriter, Wrt, Zero, variables
from workbench.primitives.value import Op, Value, is_float


def linearize(graph: Graph, wrt: Wrt = None) -> Graph:
    """Forward mode: `(*inputs, *tangents) -> (*outputs, *tangents of the floating-point outputs)`.

    `wrt` names the inputs or weights that have tangents, by default every floating-point input.
    """
    rewriter = Rewriter(graph, getattr(graph, "inputs", []))
    chosen = variables(graph, wrt)
    tangents: dict[Value, Value] = {}
    for variable in chosen:
        seed = rewriter.new_input(f"d_{variable.like.name}", variable.like)
        with rewriter.builder.active():
            tangents |= {each: tangents[each] + seed if each in tangents else seed for each in variable.values}
    results = [each for each in graph.outputs if isinstance(each, Value) and is_float(each)]
    ops = needed(graph.ops, graph.outputs)
    wanted = _wanted(ops, results)
    for op in ops:
        with rewriter.step(op, "Its tangent is zero or is not needed, so it is only copied."):
            rewriter.copy(op)
            given = [tangents.get(each) for each in op.inputs]
            if any(each is not None for each in given) and wanted.intersection(op.outputs) and not _is_flat(op):
                for value, tangent in zip(op.outputs, _through(rewriter, op, given), strict=True):
                    if not isinstance(tangent, Zero):
                        rewriter.rename(tangent, f"d_{value.name}")
                        tangents[value] = tangent
    outputs = rewriter.copied(graph.outputs) + [tangents.get(each, Zero.like(each)) for each in results]
    return rewriter.finish("linearize", f"jvp_{graph.name}", outputs, (len(chosen), len(results)))


def _key(op: Op) -> Any:
    return op.params["target"] if op.primitive == "pointwise" else op.primitive


def _is_flat(op: Op) -> bool:
    return _key(op) in rules.FLAT and not op.origin.gradient


def _wanted(ops: Sequence[Op], results: Sequence[Value]) -> set[Value]:
    """The values whose tangents reach a result. An op elsewhere needs no derivative."""
    wanted = set(results)
    for op in reversed(ops):
        if wanted.intersection(op.outputs) and not _is_flat(op):
            wanted.update(each for each in op.inputs if is_float(each) or each.dtype.is_complex or op.origin.gradient)
    return wanted


def _through(rewriter: Rewriter, op: Op, given: Sequence[Value | None]) -> list[Value]:
    copy = rewriter.values[op.output].op
    assert copy is not None
    tangents = [Zero.like(x) if dx is None else dx for x, dx in zip(op.inputs, given, strict=True)]
    is_complex = any(each.dtype.is_complex for each in (*op.inputs, *op.outputs))
    general = (
        rules.linear if op.primitive in rules.LINEAR else rules.bilinear if op.primitive in rules.BILINEAR else None
    )
    rule: Any = general or rules.RULES.get(_key(op))
    if custom := op.origin.gradient:
        advice = "Say it with ordinary ops and detach, as `x + (x.round() - x).detach()` does for a rounding."
        raise _refusal(op, f"autograd would not follow it, since it is {custom}", advice)
    if is_complex:
        raise _refusal(op, "it works on complex numbers")
    if rule is None:
        raise _refusal(op, op.params.get("reason") or "it has no derivative rule")
    rewriter.derive(op, rule, "tangent", "d")
    return general(copy, tangents) if general else [rule(copy.output, *copy.inputs, *tangents, **op.params)]


def _refusal(op: Op, reason: str, advice: str | None = None) -> ConversionError:
    where = op.origin
    inner = op_name(op.params["target"]) if "target" in op.params else where.op
    name = where.derived_from or op.name
    lines = [f"Cannot differentiate {name} = {where.op}{f', which uses {inner}' * (inner != where.op)}: {reason}."]
    lines += [f"  at {where.source}"] if where.source else []
    lines += [advice or f'Detach its result, or write it in primitives with @workbench.primitives.lowers("{inner}").']
    return ConversionError("\n".join(lines), name)
