import random

import numpy as np
import pytest
import sympy
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb
from workbench.regions import accesses
from workbench.regions.formulas import Formula, Variable, variable


def expression(function, *shape):
    return wb.open(lambda x: function(x), torch.rand(shape)).index_expression("output", "x")


@pytest.mark.parametrize(
    ("function", "shape", "text"),
    [
        (lambda x: x.roll(2, 0), (5, 3), "x[(i - 2) mod 5, j]"),
        (lambda x: x.roll(2, 0).roll(-2, 0), (5, 3), "x[i, j]"),
        (lambda x: x.reshape(2, 3, 4).flatten().reshape(4, 6), (4, 6), "x[i, j]"),
        (lambda x: x.T.flatten(), (4, 6), "x[i mod 4, i // 4]"),
        (lambda x: x.flip(0)[1::2], (9,), "x[7 - 2*i]"),
        (lambda x: x.softmax(1).sum(0), (4, 6), "x[r, i]  for 0 ≤ r < 4"),
        (lambda x: x.cumsum(0), (6,), "x[r]  for 0 ≤ r < 6  if r ≤ i"),
        (lambda x: F.pad(x, (2, 1)), (6,), "x[i - 2]  if 2 ≤ i ≤ 7"),
        (lambda x: F.interpolate(x, scale_factor=2), (2, 3, 4, 4), "x[n, m, i // 2, j // 2]"),
        (lambda x: F.pixel_shuffle(x, 2), (4, 3, 3), "x[2*(i mod 2) + (j mod 2), i // 2, j // 2]"),
        (lambda x: F.max_pool1d(x, 3, 2), (2, 9), "x[i, 2*j + kw]  for 0 ≤ kw < 3"),
    ],
)
def test_formulas_come_out_simplified(function, shape, text):
    assert text in [line.partition(" ← ")[2] for line in repr(expression(function, *shape)).splitlines()]


def test_they_are_sympy():
    rolled = expression(lambda x: x.roll(2, 0), 5, 3)
    i, j = rolled.variables
    assert rolled.indices == (sympy.Mod(i - 2, 5), j) and rolled.ranges == {} and rolled.condition is sympy.true
    assert r"\mathrm{x}[\left(i - 2\right) \bmod 5, j]" in rolled._repr_latex_()
    assert rolled.inverse().indices == (sympy.Mod(i + 2, 5), j)


def test_every_input_and_weight_at_once():
    found = wb.open(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2)), torch.tensor([1, 2, 3])).index_expression(
        "linear"
    )
    (i, j), [(k, values)] = found["1.weight"].variables, found["1.weight"].ranges.items()
    assert found["1.weight"].indices == (j, k) and values == range(4) and found["1.bias"].indices == (j,)
    [(ids, table)] = found["0.weight"].tables.items()
    assert found["0.weight"].indices == (sympy.IndexedBase(ids, integer=True)[i], k) and table is None and ids in found


def test_an_index_from_the_data_goes_by_its_name():
    c = wb.open(lambda x, ids: x[ids], (torch.rand(5, 2), torch.tensor([4, -1, 0])))
    assert repr(c.index_expression("output", "x")) == "index[i, j] ← x[ids[i] mod 5, j]"


def test_causal_attention_is_an_inequality():
    c = wb.open(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), tuple(torch.rand(3, 2, 5, 4)))
    assert repr(c.index_expression("output", "v")).endswith("v[n, k2, j]  for 0 ≤ k2 < 5  if k2 ≤ i")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sum(0), "over a range of r"),
        (lambda x: x.repeat(2, 1), "several elements of repeat read the same one"),
        (lambda x: x + x.T, "reads several"),
        (lambda x: x[x[0].long()], "depends on the data"),
    ],
)
def test_it_says_why_there_is_no_inverse(function, reason):
    found = expression(function, 3, 3)
    assert not found.is_one_to_one
    with pytest.raises(wb.InputError, match=reason):
        found.inverse()


def test_a_chain_that_is_too_long_is_refused():
    def branching(x):
        for level in range(12):
            x = x + x.roll(2**level)
        return x

    with pytest.raises(wb.InputError, match=r"c.index_expression\('add_11', "):
        expression(branching, 5000)


def test_simplifying_keeps_the_value():
    rng, variables = random.Random(0), [Variable("i", 0, 11), Variable("j", 0, 3), Variable("k", 0, 1)]
    values = dict(zip(variables, np.indices((12, 4, 2)), strict=True))
    for _ in range(300):
        pool = [(Formula.of(each), values[each]) for each in variables]
        for _ in range(12):
            (a, x), (b, y), n, m = *rng.choices(pool, k=2), rng.choice([1, 2, 3, 4, 6, 8]), rng.randint(-5, 5)
            function = rng.choice(
                [
                    lambda a, b, n, m: a * n + b,
                    lambda a, b, n, m: a * m + n,
                    lambda a, b, n, m: (a + m) // n,
                    lambda a, b, n, m: (a + m) % n,
                    lambda a, b, n, m: a // n % 2 * n + a % n - b,
                ]
            )
            formula, expected = function(a, b, n, m), function(x, y, n, m)
            assert (formula.at(values) == expected).all()
            assert formula.low <= expected.min() and expected.max() <= formula.high
            pool.append((formula, expected))


def test_masks_of_one_step_are_told_apart_by_their_values():
    def condition(bits):
        return accesses._holds(np.array(bits, bool), (variable("i", 4),), "step")

    assert condition([1, 0, 1, 0]) == condition([1, 0, 1, 0]) != condition([0, 1, 0, 1])
