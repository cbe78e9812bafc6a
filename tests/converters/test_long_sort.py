import math

import pytest
import torch

import workbench as wb
from tests.support import check


def awkward(*shape):
    """Many ties, both zeros, both infinities and NaN."""
    pool = torch.cat([torch.randn(200), torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0])])
    return pool[torch.randint(len(pool), shape)]


def test_a_vocabulary_sorts_stably(backend):
    check(lambda x: tuple(x.sort(dim=-1, descending=True, stable=True)), awkward(2, 151_000), backend)


def test_two_levels_of_merging(backend):
    falling = torch.arange(170_000.0).flip(0)
    check(lambda x: x.argsort(stable=True), torch.randn(170_000), backend, others=[falling])


def test_a_dynamic_axis_passes_the_limit(backend):
    others = [awkward(size, 3) for size in (1, 3840, 3841, 7681, 30_000)]
    dynamic = {"x": {0: (1, 100, 30_000)}}
    check(lambda x: tuple(x.sort(dim=0, stable=True)), awkward(50, 3), backend, dynamic, others)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_stay_exact_at_the_ends_of_their_range(backend, dtype):
    info = torch.iinfo(dtype)
    x = torch.tensor([info.min, info.min + 1, 0, info.max - 1, info.max], dtype=dtype)[torch.randint(5, (4001,))]
    check(lambda x: (*x.sort(stable=True), x.argsort(descending=True, stable=True)), x, backend)


def test_halves_and_booleans(backend):
    check(lambda x: (x.argsort(stable=True), (x > 0).argsort(stable=True)), awkward(4100).half(), backend)


def test_top_k_above_the_limit(backend):
    check(lambda x: tuple(x.topk(5000, dim=1)), torch.randperm(36_000).reshape(2, 9000, 2).float(), backend)


def test_memory_is_linear():
    layers = wb.convert(lambda x: x.argsort(), torch.zeros(1_000_000)).network.layers
    assert max(math.prod(value.shape) for layer in layers for value in layer.outputs) < 1_100_000
