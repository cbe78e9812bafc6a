import functools
import itertools

import numpy as np
import pytest
import sympy
import torch

import workbench as wb
from tests.regions.chains import ALL, REARRANGING, Chain, indices, oracle

SEEDS = range(len(ALL) + 8)


@functools.cache
def opened(seed):
    chain = Chain(seed)
    print(chain.names)
    return wb.open(chain, chain.example), oracle(chain, chain.example), chain.example.shape


def relation(expression, shape, source_shape):
    """Evaluates the SymPy formulas at every index and every value of the reduction variables."""
    found = np.zeros((*shape, *source_shape), bool)
    tables = {sympy.Symbol(name): _Clipped(table) for name, table in expression.tables.items()}
    for reading in expression.readings:
        symbols = [*expression.variables, *reading.ranges]
        grid = np.indices([*shape, *map(len, reading.ranges.values())], sparse=True)
        formulas = [*sympy.And.make_args(reading.condition), *reading.indices]
        function = sympy.lambdify([*symbols, *tables], formulas, [{"floor": _floor}, "numpy"], docstring_limit=0)
        values = np.broadcast_arrays(*grid, *function(*grid, *tables.values()))
        first_index = len(values) - len(source_shape)
        holds = np.all(values[len(grid) : first_index], 0)
        places = [np.round(each[holds]).astype(int) for each in (*values[: len(shape)], *values[first_index:])]
        assert all((each >= 0).all() for each in places)
        found[tuple(places)] = True
    return torch.from_numpy(found)


def _floor(x):
    """SymPy writes a third as a float."""
    return np.floor(x + 1e-9)


class _Clipped:
    """A formula may look outside a table where its condition does not hold."""

    def __init__(self, table):
        self.table = table

    def __getitem__(self, key):
        parts = zip(key if isinstance(key, tuple) else [key], self.table.shape, strict=True)
        return self.table[tuple(np.clip(np.round(part).astype(int), 0, size - 1) for part, size in parts)]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_element_needs_what_the_oracle_says(seed):
    c, depends, shape = opened(seed)
    for index in indices(depends.shape[: -len(shape)]):
        assert torch.equal(c.region("output", index)["x"].mask, depends[index]), index


@pytest.mark.parametrize("seed", SEEDS)
def test_each_element_affects_what_the_oracle_says(seed):
    c, depends, shape = opened(seed)
    for index in indices(shape):
        assert torch.equal(c.affected("x", index)["output"].mask, depends[(..., *index)]), index


@pytest.mark.parametrize("seed", SEEDS)
def test_whole_axes_and_random_masks_give_the_union(seed):
    c, depends, shape = opened(seed)
    result_shape = depends.shape[: -len(shape)]
    table = depends.reshape(result_shape.numel(), -1)
    for query, name, other, size, rows in (
        (c.region, "output", "x", result_shape, table),
        (c.affected, "x", "output", shape, table.T),
    ):
        for varying in itertools.product(*({1, each} for each in size)):
            mask = (torch.rand(varying) < 0.4).expand(size) | (max(varying) == 1)
            assert torch.equal(query(name, mask)[other].mask.flatten(), rows[mask.flatten()].any(0))


@pytest.mark.parametrize("seed", SEEDS)
def test_index_expressions_agree_with_the_oracle(seed):
    c, depends, shape = opened(seed)
    expression = c.index_expression("output", "x")
    assert torch.equal(relation(expression, depends.shape[: -len(shape)], shape), depends), expression


@pytest.mark.parametrize("seed", range(2 * len(REARRANGING)))
def test_a_rearrangement_has_an_inverse(seed):
    chain = Chain(seed, REARRANGING, length=5)
    x, y = chain.example, chain(chain.example)
    inverse = wb.open(chain, x).index_expression("output", "x").inverse()
    found = relation(inverse, x.shape, y.shape).reshape(x.numel(), y.numel())
    assert torch.equal(found.T, oracle(chain, x).reshape(y.numel(), x.numel())), inverse
