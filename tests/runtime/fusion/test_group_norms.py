"""TensorRT for RTX has a kernel for group norms, which the converters avoid.

It misreads the constants behind it, and norms that differ only in their groups share it, in an engine or in the cache.
"""

import pytest
import torch
from torch.nn import functional as F

import workbench as wb
from tests.runtime.fusion import plans
from tests.support import check
from workbench.network import ops

IMAGES = (4, 16, 4, 8)  # that kernel takes multiples of 16 channels
TABLE = torch.randn(16, 32, generator=torch.Generator().manual_seed(0))
BY_CHANNEL = torch.arange(1.0, 17).view(16, 1, 1)
NORMS = [
    lambda x: F.group_norm(x, 2),
    lambda x: F.group_norm(x, 4),
    lambda x: F.group_norm(x, 4, eps=0.5),
    lambda x: F.instance_norm(x, weight=TABLE[0, :16], bias=TABLE[1, :16]),
    lambda x: F.instance_norm(x) + BY_CHANNEL,
    lambda x: F.group_norm(x.view(-1, 32, 16), 16).view_as(x) * BY_CHANNEL,
    lambda x: F.group_norm(x.flatten(2), 2) * TABLE,
    lambda x: F.group_norm(x, 2, torch.ones(16), torch.zeros(16)) + TABLE[:4, :8],
    lambda x: (F.group_norm(x, 2) + BY_CHANNEL) * 2,
    lambda x: (F.group_norm(x, 2) - 1) / BY_CHANNEL,
]


def side_by_side(inputs):
    return [norm(x) for norm, x in zip(NORMS, inputs, strict=True)]


def images(batch=4):
    return ([torch.randn(batch, *IMAGES[1:]) for _ in NORMS],)


@pytest.mark.parametrize("dynamic", [None, {"inputs": {0: (2, 4, 9)}}], ids=["fixed", "dynamic"])
def test_values(backend, dynamic):
    conversion = check(side_by_side, images(), backend, dynamic, [images(7 if dynamic else 4)], rtol=1e-4, atol=1e-4)
    assert not any("Gnor" in name for name in plans.kernel_names(conversion.network))


def test_a_model_with_other_groups_gets_no_stale_kernel(backend):
    for groups in (2, 4):
        check(torch.nn.GroupNorm(groups, 16), torch.randn(IMAGES), backend, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_raw", [True, False])
def test_only_a_raw_layer_with_a_scale_for_each_row_gets_that_kernel(is_raw):
    conversion = wb.open(lambda x: F.group_norm(x, 2), x := torch.randn(IMAGES))

    @conversion.converter("aten.group_norm.default")
    def by_row(x, groups):
        given = x.reshape([4, groups, -1]), ops.full([1, groups, 1], 1.0), ops.full([1, groups, 1], 0.0)
        if is_raw:
            return ops.emit("Normalization", given, x.dtype, given[0].shape, axes=(2,), epsilon=1e-5).reshape(x.shape)
        return ops.normalize(given[0], 1, *given[1:], 1e-5).reshape(x.shape)

    torch.testing.assert_close(conversion.emulate(x), F.group_norm(x, 2))
    assert ("Gnor" in plans.kernel_names(conversion.network)) == is_raw
