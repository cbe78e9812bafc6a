import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb
from benchmarks import faults
from workbench.errors import ConversionError
from workbench.runtime import plan

WEIGHT = torch.linspace(0, 1, 40)


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def block():
    layers = nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32), nn.LayerNorm(32), nn.Softmax(-1)
    return nn.Sequential(*layers).eval()


def blamed(c, *args, **kwargs):
    return c.diagnose(*args, **kwargs).suspects[["step", "cause"]].values.tolist()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_two_percent_fault_comes_first_and_a_healthy_model_is_left_alone(precision):
    c = wb.convert(block(), torch.randn(16, 32), precision=precision)
    healthy = c.diagnose()
    assert healthy.healthy and healthy.suspects.empty and "emulated" in healthy.verdict
    assert abs(healthy.unexplained) < 0.05
    c.converter("aten.softmax")(lambda x, dim, dtype: x.softmax(dim) * 1.02)
    assert blamed(c) == [["softmax", "converter"]]
    assert c.diagnosis.suspects["share"][0] > 0.8 and not c["softmax"].check() and c["gelu"].check()


def test_the_verdict_names_the_line_and_no_folder(tmp_path):
    c = wb.open(lambda x: x.roll(1, 0).exp().sum(1), torch.randn(5, 4))
    c.converter("aten.roll")(lambda x, shifts, dims: x.slice([1, 0], x.shape, mode="wrap"))
    diagnosis = c.diagnose()
    assert "roll (aten.roll.default) at test_diagnosis.py:" in diagnosis.verdict and "/" not in diagnosis.verdict
    assert diagnosis.suspects["path"][0] == ["roll", "exp", "sum_1"]
    worst = (c.emulate() - c.program.run(c.program.examples)[0]).abs().argmax()
    assert (diagnosis.data["worst_output"], diagnosis.data["worst_index"]) == ("sum_1", [worst])
    c.save(tmp_path / "m.trtrace")
    assert wb.load(tmp_path / "m.trtrace").diagnosis.data == json.loads(json.dumps(diagnosis.data))


@pytest.mark.parametrize(
    ("model", "x", "step", "cause"),
    [
        (lambda x: x * x.pow(2).mean().rsqrt(), [1.0, 300.0], "pow_1", "overflow"),
        (lambda x: (1 / x.exp() + 1) * x * x / 9, [1.0, 300.0], "mul_2", "overflow"),  # after a harmless one
        (lambda x: x / (x * x).sum().sqrt(), [1e-5, 2e-5], "mul", "underflow"),
        (lambda x: x / (x.abs() + 1e-9), [0.0, 1.0, 2.0], "add", "underflow"),
        (lambda x: (x + 1000) - 1000, [0.3, 0.7], "add", "rounding"),
        (lambda x: (x * 2).argmax(), [1.0, 1.0001], "argmax", "tie"),
        (lambda x: (x.cumsum(0) * 5)[(x * 2).topk(1).indices], [1.0, 1.0001], "topk", "tie"),
        (lambda x: (x * 3).floor() + 1, [0.33333, 0.1], "floor", "tie"),
    ],
)
def test_what_half_precision_does(model, x, step, cause):
    assert blamed(wb.convert(model, torch.tensor(x), precision="fp16"))[0] == [step, cause]
    assert blamed(wb.convert(model, torch.tensor(x))) == []


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize(
    "model",
    [
        lambda x: (x + (x < 0) * torch.finfo(torch.float32).min - 40).masked_fill(x > 9, -1e9).softmax(-1),
        lambda x: x.round().topk(3).indices,  # ties, whose order PyTorch leaves open
        lambda x: torch.where(x.sign() * 0.1 == 0.1, x, 0),
        lambda x: (x.abs() * 100 + 100).exp(),  # infinite in the model too
        lambda x: x.half().float() * 2,
        lambda x: x.relu().log(),
        lambda x: x[x > 0].sum() / x.shape[0],
        lambda x: x + (WEIGHT.exp() * WEIGHT + 9).sqrt(),  # a folded constant, which differs between precisions
        lambda x: x,
        lambda x: x[:0] * 2,
    ],
)
def test_no_false_alarm(model, precision):
    assert blamed(wb.convert(model, torch.randn(6, 40), precision=precision)) == []


def test_a_tolerance_can_be_given():
    c = wb.convert(block(), torch.randn(16, 32), precision="bf16")
    assert {cause for _, cause in blamed(c, tol=1e-4)} == {"rounding"}
    with pytest.raises(wb.InputError, match="positive"):
        c.diagnose(tol=0)


def test_a_wrong_index_is_blamed_and_not_the_op_that_it_crashes():
    c = wb.open(lambda x, table: F.embedding(x.argmax(1), table), (torch.eye(3), torch.randn(3, 4)))
    c.converter("aten.argmax")(lambda x, dim, keepdim: wb.ops.top_k(x, 1, dim, True)[1].squeeze(dim) + 1)
    assert blamed(c) == [["argmax", "converter"]]


def test_an_overflow_that_spoils_an_index():
    c = wb.convert(lambda x: x[(x * x / 1e5).long()], torch.tensor([1.0, 400.0]), precision="fp16")
    assert blamed(c) == [["mul", "overflow"]]


def test_a_fault_in_a_view_of_a_transposed_tensor():
    c = wb.open(lambda x: x.t().contiguous().view(-1).exp(), torch.randn(3, 4))
    c.converter("aten.view.default")(lambda x, shape: x.transpose(0, 1).reshape(shape))
    assert blamed(c) == [["view", "converter"]]


def test_a_step_is_checked_before_the_rest_is_converted():
    c = wb.open(block(), torch.randn(4, 32), precision="fp16")
    c.converter("aten.gelu")(lambda x, approximate="none": x.activation("RELU"))
    c.run(until="gelu")
    assert c["linear"].check().ok and c["gelu"].check().cause == "converter" and len(c.steps) == 2


def test_a_build_that_fails_is_narrowed(monkeypatch):
    build = plan.build

    def picky(network, *rest):
        if {"sin", "tanh"} <= {layer.step for layer in network.layers}:
            raise ConversionError("TensorRT could not build the engine: no kernel")
        return build(network, *rest)

    monkeypatch.setattr(plan, "build", picky)
    diagnosis = wb.convert(lambda x: ((x.exp().sin() + 1).tanh() * 3).cos() - x, torch.randn(4)).diagnose()
    assert diagnosis.subgraph == ["sin", "tanh"] and diagnosis.suspects["cause"][0] == "tensorrt"
    assert "could not build" in diagnosis.verdict


def test_the_graph_is_held_against_the_model():
    def model(x, *rest, gain=1.0):
        return (x + rest[0]) * (1 if torch.compiler.is_exporting() else 2)

    assert blamed(wb.convert(model, (torch.randn(3), torch.randn(3)))) == [["mul", "graph"]]


def test_the_users_model_and_inputs_are_left_alone():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x.mul_(2) + self.calls.add_(1)

    model, x = Counter(), torch.ones(2)
    assert blamed(wb.convert(model, x), x) == []
    assert model.calls == 0 and x.tolist() == [1, 1]


def test_a_derivative_is_diagnosed():
    c = wb.vjp(wb.convert(lambda x: x.sin() * x, torch.randn(8)))
    assert blamed(c) == []
    c.converter("aten.cos")(lambda x: x.unary("SIN"))
    assert [(c[step].op.split(".")[1], cause) for step, cause in blamed(c)] == [("cos", "converter")]


def test_planted_faults_in_a_real_architecture_rank_first():
    assert [text for _, text, is_first in faults.planted(["bert"], 5, seed=1) if not is_first] == []


def test_a_size_that_rounding_changes_is_not_the_converters_fault():
    c = wb.convert(lambda x: x.nonzero(), torch.tensor([0.0, 1e-20, 1.0]), precision="fp16")
    assert [cause for _, cause in blamed(c)] in (["underflow"], ["tie"])


def test_a_wrong_paddle_rule_cannot_hide():
    paddle = pytest.importorskip("paddle")
    layer = paddle.nn.Sequential(paddle.nn.Linear(8, 8), paddle.nn.ReLU(), paddle.nn.Linear(8, 2))
    layer.eval()
    c = wb.convert(layer, torch.randn(4, 8), precision="fp16")
    assert blamed(c) == [] and c.measure().output_error < 1e-2
    c.converter("pd_op.relu")(lambda x: x.abs())
    assert blamed(c) == [["relu", "graph"]]
    assert [step.name for step in c.steps if not step.check()] == ["relu"]
