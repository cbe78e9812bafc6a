"""Ops that differ in one setting need a kernel each. TensorRT shares kernels by a hash, which can miss a setting."""

import pytest
import torch
from torch.nn import functional as F

import workbench as wb
from tests.support import check

SHAPE = (2, 16, 16, 16)
_generator = torch.Generator().manual_seed(0)
KERNEL, MATRIX = (torch.randn(shape, generator=_generator) / 8 for shape in ((16, 16, 3, 3), (16, 16)))
GRID = torch.randint(-40, 41, (2, 16, 16, 2), generator=_generator) / 32
AXES = [(1,), (2,), (3,)]

# Each function with settings that keep the shape of its result.
OPS = {
    "leaky_relu": (F.leaky_relu, [(0.1,), (0.5,)]),
    "elu": (F.elu, [(1.0,), (0.5,)]),
    "clamp": (torch.clamp, [(0, 1), (0, 2), (-1, 1)]),
    "softmax": (torch.softmax, AXES),
    "cumsum": (torch.cumsum, AXES),
    "amax": (torch.amax, AXES),
    "topk": (lambda x, *settings: x.topk(16, *settings).values, [(3, True), (3, False), (2, True)]),
    "permute": (lambda x, *axes: x.permute(0, *axes).contiguous(), [(1, 3, 2), (2, 3, 1), (3, 1, 2)]),
    "pad": (F.pad, [((1, 1, 0, 0), mode) for mode in ("constant", "reflect", "replicate")] + [((2, 0, 0, 0),)]),
    "layer_norm": (lambda x, shape, eps: F.layer_norm(x, shape, eps=eps), [([16], 0.01), ([16], 1), ([16, 16], 1)]),
    "group_norm": (lambda x, groups, eps: F.group_norm(x, groups, eps=eps), [(2, 0.01), (16, 0.01), (16, 1)]),
    "max_pool": (F.max_pool2d, [(3, 1, 1), (5, 1, 2), ((3, 5), 1, (1, 2)), ((5, 3), 1, (2, 1))]),
    "avg_pool": (F.avg_pool2d, [(2, 2), (3, 2, 1), (3, 2, 1, False, False), (3, 2, 0, True)]),
    "resize": (
        lambda x, *settings: F.interpolate(x, 24, None, *settings),
        [("nearest",), ("nearest-exact",), ("bilinear", False), ("bilinear", True), ("bicubic", False)],
    ),
    "grid_sample": (
        lambda x, *settings: F.grid_sample(x.float(), GRID, "bilinear", *settings),
        [("zeros", False), ("zeros", True), ("border", False), ("reflection", False)],
    ),
    "attention": (
        lambda x, is_causal, scale: F.scaled_dot_product_attention(x, x / 2, x + 1, is_causal=is_causal, scale=scale),
        [(False, 0.25), (True, 0.25), (False, 0.5)],
    ),
    "convolution": (
        lambda x, spread, slope: F.leaky_relu(F.conv2d(x, KERNEL.to(x), None, 1, spread, spread), slope),
        [(1, 0.1), (2, 0.1), (1, 0.5)],
    ),
    "depthwise": (
        lambda x, spread, high: F.conv2d(x, KERNEL[:, :1].to(x), None, 1, spread, spread, 16).clamp(0, high),
        [(1, 0.5), (2, 0.5), (1, 1)],
    ),
    "product": (lambda x, scale, alpha: F.elu(x @ MATRIX.to(x) * scale, alpha), [(2, 1.0), (3, 1.0), (2, 0.5)]),
}
in_both_dtypes = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2)], ids=["fp32", "fp16"]
)


@in_both_dtypes
@pytest.mark.parametrize(("function", "settings"), OPS.values(), ids=OPS)
def test_in_one_engine(backend, function, settings, dtype, tolerance):
    def side_by_side(*inputs):
        return [function(x, *each) for x, each in zip(inputs, settings, strict=True)]

    check(side_by_side, tuple(torch.randn(SHAPE).to(dtype) for _ in settings), backend, rtol=tolerance, atol=tolerance)


@pytest.mark.gpu
@in_both_dtypes
@pytest.mark.parametrize(("function", "settings"), OPS.values(), ids=OPS)
def test_through_the_cache(function, settings, dtype, tolerance):
    for each in settings:
        x = torch.randn(SHAPE).to(dtype)
        check(lambda x, each=each: function(x, *each), x, "gpu", rtol=tolerance, atol=tolerance)


@in_both_dtypes
@pytest.mark.parametrize("bias", [False, True])
def test_two_products_with_one_hash(backend, bias, dtype, tolerance):
    narrow, wide = (torch.nn.Linear(128, width, bias, dtype=dtype) for width in (384, 512))
    inputs = tuple(torch.randn(2, 8, 64, 128).to(dtype))
    conversion = check(lambda x, y: (narrow(x), wide(y)), inputs, backend, rtol=tolerance, atol=tolerance)
    products = [layer for layer in conversion.network.layers if layer.type == "MatrixMultiply"]
    assert [layer.operands[0].shape[-1] for layer in products] == [128, 136]


def test_only_a_model_of_the_same_sizes_shares_cached_kernels():
    def family(rows, width, precision=None):
        return wb.open(torch.nn.Linear(8, width), torch.randn(rows, 8), precision=precision).family

    assert family(4, 16) == family(4, 16, "fp16")
    assert len({family(4, 16), family(5, 16), family(4, 24)}) == 3
