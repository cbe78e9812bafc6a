import runpy

import pytest
import torch
from torch import nn

import workbench as wb


def status(script):
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(script)
    return stopped.value.code


@pytest.fixture(autouse=True)
def _restored(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_script_shows_the_fault_and_only_that(tmp_path, capsys, precision):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.LayerNorm(3), nn.Softmax(1))
    c = wb.open(model, torch.randn(2, 3, 8, 8), {"input": {0: (1, 2, 4)}}, precision)
    c.converter("aten.relu")(lambda x: abs(x))
    for step in c.run().steps:
        script = step.repro(tmp_path / f"{step.name}.py")
        assert "workbench" not in script.read_text() and str(tmp_path) not in script.read_text()
        assert status(script) == (step.name == "relu")
    assert capsys.readouterr().out.count("DIFFERS") == 1


def test_several_steps_with_several_results(tmp_path):
    c = wb.convert(lambda x: torch.cat([x, x.exp()]).topk(2), torch.randn(4))
    assert status(c.repro(["cat", "topk"], tmp_path / "two.py")) == 0


def test_what_cannot_be_written_is_refused(tmp_path):
    c = wb.convert(lambda x: x.exp().clone(), torch.randn(4))
    with pytest.raises(wb.InputError, match="there are none"):
        c["clone"].repro(tmp_path / "a.py")
    with pytest.raises(wb.InputError, match="folder that exists"):
        c["exp"].repro(tmp_path / "missing" / "a.py")
    assert not list(tmp_path.iterdir())
