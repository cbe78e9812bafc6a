import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.sizes import Symbol

BATCH, LENGTH = Symbol("batch", 1, 2, 6).size, Symbol("length", 0, 4, 9).size
FUNCTIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    *((f, f) for f in (operator.lt, operator.le, operator.gt, operator.ge)),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.equal, operator.eq),
]
formulas = st.recursive(
    st.sampled_from(["batch", "length"]) | st.integers(-7, 7),
    lambda inner: st.tuples(st.sampled_from(FUNCTIONS), inner, inner),
    max_leaves=6,
)


def compute(formula, values, side):
    if isinstance(formula, tuple):
        functions, left, right = formula
        return functions[side](compute(left, values, side), compute(right, values, side))
    return values.get(formula, formula)


@settings(max_examples=600)
@given(formulas, st.integers(1, 6), st.integers(0, 9))
def test_a_formula_has_the_value_and_bounds_of_plain_arithmetic(formula, batch, length):
    values = {"batch": batch, "length": length}
    try:
        expected = compute(formula, values, 1)
    except ZeroDivisionError:
        assume(False)
    size = compute(formula, {"batch": BATCH, "length": LENGTH}, 0)
    assert sizes.evaluate(size, values) == expected
    low, high = sizes.bounds(size)
    assert low <= expected <= high


def test_ranges_and_common_factors_settle_what_they_can():
    assert sizes.minimum(LENGTH, 500) == LENGTH
    assert (BATCH * 12 * 64) // (BATCH * 64) == 12
    assert (2 * BATCH + 5) // 2 == BATCH + 2
    assert (4 * LENGTH) % 2 == 0
    assert (BATCH > 0) == 1


def test_branching_on_an_open_size_is_refused():
    with pytest.raises(Unsupported, match="only at run time"):
        bool(BATCH > 3)
