"""`nn.TransformerEncoder` with a padding mask, which eager runs in two ways."""

import pytest
import torch
from torch import nn, randn

import workbench as wb
from tests.support import assert_same, check

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
CLOSE = {"atol": 2e-5, "rtol": 2e-5}


def padding(length, *kept):
    return torch.arange(length) >= torch.tensor(kept)[:, None]


def encoder(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, **options).eval()
    return lambda x, padded: model(x, src_key_padding_mask=padded)


def shifted_norm():
    norm = nn.LayerNorm(8)
    nn.init.normal_(norm.bias)
    return norm


@pytest.mark.parametrize("options", [{}, {"norm": shifted_norm()}, {"enable_nested_tensor": False}])
def test_padded_positions_are_as_in_eager(options, backend):
    ranges = {0: (1, 2, 4), 1: (1, 5, 9)}
    others = [(randn(3, 7, 8), padding(7, 3, 6, 1)), (randn(2, 4, 8), padding(4, 4, 2).flip(1))]
    inputs = randn(2, 5, 8), padding(5, 5, 2)
    check(encoder(**options), inputs, backend, {"x": ranges, "padded": ranges}, others, **CLOSE)


def test_a_decoder_reads_the_zeros(backend):
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
    inputs = {"src": randn(2, 5, 8), "tgt": randn(2, 3, 8), "src_key_padding_mask": padding(5, 3, 0)}
    check(model, inputs, backend, **CLOSE)


def test_derivatives_take_the_path_that_autograd_does():
    model, x, padded, dy = encoder(), randn(2, 5, 8), padding(5, 5, 2), randn(2, 5, 8)
    ours = wb.vjp(wb.open(model, (x, padded))).emulate(x, padded, dy)
    assert_same(ours, torch.autograd.grad(model(x.requires_grad_(), padded), x, dy), **CLOSE)
