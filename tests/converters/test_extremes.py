"""Layers at values and sizes far from the usual."""

from functools import partial

import torch
import torch.nn.functional as F

import workbench as wb
from tests.converters.side_by_side import check_all
from tests.support import assert_same, runner


def test_float16_batch_norm_far_from_zero(backend):
    def norm(mean, var, eps=1e-5):
        statistics = torch.full([4], mean).half(), torch.full([4], var).half()
        return lambda x: F.batch_norm(x * var + mean, *statistics, eps=eps)

    functions = {"far": norm(300, 0.25), "flat": norm(300, 0.0), "tiny": norm(0, 0.0, 1e-12), "usual": norm(1, 2.0)}
    check_all(functions, [torch.randint(-8, 8, (2, 4, 8)).half()], backend, rtol=2e-3, atol=2e-3)


def test_a_window_beyond_the_pooling_layer(backend):
    check_all({"mean": lambda x: F.adaptive_avg_pool2d(x, (1, 2))}, [torch.randn(1, 1, 400, 800)], backend)


def test_float16_norms_keep_a_tiny_epsilon_and_round_once(backend):
    weight, bias = torch.full([32], 1000).half(), torch.full([32], -1000).half()

    def model(x):
        return F.layer_norm(x, [32], weight, bias, 1e-12), F.group_norm(x, 1, weight, bias, 1e-12)

    x = (torch.arange(32) % 2 + torch.rand(3, 32) / 100).half()
    x[0] = 1
    run, device = runner(wb.convert(model, x), backend)
    exact = F.layer_norm(x.double(), [32], weight.double(), bias.double(), 1e-12).half()
    assert_same(run(x.to(device)), (exact, exact), rtol=1e-3, atol=1e-3)


def test_the_nearest_pixel_halfway_between_two(backend):
    steps = torch.arange(-40, 41) / 16
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[None]
    functions = {
        f"{padding} {corners}": partial(F.grid_sample, mode="nearest", padding_mode=padding, align_corners=corners)
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    }
    check_all(functions, [torch.randn(1, 2, 5, 8), grid], backend, rtol=0, atol=0)
