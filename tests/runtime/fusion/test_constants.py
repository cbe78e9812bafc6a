"""TensorRT folds constants into the kernel ahead of them. Here they have every shape, and come in either order."""

import itertools

import pytest
import torch
from torch.nn import functional as F

from tests.support import check

SHAPE = (2, 32, 8, 16)  # multiples of 16 get kernels of their own


def weight(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) / shape[-1]


KERNEL, MATRIX, ROW = weight(32, 32, 3, 3) / 8, weight(16, 16), weight(32) + 1
AHEAD = {
    "convolution": lambda x: F.conv2d(x, KERNEL.to(x), padding=1),
    "depthwise": lambda x: F.conv2d(x, KERNEL[:, :1].to(x), ROW.to(x), padding=1, groups=32),
    "linear": lambda x: F.linear(x, MATRIX.to(x), MATRIX[0].to(x)),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
    "group_norm": lambda x: F.group_norm(x, 4),
    "instance_norm": lambda x: F.instance_norm(x, weight=ROW.to(x), bias=-ROW.to(x)),
    "convolved_norm": lambda x: F.instance_norm(F.conv2d(x, KERNEL.to(x), padding=1)),
    "layer_norm": lambda x: F.layer_norm(x, [16]),
}
# A convolution takes on no op whose result leaves the engine, so one of these is pooled.
BEHIND = [lambda y, a, b: y * a + b, lambda y, a, b: F.avg_pool2d((y + b) * a, 2)]
VARYING_AXES = [(), (0,), (1,), (2,), (3,), (0, 1), (2, 3), (1, 2, 3), (0, 1, 2, 3)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 2e-2)], ids=["fp32", "fp16"])
@pytest.mark.parametrize("ahead", AHEAD.values(), ids=AHEAD)
def test_constants_behind_a_kernel(backend, ahead, dtype, tolerance):
    shapes = [[size if axis in axes else 1 for axis, size in enumerate(SHAPE)] for axes in VARYING_AXES]
    cases = [
        (behind, (torch.rand(shape) + 0.5).to(dtype), torch.randn(shape).to(dtype))
        for behind, shape in itertools.product(BEHIND, shapes)
    ]

    def side_by_side(*inputs):
        return [behind(ahead(x), a, b) for (behind, a, b), x in zip(cases, inputs, strict=True)]

    check(side_by_side, tuple(torch.randn(SHAPE).to(dtype) for _ in cases), backend, rtol=tolerance, atol=tolerance)
