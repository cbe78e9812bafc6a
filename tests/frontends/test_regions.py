"""Branches, and regions under autocast or without gradients."""

import pytest
import torch
from torch import nn

import workbench as wb
from tests.support import check


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve, self.mix = nn.Conv1d(2, 2, 1), nn.Linear(3, 3)

    def forward(self, x):
        def positive(x):
            return torch.cond(x.max() > 5, lambda: self.convolve(x).relu_(), lambda: x.log()), x.argmax(1)

        return torch.cond(x.min() > 0, positive, lambda x: (self.mix(x), x.argmin(1)), (x,))


def test_nested_branches_with_weights(backend):
    others = [torch.rand(1, 2, 3) + 0.1, torch.rand(5, 2, 3) + 9]
    check(Gated(), torch.randn(4, 2, 3), backend, {"x": {0: (1, 4, 8)}}, others)


def test_a_branch_on_a_size(backend):
    def model(x):
        return torch.cond(x.shape[0] > 3, lambda: x.cos(), lambda: x.sin())

    check(model, torch.randn(2), backend, {"x": {0: (1, 4, 8)}}, [torch.randn(3), torch.randn(4)])


def test_branches_of_different_shapes_are_refused():
    with pytest.raises(wb.InputError, match=r"(?s)same shapes.*test_regions.py"):
        wb.open(lambda x: torch.cond(x.sum() > 0, lambda: x[:2] + 1, lambda: x + 1), torch.randn(4))


def test_a_loop_is_a_blocker():
    def model(x):
        return torch.while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,))

    with pytest.raises(wb.ConversionError, match="while_loop"):
        wb.convert(model, torch.randn(4))


def test_autocast_and_no_grad(backend):
    def model(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            low = x @ weight
            with torch.autocast("cpu", enabled=False), torch.no_grad():
                exact = x @ weight.t()
        with torch.enable_grad():
            return low, exact + low, low.float().softmax(1)

    # Small integers are exact in bfloat16, and the rest would show rounding.
    check(model, (torch.randint(5, (4, 4)) + 2**-12, torch.randint(1, 4, (4, 4)).float()), backend)


@pytest.mark.parametrize("rounded_first", [False, True])
def test_autocast_reaches_the_products_inside_einsum(rounded_first):
    weight = torch.randn(4, 4)

    def model(x):
        with torch.autocast("cpu"):
            return torch.einsum("ij,jk->ik", x @ x if rounded_first else x, weight)

    check(model, torch.randn(4, 4), "emulator", atol=0.05, rtol=0.02)
