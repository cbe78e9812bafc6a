import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import check

SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0]
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool]


def crowded(shape, dtype):
    """Many ties, and the values that a careless ranking gets wrong."""
    if dtype is torch.bool:
        return torch.rand(shape) > 0.5
    if dtype.is_floating_point:
        pool = [*SPECIAL, torch.finfo(dtype).max, torch.finfo(dtype).min]
    else:
        top = torch.iinfo(dtype).max
        pool = [top, top - 1, -top - 1, -top, 2**24, 2**24 + 1, 0]
    return torch.tensor(pool, dtype=dtype)[torch.randint(len(pool), shape)]


@st.composite
def tensors(draw):
    """An example, its `dynamic`, other inputs in that range, and an axis."""
    shape, dtype = draw(st.lists(st.integers(1, 5), max_size=4)), draw(st.sampled_from(DTYPES))
    dynamic = {"x": dict.fromkeys(range(len(shape)), (1, 3, 7))} if shape and draw(st.booleans()) else None
    other = [draw(st.integers(1, 7)) for _ in shape] if dynamic else shape
    rank = max(len(shape), 1)
    return crowded(shape, dtype), dynamic, [crowded(other, dtype)], draw(st.integers(-rank, rank - 1))


@settings(max_examples=14)
@given(case=tensors(), keepdim=st.booleans())
def test_argmax_and_argmin_take_the_first_extreme(backend, case, keepdim):
    x, dynamic, others, dim = case

    def extremes(x):
        x = x.int() if x.dtype is torch.bool else x
        along = x.argmax(dim, keepdim), x.argmin(dim, keepdim), *x.max(dim, keepdim)
        return *along, x.argmax(keepdim=keepdim), x.argmin()

    check(extremes, x, backend, dynamic, others)


@settings(max_examples=14)
@given(case=tensors(), descending=st.booleans())
def test_sorting_is_stable(backend, case, descending):
    x, dynamic, others, dim = case

    def orders(x):
        return *x.sort(dim=dim, descending=descending, stable=True), x.argsort(
            dim=dim, descending=not descending, stable=True
        )

    check(orders, x, backend, dynamic, others)


@pytest.mark.parametrize("largest", [True, False])
def test_topk_takes_k_from_a_shape(backend, largest):
    def top(x):
        return *x.topk(x.shape[0] // 2, 0, largest), *x.topk(3, -1, largest), *x[0].topk(1), *x[0, 0].topk(1, 0)

    x, other = (torch.randperm(rows * 5).reshape(rows, 5).float() for rows in (8, 4))
    other[1, 2], other[3, 2] = math.nan, math.inf
    check(top, x, backend, {"x": {0: (4, 8, 20)}}, [other])


def test_a_search_compares_in_the_dtype_of_the_sorted_values(backend):
    check(lambda a, b: torch.searchsorted(a, b), (torch.tensor([0.1, 2]).half(), torch.tensor(0.1)), backend)


def test_sort_at_the_layers_limit_is_one_ranking(backend):
    conversion = check(lambda x: tuple(x.sort(stable=True)), crowded((3840,), torch.int64), backend)
    assert [layer.type for layer in conversion["sort"].layers].count("TopK") == 1


@settings(max_examples=14)
@given(case=tensors(), data=st.data())
def test_permute_transpose_and_roll(backend, case, data):
    x, dynamic, others, dim = case
    order = [axis - x.ndim * data.draw(st.booleans()) for axis in data.draw(st.permutations(range(x.ndim)))]
    dims = data.draw(st.lists(st.integers(-x.ndim, x.ndim - 1), min_size=1, max_size=3)) if x.ndim else []
    shifts = [data.draw(st.integers(-20, 20)) for _ in dims]

    def moves(x):
        rolled = [x.roll(shifts, dims), x.roll(x.shape[0] * 2 - 5, -1)] if dims else []
        return x.permute(order), x.transpose(dim, -1), x.roll(-9), *rolled

    check(moves, x, backend, dynamic, others)
