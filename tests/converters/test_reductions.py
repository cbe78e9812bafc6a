"""TensorRT fuses some layers wrongly into the reduction after them, which only a real engine shows."""

import torch
import torch.nn.functional as F

from tests.support import check


def norm(x):
    return F.layer_norm(x, x.shape[-1:], eps=0.1)


def centred(x, dims):
    return x - x.amax(dims, keepdim=True)


CHAINS = [
    ((2, 3), lambda x: ((x - x.sum(1, keepdim=True)) * x).sum()),
    ((2, 3), lambda x: F.cross_entropy(x, x.sigmoid())),
    ((2, 3), lambda x: (x.softmax(1) * x).sum()),
    ((3, 5, 8), lambda x: ((x - x.sum(0, keepdim=True)) * x).sum()),
    ((4, 40), lambda x: x.log_softmax(0).log_softmax(1)),
    ((4, 16), lambda x: centred(x - x.sum(0, keepdim=True), 1)),
    ((2, 4, 2), lambda x: centred(F.pad(norm(x), (1, 2)), 2)),
    ((7, 3, 3, 3), lambda x: norm(x.amax((1, 3))).softmax(0)),
    ((7, 40, 2), lambda x: centred(norm(centred(x, 0)), (0, 1, 2))),
    ((16, 7, 4, 3), lambda x: norm(x).sin().amax((0, 1, 2))),
    ((2, 3), lambda x: ((x - x @ torch.tensor([[0.5], [2], [-1]])) * x).sum()),
    ((2, 3), lambda x: ((x - x @ torch.arange(9.0).view(3, 3)) * x).sum()),
    ((2, 3), lambda x: ((x - x[:, :1]) * x).sum()),
    ((4, 16), lambda x: ((x - x[0]) * x).sum(-1)),
    ((4, 16), lambda x: (x - x[:1]).softmax(-1)),
    ((3, 5, 8), lambda x: norm(x - x[:1] * x[1:2])),
    ((3, 5, 8), lambda x: ((x - x.unbind(1)[-1][:, None]) * x).sum()),
]


def test_a_reduction_after_a_short_one_or_a_broadcast_slice(backend):
    def model(inputs):
        return [chain(x) for (_, chain), x in zip(CHAINS, inputs, strict=True)]

    check(model, ([torch.randn(shape) for shape, _ in CHAINS],), backend, atol=1e-4, rtol=1e-4)
