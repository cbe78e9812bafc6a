import torch
from torch import nn

import workbench as wb
from workbench.regions import stored


class Secretive(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.randperm(8))
        self.register_buffer("kept", torch.rand(8, 8) < 0.5)
        self.weight = nn.Parameter(torch.rand(8, 8).round())

    def forward(self, x, ids):
        return x[self.order].masked_fill(self.kept, 0)[ids] @ self.weight


def test_what_is_stored_does_not_change_with_weights_or_inputs():
    first, second = (stored.record(wb.open(Secretive(), (torch.rand(8, 8), torch.randperm(8)))) for _ in range(2))
    assert first == second and first["edges"] and "no weights" in first["note"]


def test_a_large_model_is_saved_without_regions(tmp_path):
    wb.open(lambda x: x.T, torch.rand(1000, 1000)).save(tmp_path / "large.trtrace")
    assert wb.load(tmp_path / "large.trtrace").data["regions"] is None
