import math

import pytest
import torch
import torch.nn.functional as F

import workbench as wb
from tests.support import check, runner

attend = F.scaled_dot_product_attention


def test_masks_scales_and_grouped_heads(backend):
    def variants(q, k, v, keep):
        bias = torch.where(keep, 0.5, -math.inf)
        return (
            attend(q, k, v, keep, enable_gqa=True),
            attend(q, k, v, bias, scale=0.3, enable_gqa=True),
            attend(q[:, :2], k, v, is_causal=True),
        )

    def inputs(queries, keys):
        keep = torch.rand(queries, keys) > 0.4
        keep[0] = False  # a query that sees nothing
        return torch.randn(2, 4, queries, 8), *torch.randn(2, 2, 2, keys, 8), keep

    short, long = (1, 3, 9), (2, 5, 12)
    dynamic = {"q": {2: short}, "k": {2: long}, "v": {2: long}, "keep": {0: short, 1: long}}
    check(variants, inputs(3, 5), backend, dynamic, [inputs(7, 2), inputs(1, 12)])


def test_a_float32_mask_stays_finite_in_float16(backend):
    def masked(q, keep):
        return attend(q, q, q, (1 - keep.float()) * torch.finfo(torch.float32).min)

    q, keep = torch.randn(1, 2, 4, 16), torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0]]).repeat(2, 1)
    run, device = runner(wb.convert(masked, (q, keep), precision="fp16"), backend)
    result = run(q.to(device), keep.to(device)).cpu()
    # What a query that sees nothing gives depends on the dtype's lowest number in PyTorch too, but it is never NaN.
    assert result.isfinite().all()
    torch.testing.assert_close(result[:, :, ::2], masked(q, keep)[:, :, ::2], atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_long_products_add_up_in_float32(backend, dtype):
    x, weight = torch.randn(64, 8192).to(dtype), torch.randn(64, 8192).to(dtype)
    exact = F.linear(x.double(), weight.double())
    run, device = runner(wb.convert(lambda x: F.linear(x, weight), x), backend)
    assert (run(x.to(device)).cpu() - exact).norm() < 1.1 * (exact.to(dtype) - exact).norm()


@pytest.mark.parametrize("width", [8, 512, pytest.param(64, marks=pytest.mark.gpu)])
def test_large_float16_scores_are_not_rounded(width):
    q, k, v = (torch.randn(3, 2, 2, 128, width) * 4).half()
    exact = attend(q.double(), k.double(), v.double())
    run, device = runner(wb.convert(attend, (q, k, v)), "gpu" if torch.cuda.is_available() else "emulator")
    assert (run(*(x.to(device) for x in (q, k, v))).cpu() - exact).norm() < 6e-4 * exact.norm()


def test_very_few_keys(backend):
    q, k, v = torch.randn(2, 2, 64, 32), *torch.randn(2, 2, 2, 4, 32)
    check(
        lambda q, k, v: (attend(q, k, v), attend(q, k, v, is_causal=True).sum(-1)),
        (q, k, v),
        backend,
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.skipif(torch.__version__ >= "2.14", reason="PyTorch refuses both together")
def test_a_query_that_the_mask_and_causality_together_blind(backend):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=True)

    inputs = (*torch.randn(3, 1, 2, 8, 16), (torch.arange(8) >= 3).expand(8, 8))
    run, device = runner(wb.convert(attend, inputs), backend)
    expected = F.scaled_dot_product_attention(*inputs[:3], inputs[3].tril())
    torch.testing.assert_close(run(*(x.to(device) for x in inputs)).cpu(), expected, rtol=1e-4, atol=1e-5)
