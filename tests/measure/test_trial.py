"""The trial of a new engine must see a wrong kernel, and must not mistake another rounding for one."""

import subprocess
import sys

import pytest
import torch

import workbench as wb
from workbench.measure import trial
from workbench.network import emulator
from workbench.runtime.fusion import guards


def unexplained(function, inputs, engine):
    """`engine` gives the one result of a stand-in for the engine."""
    c = wb.convert(function, inputs)
    expected = emulator.run(c.network, c.program.examples)
    values = c.program.examples | {name: engine(*inputs).to(x.dtype) for name, x in expected.items()}
    assert all(not torch.equal(values[name], x) for name, x in expected.items())
    return list(trial.unexplained(c.network, values, expected, torch.device("cpu")).values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_wrong_result_is_seen(dtype):
    x, w = torch.randn(2, 16, 16).to(dtype)
    [error] = unexplained(lambda x, w: (x @ w).tanh(), (x, w), lambda x, w: (x @ w.T).tanh())
    assert error > 1
    assert unexplained(lambda x: x.argmax(1), (x,), lambda x: x.argmin(1)) == [1]
    assert unexplained(torch.sin, (x,), lambda x: x.sin().index_fill(0, torch.tensor(3), torch.nan)) == [torch.inf]


def test_a_flipped_near_tie_is_no_fault():
    x = torch.tensor([[1, 2**-12], [1, 0], [0, 0.5]]).half()
    assert not unexplained(lambda x: x.sum(1).flip(0).argmax(), (x,), lambda x: x.float().sum(1).flip(0).argmax())
    assert not unexplained(lambda x: x.sigmoid() > 0.5, (x,), lambda x: x.float().sigmoid() > 0.5)


def test_an_overflow_that_the_engine_avoids_is_no_fault():
    x = torch.full([4], 300.0).half()
    assert not unexplained(lambda x: x / (x * x).sqrt(), (x,), torch.ones_like)


def test_a_cancellation_is_no_fault():
    x = torch.rand(64).half()
    assert not unexplained(lambda x: x + 2048 - 2048, (x,), lambda x: x)


def test_either_of_two_writes_to_one_place_may_win():
    inputs = torch.zeros(3), torch.tensor([1, 1]), torch.tensor([5.0, 7.0])
    assert not unexplained(lambda x, i, y: x.scatter(0, i, y), inputs, lambda x, i, y: x.scatter(0, i, y.flip(0)))


@pytest.mark.gpu
def test_a_wrongly_fused_engine_is_refused_and_diagnosed(monkeypatch):
    monkeypatch.setattr(guards, "add", lambda network: network)
    x, y = torch.randn(4, 1, 16, device="cuda"), torch.randn(4, 8, 16, device="cuda")
    c = wb.convert(lambda x, y: x.softmax(-1) * y, (x, y))
    for _ in range(2):
        with pytest.raises(wb.ConversionError, match=r"does not compute its layers.* result of mul is off"):
            c.build()
    assert not torch.allclose(c.build(check=False)(x, y), c.emulate(x, y), atol=1e-2)
    assert c.diagnose().suspects.cause[0] == "tensorrt"


@pytest.mark.gpu
def test_a_trial_is_made_once_and_changes_nothing(monkeypatch):
    def model(x):
        return x.mul_(3) + torch.rand_like(x)

    x = torch.ones(5, 7, device="cuda")
    first, second = (wb.convert(model, x, fallback=True) for _ in range(2))
    state = torch.cuda.get_rng_state()
    first.build()
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert first.program.examples["x"].eq(1).all()
    monkeypatch.setattr(emulator, "run", lambda *_: pytest.fail("it was tried again"))
    second.build()


@pytest.mark.gpu
def test_an_engine_that_crashes_is_refused():
    code = """
import torch, workbench as wb
from torch.nn import functional as F
from workbench.runtime.fusion import guards
guards.add = lambda network: network
kernel, table = torch.randn(64, 3, 16, 16).half() / 32, torch.randn(1, 64, 27, 27).half()
wb.convert(lambda x: F.max_pool2d(F.conv2d(x, kernel, None, 8) + table, 2), torch.randn(2, 3, 224, 224).half()).build()
"""
    message = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ConversionError: The engine crashed on the example (CUDA error: misaligned address)" in message
