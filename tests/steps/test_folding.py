import pytest
import torch
from torch.nn import functional as F

from tests.support import check

QUERIES = torch.randn(2, 10, 4, 16, generator=torch.Generator().manual_seed(0))


def attended():
    """The converter lays this result out otherwise than PyTorch's kernel does."""
    heads = QUERIES.transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads)


READING_LAYOUT = {
    "view": lambda x: x + attended().transpose(1, 2).view(2, 10, -1),
    "as_strided": lambda x: x + attended().as_strided((3, 64), (64, 1)),
}


@pytest.mark.parametrize("function", READING_LAYOUT.values(), ids=READING_LAYOUT)
def test_a_constant_is_read_as_the_model_reads_it(function):
    check(function, torch.randn(64), "emulator")
