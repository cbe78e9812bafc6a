"""Transpose: a linear map run backwards, from the cotangents of its outputs to those of its inputs."""

from __future__ import annotations

from workbench.errors import ConversionError, InputError, UnknownName, Unsupported
from workbench.graph.program import Origin
from workbench.primitives import cotangents as rules
from workbench.primitives.compound import filling
from workbench.primitives.graph import Graph, History, needed
from workbench.primitives.rewriting import Rewriter, Zero
from workbench.primitives.value import Op, Value, is_float


def linear_transpose(graph: Graph, wrt: str | list[str] | None = None, keep_outputs: bool = False) -> Graph:
    """`(*other inputs, *cotangents) -> the cotangents of the linear inputs`. After `linearize` that is reverse mode.

    For a graph of your own, `wrt` names the inputs that it is linear in: by default every floating-point one.
    With `keep_outputs`, the outputs that are no part of the linear map come first among the results.
    """
    variables, plain, results = _linear_map(graph, wrt)
    rewriter = Rewriter(graph, [each for each in graph.inputs if each not in variables])
    ops, linear, backwards = needed(graph.ops, [*results, *plain * keep_outputs]), set(variables), []
    for op in ops:
        if linear.intersection(op.inputs):
            linear.update(op.outputs)
            backwards.append(op)
        else:
            with rewriter.step(op, "No tangent reaches it, so it runs forward, before the backward pass."):
                rewriter.copy(op, "forward")

    cotangents: dict[Value, Value] = {}

    def accumulate(value: Value, cotangent: Value) -> None:
        cotangents[value] = cotangents[value] + cotangent if value in cotangents else cotangent

    primals = [each for each in plain if isinstance(each, Value) and is_float(each)]
    for result, named in zip(results, primals if len(primals) == len(results) else results, strict=True):
        seed = rewriter.new_input(f"grad_{named.name}", result)
        if result not in linear and filling(result) != 0:
            raise InputError(f"Cannot transpose {graph.name}: its output {result.name} is not linear in its inputs.")
        rewriter.builder.origin, rewriter.builder.stem = Origin("add", phase="backward"), "grad"
        with rewriter.builder.active():
            accumulate(result, seed)
    for op in reversed(backwards):
        with rewriter.step(op):
            for value, cotangent in _through(rewriter, op, linear, cotangents):
                accumulate(value, cotangent)
                rewriter.rename(cotangents[value], f"grad_{value.name.removeprefix('d_')}")
    outputs = rewriter.copied(plain * keep_outputs) + [cotangents.get(each, Zero.like(each)) for each in variables]
    name = f"vjp_{graph.name.removeprefix('jvp_')}"
    transposed = rewriter.finish("transpose", name, outputs, (len(results), len(variables)))
    seeds = list(zip(results, transposed.inputs[len(transposed.inputs) - len(results) :], strict=True))
    transposed.history = History("transpose", graph, rewriter.steps, linear, seeds)
    return transposed


def _linear_map(graph: Graph, wrt: str | list[str] | None) -> tuple[list[Value], list[Value], list[Value]]:
    """Its inputs, the graph's other outputs, and its outputs."""
    if not isinstance(graph, Graph):
        raise InputError(f"This takes a graph of primitives, as linearize gives, not {type(graph).__name__}.")
    if graph.linear and wrt is None:
        inputs, outputs = len(graph.inputs) - graph.linear[0], len(graph.outputs) - graph.linear[1]
        return graph.inputs[inputs:], graph.outputs[:outputs], graph.outputs[outputs:]
    floats = {each.name: each for each in graph.inputs if is_float(each)}
    names = list(floats) if wrt is None else [wrt] if isinstance(wrt, str) else wrt
    for name in set(names) - floats.keys():
        raise UnknownName("floating-point input", name, floats)
    return [floats[name] for name in names], [], [x for x in graph.outputs if isinstance(x, Value) and is_float(x)]


def _through(
    rewriter: Rewriter, op: Op, linear: set[Value], cotangents: dict[Value, Value]
) -> list[tuple[Value, Value]]:
    given = [cotangents.get(each, Zero.like(each)) for each in op.outputs]
    inputs = [rules.Unknown(x.name, x.dtype, x.shape) if x in linear else rewriter.values[x] for x in op.inputs]
    try:
        _check_linear(op, linear)
        rule = rules.RULES[op.primitive]
        rewriter.derive(op, rule, "backward", "grad")
        found = rule(given if op.primitive == "split" else given[0], *inputs, **op.params)
    except Unsupported as error:
        source = f"\n  at {op.origin.source}" if op.origin.source else ""
        raise ConversionError(f"Cannot transpose {op}, which is not linear: {error}.{source}", op.name) from None
    return [(x, dx) for x, dx in zip(op.inputs, found, strict=True) if x in linear and dx is not None]


def _check_linear(op: Op, linear: set[Value]) -> None:
    if op.primitive not in rules.RULES or not is_float(op.output):
        raise Unsupported(f"it applies {op.primitive} to a variable; linearize the graph first")
    others = [each for each in op.inputs if is_float(each) and each not in linear]
    if op.primitive in rules.JOINTLY_LINEAR:
        if offsets := [each.name for each in others if filling(each) != 0]:
            raise Unsupported(f"{offsets[0]} is not a variable, nor known to be zero")
    elif sum(each in linear for each in op.inputs) > 1:
        raise Unsupported("it multiplies two variables")
