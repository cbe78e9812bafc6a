"""Every primitive's rules against `torch.func` in float64, on the raised graph."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

import workbench as wb
from tests.primitives.cases import CASES, smaller, tensor
from tests.support import assert_same, runner
from workbench import primitives as P
from workbench.graph.program import specs
from workbench.primitives.meanings import MEANINGS

EXACT = {"rtol": 1e-10, "atol": 1e-10}


def run(graph, *inputs):
    """Through the raised program, whose recorded types must be the true ones."""
    program = P.raise_to_aten(graph)
    for node, value in program.walk(dict(zip(program.examples, inputs, strict=True))):
        if isinstance(value, torch.Tensor):
            assert [(each.dtype, each.shape) for each in specs(node)] == [(value.dtype, value.shape)], node.name
    return value


def dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


def draw_case(data, name):
    """Half of the time the inputs are broadcast first, which raising puts off for as long as it can."""
    function, inputs = data.draw(CASES[name])
    shapes = [list(x.shape) for x in inputs]
    if name not in ("sqrt", "log", "pow", "div") and data.draw(st.booleans()):
        inputs = [tensor(data.draw, smaller(data.draw, list(x.shape))) if x.is_floating_point() else x for x in inputs]
    return (lambda *given: pytree.tree_leaves(function(*map(P.broadcast, given, shapes)))), inputs


def test_every_primitive_has_a_case():
    assert set(MEANINGS) - set(CASES) == {"pointwise", "opaque"}  # which only lowering makes


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
@settings(max_examples=20)
def test_derivatives_match_pytorch(name, data):
    function, inputs = draw_case(data, name)
    floats, rest = ([x for x in inputs if x.is_floating_point() == wanted] for wanted in (True, False))
    graph = P.trace(function, tuple(inputs))
    forward = P.linearize(graph)
    backward = P.linear_transpose(forward)

    def reference(*floats):
        return function(*floats, *rest)

    tangents = [torch.randn_like(x) for x in floats]
    results, expected = torch.func.jvp(reference, tuple(floats), tuple(tangents))
    assert_same(run(graph, *inputs), results, **EXACT)
    pushed = run(forward, *inputs, *tangents)
    assert_same(pushed, results + expected, **EXACT)

    cotangents = [torch.randn(y.shape, dtype=y.dtype) for y in results]
    pulled = run(backward, *inputs, *cotangents)
    assert_same(pulled, list(torch.func.vjp(reference, *floats)[1](cotangents)), **EXACT)
    torch.testing.assert_close(dot(pushed[len(results) :], cotangents), dot(tangents, pulled), **EXACT)
    assert_same(run(P.linear_transpose(backward), *inputs, *tangents), expected, **EXACT)


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
@settings(max_examples=5)
def test_second_derivatives_match_pytorch(name, data):
    """By way of ATen, as `wb.jvp(wb.vjp(c))` goes."""
    function, inputs = draw_case(data, name)
    floats, rest = ([x for x in inputs if x.is_floating_point() == wanted] for wanted in (True, False))

    def energy(*given):
        return sum(P.reduce(P.sin(y)) for y in function(*given))

    gradient = P.lower(P.raise_to_aten(P.linear_transpose(P.linearize(P.trace(energy, tuple(inputs))))))
    curvature = P.linearize(gradient, [each.name for each in gradient.inputs[: len(floats)]])
    tangents = [torch.randn_like(x) for x in floats]
    slopes = torch.func.grad(lambda *floats: energy(*floats, *rest), tuple(range(len(floats))))
    expected = torch.func.jvp(slopes, tuple(floats), tuple(tangents))
    actual = run(curvature, *inputs, torch.tensor(1.0).double(), *tangents)
    assert_same(actual, pytree.tree_leaves(expected), rtol=1e-9, atol=1e-9)


@given(data=st.data())
@settings(max_examples=3)
def test_every_gradient_converts(backend, data):
    """All side by side in one engine."""
    cases = [data.draw(CASES[name]) for name in CASES]
    inputs = [[x.float() if x.is_floating_point() else x for x in tensors] for _, tensors in cases]
    graph = P.trace(lambda given: [f(*tensors) for (f, _), tensors in zip(cases, given, strict=True)], (inputs,))
    gradient = P.linear_transpose(P.linearize(graph))
    call, device = runner(wb.open(gradient), backend)
    examples = list(gradient.examples.values())
    assert_same(call(*(x.to(device) for x in examples)), gradient(*examples), rtol=1e-4, atol=1e-4)
