import json

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from workbench.cli import main


class Norm(nn.Module):
    def forward(self, x):
        return x / (x * x).sum().sqrt()


class Inverse(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x.exp())


@pytest.fixture
def saved(tmp_path):
    def save(model, x, **settings):
        torch.export.save(torch.export.export(model, (x,), **settings), path := tmp_path / "my model.pt2")
        return str(path)

    return save


def test_check_sets_its_exit_status(saved, capsys, tmp_path):
    path = saved(Norm(), torch.tensor([1.0, 300.0]))
    assert main(["check", path]) == 0 and capsys.readouterr().out.startswith("Healthy")
    assert main(["check", path, "--precision", "fp16", "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert not printed["healthy"] and printed["suspects"][0]["cause"] == "overflow"
    np.savez(tmp_path / "small.npz", x=np.ones(2, "float32"))
    assert main(["check", path, "--precision", "fp16", "--inputs", str(tmp_path / "small.npz")]) == 0


def test_check_sweeps(saved, capsys):
    path = saved(Norm(), torch.full([2], 100.0), dynamic_shapes=({0: torch.export.Dim("n", max=64)},))
    assert main(["check", path, "--precision", "fp16"]) == 0
    assert main(["check", path, "--precision", "fp16", "--sweep"]) == 1 and "cases fail" in capsys.readouterr().out


def test_inspect_writes_a_page_or_a_trace(saved, tmp_path):
    path = saved(Norm(), torch.ones(2))
    assert main(["inspect", path, "-o", str(tmp_path / "r.html")]) == 0
    assert "<script" in (tmp_path / "r.html").read_text()
    assert main(["inspect", path, "-o", str(tmp_path / "r.trtrace")]) == 0
    assert len(wb.load(tmp_path / "r.trtrace").report.ops) == 4


def test_an_op_that_cannot_convert(saved, tmp_path, capsys):
    path = saved(Inverse(), torch.eye(2))
    assert main(["check", path, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["suspects"][0]["step"] == "linalg_eigvalsh"
    assert main(["inspect", path, "-o", str(tmp_path / "r.trtrace")]) == 1
    assert wb.load(tmp_path / "r.trtrace").data["failure"]["name"] == "linalg_eigvalsh"
    assert main(["check", path, "--fallback"]) == 0


def test_bad_input_gets_one_line(saved, tmp_path, capsys):
    path = saved(Norm(), torch.ones(2))
    for argv in (["check", "missing.pt2"], ["inspect", path, "-o", path], ["check", path, "--inputs", __file__]):
        assert main(argv) == 2
        assert capsys.readouterr().err.count("\n") == 1
