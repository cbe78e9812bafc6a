import re

import pytest
import torch

import workbench as wb
from tests.support import assert_same
from workbench import primitives as P

INDEX = torch.tensor([0, 1])
IMAGE = torch.zeros(1, 4, 5, 5)
BAD_CALLS = [
    ("fill_const: `shape`", lambda x: P.fill_const([2, -1], 0.0)),
    ("fill_const: `value`", lambda x: P.fill_const([2], 0.5, torch.int64)),
    ("fill_const: `dtype`", lambda x: P.fill_const([2], 0.5, "float32")),
    ("iota: `length`", lambda x: P.iota(-1)),
    ("add: `b` must broadcast against [2, 3], and is float32[3, 2]", lambda x: P.add(x, P.transpose(x, [1, 0]))),
    ("mul: `b` must be float32", lambda x: P.mul(x, P.cast(x, torch.float64))),
    ("sub: `a`", lambda x: P.sub("1", x)),
    ("add: `a` must be a tensor", lambda x: P.add(1, 2)),
    ("div: `a` must be floating-point", lambda x: P.div(P.cast(x, torch.int64), 2)),
    ("sqrt: `x`", lambda x: P.sqrt(P.compare(x, 0, "gt"))),
    ("compare: `op`", lambda x: P.compare(x, 0, ">")),
    ("select: `condition`", lambda x: P.select(x, x, 0)),
    ("cast: `dtype`", lambda x: P.cast(x, float)),
    ("reshape: `shape` must hold the 6 elements", lambda x: P.reshape(x, [4, -1])),
    ("reshape: `shape`", lambda x: P.reshape(x, [-1, -1])),
    ("broadcast: `shape`", lambda x: P.broadcast(x, [4, 3])),
    ("broadcast: `shape`", lambda x: P.broadcast(x, [3])),
    ("transpose: `axes` must name no axis twice", lambda x: P.transpose(x, [0, -2])),
    ("transpose: `axes` must list all 2", lambda x: P.transpose(x, [0])),
    ("roll: `shift`", lambda x: P.roll(x, 0.5, 0)),
    ("split: `sections` must divide 3", lambda x: P.split(x, 2, 1)),
    ("split: `sections`", lambda x: P.split(x, [1, 1], 1)),
    ("split: `axis`", lambda x: P.split(x, 2, 2)),
    ("concat: `parts`", lambda x: P.concat([])),
    ("concat: `parts[1]`", lambda x: P.concat([x, P.transpose(x, [1, 0])])),
    ("reduce: `axes`", lambda x: P.reduce(x, [2])),
    ("reduce: `keepdim`", lambda x: P.reduce(x, [0], "max")),
    ("reduce: `op`", lambda x: P.reduce(x, op="prod")),
    ("matmul: `b` must have 3 rows", lambda x: P.matmul(x, x)),
    ("matmul: `a`", lambda x: P.matmul(P.reshape(x, [6]), x)),
    ("slice_select: `strides`", lambda x: P.slice_select(x, [0], [0], [2], [0])),
    ("slice_select: `ends`", lambda x: P.slice_select(x, [0, 1], [0, 0], [2])),
    ("slice_assign: `y` must be float32[1, 3]", lambda x: P.slice_assign(x, x, [0], [0], [1])),
    ("set_value: `value`", lambda x: P.set_value(x, x, [0], [0], [1])),
    ("gather: `index`", lambda x: P.gather(x, x)),
    ("gather: `index` must hold numbers from 0 to 1", lambda x: P.gather(x, INDEX + 1)),
    ("scatter_add: `y`", lambda x: P.scatter_add(x, x, INDEX, 1)),
    ("convolution: `x`", lambda x: P.convolution(x, x)),
    ("convolution: `weight`", lambda x: P.convolution(IMAGE, torch.zeros(2, 3, 1, 1))),
    ("convolution: `groups`", lambda x: P.convolution(IMAGE, torch.zeros(3, 2, 1, 1), groups=2)),
    ("convolution: `stride`", lambda x: P.convolution(IMAGE, torch.zeros(2, 4, 1, 1), [1, 1, 1])),
    (
        "convolution_transpose: `output_padding`",
        lambda x: P.convolution_transpose(IMAGE, torch.zeros(4, 1, 1, 1), output_padding=1),
    ),
    ("max_pool: `x` must be as large as the window", lambda x: P.max_pool(IMAGE, 6)),
    ("max_pool: `padding`", lambda x: P.max_pool(IMAGE, 2, padding=2)),
]


@pytest.mark.parametrize(("message", "function"), BAD_CALLS)
def test_bad_arguments_are_refused_by_name(message, function):
    for call in (function, lambda x: P.trace(function, x)):
        with pytest.raises(wb.InputError, match=re.escape(message)):
            call(torch.zeros(2, 3))


def test_a_value_cannot_steer_python():
    with pytest.raises(wb.InputError, match="Use select"):
        P.trace(lambda x: x if P.reduce(x) > 0 else -x, torch.zeros(2))


WEIGHT = torch.linspace(-1, 1, 12).reshape(3, 4)


def layer(x):
    left, right = P.split(P.tanh(P.matmul(x, WEIGHT) + 1), 2, axis=1)
    return {"y": P.reduce(P.set_value(left, 0, [1], [0], [1]) / P.sqrt(2 + right), [1], keepdim=True)}


def layer_in_torch(x):
    hidden = torch.tanh(x @ WEIGHT + 1)
    return {"y": hidden[:, 1:2] / (2 + hidden[:, 3:]).sqrt()}


@pytest.mark.parametrize("traced", [False, True])
def test_a_program_in_primitives_opens_and_differentiates(traced):
    x, dynamic = torch.randn(2, 3), {"x": {0: (1, 2, 8)}}
    conversion = wb.open(P.trace(layer, x, dynamic)) if traced else wb.open(layer, x, dynamic)
    x, dy = torch.randn(5, 3), torch.randn(5, 1)
    assert_same(conversion.emulate(x), layer_in_torch(x))
    assert_same(wb.vjp(conversion).emulate(x, dy), torch.func.vjp(layer_in_torch, x)[1]({"y": dy}))
    assert "P.tanh" in conversion["tanh"].source.text


def test_a_graph_runs_in_pytorch_and_inside_another():
    inner = P.trace(layer, torch.randn(2, 3), {"x": {0: (1, 2, 8)}})
    outer = P.trace(lambda x: inner(P.concat([x, x]))["y"], torch.randn(2, 3), {"x": {0: (1, 3, 4)}})
    x = torch.randn(3, 3)
    assert_same(inner(x), layer_in_torch(x))
    assert_same(outer(x), layer_in_torch(x)["y"].repeat(2, 1))
    assert str(outer.outputs[0].spec) == "float32[2*s0, 1]"
    with pytest.raises(wb.InputError, match=r"`x` must be float32\[s0, 3\]"):
        P.trace(inner, torch.randn(2, 4))


def test_a_graph_prints_as_a_listing():
    assert repr(P.trace(lambda x: P.reduce(x * x, 0), torch.zeros(3))).splitlines() == [
        "def lambda(x: float32[3]):",
        "    mul: float32[3] = mul(x, x)",
        "    reduce: float32[] = reduce(mul, axes=[0], keepdim=False, op=sum)",
        "    return reduce",
    ]
