"""Small programs of the kinds that converters get wrong, each against eager PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor

from tests.support import check

EXACT = 2**24  # the last integer before float32 starts to skip some
inf, nan = math.inf, math.nan


def int32(*values):
    return tensor(values, dtype=torch.int32)


def shuffled(*shape):
    return torch.randperm(math.prod(shape)).reshape(shape) * 0.5 - 9


def coins(*shape):
    return torch.rand(shape) < 0.5


def put(x, key, values):
    y = x + 0
    y[key] = values
    return y


# name: (program, a function that makes its inputs)
FIXED = {
    "reshape after permute": (lambda x: x.permute(1, 2, 0).contiguous().view(10, 6), lambda: randn(3, 5, 4)),
    "topk on a long inner axis": (lambda x: tuple(x.topk(31, dim=-2)), lambda: shuffled(3, 21_000, 1)),
    "sort with its defaults": (lambda x: tuple(x.sort()), lambda: shuffled(2, 9)),
    "argsort past the TopK layer": (lambda x: x.argsort(0, True), lambda: shuffled(6001)),
    "topk just past the layer": (lambda x: tuple(x.topk(3841, 1, False)), lambda: shuffled(2, 3900)),
    "extremes of large integers": (
        lambda x: (x.argmax(-1), x.argmin(0), (-x).argmin(1), *x.max(0), *x.min(1)),
        lambda: int32([EXACT + 4, EXACT + 5, -7], [2**30 + 6, 2**30 + 7, 2**30 + 5]),
    ),
    "order of large integers": (
        lambda a, b: (*a.topk(3), *b.sort(descending=True)),
        lambda: (int32(EXACT + 9, -4, EXACT + 8, EXACT + 11), tensor([2**60, 2**60 + 2, -(2**55), 2**60 + 1])),
    ),
    "the first of ties wins": (
        lambda x: (x.argmin(1), x.argmax(1), *x.sort(stable=True, dim=1, descending=True)),
        lambda: torch.randint(4, (3, 410)).float(),
    ),
    "NaN ranks above infinity": (
        lambda x: (x.argmin(1), x.argmax(1), *x.sort(1), *x.topk(2)),
        lambda: tensor([[inf, -inf, nan, 3], [0, inf, -1, -inf]]),
    ),
    "nothing to rank, roll or permute": (
        lambda x, none: (*x.topk(0, 0), none.roll(2), none.argmin(1), none.t()),
        lambda: (randn(4, 2), randn(0, 5)),
    ),
    "one axis rolled under two names": (lambda x: x.roll((3, 1), (-2, 0)), lambda: randn(6, 2)),
    "what counts as nonzero": (lambda x: x.nonzero(), lambda: tensor([-0.0, inf, 0.0, -3e-43, nan])),
    "where over three ranks": (torch.where, lambda: (coins(3, 1), randn(5), randn(2, 3, 5))),
    "where with a scalar tensor": (lambda x, y: torch.where(x < 0, y, x), lambda: (randn(3, 3), tensor(2.25))),
    "mixed dtypes meet": (
        lambda m, i, h: (torch.where(m, h, i), torch.where(m, 1.5, i), torch.cat([h, m, i])),
        lambda: (coins(4), int32(9, -2, 0, 5), randn(4).half()),
    ),
    "int64 rows": (lambda x, i: x.index_select(1, i), lambda: (randn(2, 7), tensor([6, 6, 0]))),
    "an index smaller than the data": (lambda x, i: x.gather(0, i), lambda: (randn(6, 4), tensor([[5, 0], [2, 5]]))),
    "indices from the end": (lambda x, i: x[i], lambda: (randn(4, 3), tensor([-4, 2, -1]))),
    "indices together and apart": (
        lambda x, i, j: (x[:, i, j], x[i, :, j]),
        lambda: (randn(4, 4, 5, 2), tensor([3, 1]), tensor([[4], [0], [2]])),
    ),
    "a write at indices apart": (
        lambda x, i, j, v: put(x, (i, slice(None), j), v),
        lambda: (randn(4, 3, 5), tensor([3, 0]), tensor([2, 2]), randn(2, 3)),
    ),
    "repeated indices add up": (
        lambda x, i, v: x.scatter_add(0, i, v),
        lambda: (randn(5, 2), tensor([[4, 0], [4, 0], [1, 0]]), randn(3, 2)),
    ),
    "slice bounds far outside": (lambda x: (x[-6:-2], x[-70:4], x[2 : 2**63 - 1 : 4], x[50:]), lambda: randn(11)),
    "joining empty tensors": (lambda x: torch.cat([x, x.new_empty(0), x[..., :0], -x], -1), lambda: randn(3, 2, 2)),
    "a zero size is no placeholder": (
        lambda none, x: torch.cat([x, none[1]], 0),
        lambda: (randn(3, 0, 2, 5), randn(4, 2, 5)),
    ),
    "large remainders": (lambda x: x % 10, lambda: int32(EXACT + 3, 2**31 - 2, -5 * EXACT - 1, -3)),
    "signs in integer division": (
        lambda a, b: (a / b, a // b, a.div(b, rounding_mode="trunc"), a % b, a.fmod(b)),
        lambda: (int32(11, 11, -11, -11, 0, 8), int32(4, -4, 4, -4, 5, -2)),
    ),
    "alpha": (
        lambda a, b: (a.add(b, alpha=-2), a.sub(b, alpha=1.5), torch.rsub(a, b, alpha=4)),
        lambda: (randn(4), randn(3, 4)),
    ),
    "booleans as numbers": (lambda a, b: (a + b, a * b, a.sum(), b.sum(0), a.cumsum(1)), lambda: tuple(coins(2, 4, 5))),
    "an exact running sum": (lambda x: x.cumsum(0), lambda: int32(4 * EXACT, 1, 2, -EXACT, 1)),
    "padding that crops": (lambda x: F.pad(x, (3, -2, -1, 1), value=-6.0), lambda: randn(2, 1, 4, 6)),
    "pooling rounded up": (
        lambda x: (F.max_pool2d(x, 3, ceil_mode=True), F.max_pool2d(x, 2, 2, 1, ceil_mode=True)),
        lambda: -torch.rand(1, 3, 7, 11),
    ),
    "uneven adaptive windows": (
        lambda x: (F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_avg_pool2d(x, (2, 13))),
        lambda: randn(2, 1, 10, 8),
    ),
    "resizing by a fraction": (
        lambda x: [F.interpolate(x, None, 1.7, "bilinear", corners) for corners in (False, True)],
        lambda: randn(1, 3, 6, 9),
    ),
    "attention under a boolean mask": (
        F.scaled_dot_product_attention,
        lambda: (randn(2, 1, 4, 16), randn(2, 1, 7, 16), randn(2, 1, 7, 16), torch.ones(4, 7).triu(2).bool()),
    ),
    "causal attention of unequal lengths": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.35),
        lambda: (randn(1, 3, 2, 16), randn(1, 3, 7, 16), randn(1, 3, 7, 16)),
    ),
}


@pytest.mark.parametrize("name", FIXED)
def test_fixed_sizes(backend, name):
    program, make = FIXED[name]
    check(program, make(), backend)


# name: (program, a function from two sizes to its inputs, the input axes that have the first size and the second)
DYNAMIC = {
    "roll on two axes": (lambda x: x.roll((5, -3), (0, 2)), lambda m, n: randn(m, 2, n), {"x": (0, 2)}),
    "roll past the size": (lambda x: (x.roll(-9, 1), x.roll(23)), lambda m, n: randn(m, n), {"x": (0, 1)}),
    "the first axis moves": (lambda x: x.permute(1, 2, 0), lambda m, n: randn(m, 3, n), {"x": (0, 2)}),
    "sort": (lambda x: tuple(x.sort(0, True)), lambda m, n: shuffled(m, n), {"x": (0, 1)}),
    "argmin": (lambda x: (x.argmin(0), x.argmax()), lambda m, n: shuffled(3, m, n), {"x": (1, 2)}),
    "a stop past the end": (lambda x: x[1:900, :900] - 1, lambda m, n: randn(m + 2, n), {"x": (0, 1)}),
    "arange": (lambda x: x * torch.arange(x.shape[0])[:, None], lambda m, n: randn(m, n), {"x": (0, 1)}),
    "nonzero, then reshape": (lambda x: (x < 0).nonzero().flatten() * 3, lambda m, n: randn(m, n), {"x": (0, 1)}),
    "expand": (
        lambda x, y: x - y[:, None].expand(-1, x.shape[1], -1),
        lambda m, n: (randn(m, n, 2), randn(m, 2)),
        {"x": (0, 1), "y": (0,)},
    ),
    "a write beside a dynamic axis": (
        lambda x, i, v: put(x, (slice(None), i), v),
        lambda m, n: (randn(m, 6, n), tensor([5, 2]), randn(m, 2, n)),
        {"x": (0, 2), "v": (0, 2)},
    ),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_sizes(backend, name):
    program, make, axes = DYNAMIC[name]
    dynamic = {argument: dict.fromkeys(listed, (1, 24)) for argument, listed in axes.items()}
    check(program, make(6, 11), backend, dynamic, [make(1, 1), make(2, 24), make(19, 3)])
