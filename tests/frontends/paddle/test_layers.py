"""Live layers, and what needs Paddle itself."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from tests.frontends.paddle import oracle
from tests.frontends.paddle.oracle import H, N, f, paddle
from tests.frontends.paddle.test_saved import pyramid
from tests.support import assert_same
from workbench.errors import InputError

nn = paddle.nn


def in_paddle(layer, *inputs):
    with paddle.no_grad():
        return torch.from_numpy(layer(*(paddle.to_tensor(each.numpy()) for each in inputs)).numpy())


class Scorer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(4, 6), nn.Dropout(0.5)

    def forward(self, x, extras, k=2):
        scores = self.dropout(self.linear(x)) + extras["shift"]
        return {"best": paddle.topk(scores, k)[0], "all": (scores,)}


def test_a_layer_keeps_its_call_and_is_not_changed():
    layer, x, shift = Scorer(), paddle.rand([3, 4]), np.ones(6, "float32")
    layer.eval()
    before = [set(vars(each)) for each in layer.sublayers(include_self=True)]
    conversion = wb.convert(layer, {"x": x, "extras": {"shift": shift}, "k": 3}, {"x": {0: (1, 3, 8)}})
    assert [set(vars(each)) for each in layer.sublayers(include_self=True)] == before
    x = paddle.rand([5, 4])
    expected = layer(x, {"shift": paddle.to_tensor(shift)}, 3)
    expected = {"best": torch.tensor(expected["best"].numpy()), "all": (torch.tensor(expected["all"][0].numpy()),)}
    assert_same(conversion.emulate(x, {"shift": shift}), expected)
    assert_same(conversion.program.eager(x, {"shift": shift}), expected)
    assert conversion["matmul"].module == "Linear" and "p_linear_weight" in conversion.program.weights
    assert conversion["topk"].source.file == __file__ and "paddle.topk(scores, k)" in conversion["topk"].source.text


def test_training_mode_is_refused():
    with pytest.raises(InputError, match=r"dropout \(Dropout\) is random. Call layer.eval\(\)"):
        wb.open(Scorer(), (torch.ones(1, 4), {"shift": torch.ones(6)}))


def test_a_layer_that_paddle_cannot_trace():
    with pytest.raises(InputError, match="could not trace the layer"):
        wb.open(nn.Linear(4, 6), torch.ones(1, 5))


class Interrupted(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        y[0] = 1.0
        if not paddle.in_dynamic_mode():
            raise KeyboardInterrupt
        return y


def opened(layer, x):
    return wb.open(layer, x).emulate(x)


def made_static(layer, x):
    return in_paddle(paddle.jit.to_static(layer, full_graph=True, backend=None), x)


@pytest.mark.parametrize(("first", "then"), [(opened, opened), (made_static, opened), (opened, made_static)])
@pytest.mark.parametrize(("kind", "width"), [(nn.Linear, 5), (Interrupted, 4)])
def test_a_failed_trace_does_not_reach_the_next(first, then, kind, width, monkeypatch):
    """Python may give a new program the address of a freed one. Here it always seems to."""
    address = object()
    monkeypatch.setattr("paddle.jit.dy2static.parameter_recorder._program_hash", lambda program: address)
    with pytest.raises((InputError, ValueError, KeyboardInterrupt)):
        first(kind(4, 6), torch.ones(1, width))
    gc.collect()
    layer, x = nn.Linear(4, 3), torch.rand(2, 4)
    expected = in_paddle(layer, x)
    assert_same(then(layer, x), expected)


def test_a_layer_that_is_static_already():
    layer, x = paddle.jit.to_static(nn.Linear(4, 6), full_graph=True), torch.rand(2, 4)
    assert_same(wb.open(layer, x).emulate(x), in_paddle(layer, x))


class Function(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("count", paddle.zeros([1]))

    def forward(self, x, y):
        return self.function(self, x, y)


def chained_write(_, x, y):
    total = x + y
    total[0][1] = 5.0
    return total


def add_in_place(_, x, y):
    twice = x * 2
    twice.add_(y)
    return twice * y


def count_calls(layer, x, y):
    layer.count += 1
    return x * y + layer.count


@pytest.mark.parametrize(
    "function", [chained_write, add_in_place, count_calls, lambda _, x, y: nn.functional.dropout(x + y)]
)
def test_a_trace_that_loses_part_of_the_layer_is_refused(function):
    layer = Function(function)
    with pytest.raises(InputError, match="differs from the layer itself"):
        wb.open(layer, (torch.rand(3, 4), torch.rand(3, 4)))
    assert layer.count.item() == 0


def test_outputs_and_inputs_that_paddle_would_not_save():
    x = torch.rand(3)
    conversion = wb.open(Function(lambda _, x, y: (y + 1, *[y.exp()] * 2, y)), (torch.ones(1), x))
    assert_same(conversion.emulate(torch.ones(1), x), (x + 1, x.exp(), x.exp(), x))
    with pytest.raises(InputError, match=r"^The layer must return only tensors"):
        wb.open(Function(lambda _, x, y: (x + y, None)), (x, x))


def test_an_lstm_has_a_weight_that_is_not_saved():
    layer, x = nn.LSTM(4, 3, direction="bidirect"), torch.randn(3, 7, 4)
    conversion = wb.convert(layer, torch.randn(2, 5, 4), {"inputs": {0: (1, 2, 4), 1: (1, 5, 9)}})
    conversion.build()
    assert_same(conversion.emulate(x)[0], in_paddle(lambda x: layer(x)[0], x), atol=1e-5, rtol=1e-5)


def test_the_rnn_rule_has_the_gradient_that_a_diagnosis_asks_for():
    program = wb.open(nn.LSTM(4, 3), torch.randn(2, 5, 4)).program
    x = torch.randn(2, 5, 4, requires_grad=True)
    with torch.enable_grad():
        *_, (_, results) = program.walk({"inputs": x})
        assert torch.autograd.grad(results[0].sum(), x)[0].any()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.SimpleRNN])
def test_a_layer_that_crashes_paddle_is_refused(kind):
    class Unbiased(nn.Layer):
        def __init__(self):
            super().__init__()
            self.rnn = kind(4, 3, bias_ih_attr=False, bias_hh_attr=False)

        def forward(self, x):
            return self.rnn(x)[0]

    with pytest.raises(InputError, match=r"(?s)kernel crashes.*rnn op needs both biases.*return self.rnn\(x\)"):
        wb.open(Unbiased(), torch.randn(2, 5, 4))


def test_a_saved_model_that_crashes_paddle_can_be_diagnosed(tmp_path):
    def function(x, state, into, across):
        unused = paddle.zeros([0], "uint8")
        return paddle._C_ops.rnn(x, [state], [into, across], None, unused, 0.0, False, 4, 3, 1, "RNN_TANH", 0, True)[0]

    operands = f(5, 2, 4), f(1, 2, 3), f(3, 4), f(3, 3)
    conversion = wb.open(oracle.save(function, operands, tmp_path), oracle.samples(operands))
    assert "kernel crashes" in str(conversion.diagnose())


def test_atan2_of_integers_is_refused():
    x = torch.arange(4)
    [blocker] = wb.open(Function(lambda _, x, y: paddle.atan2(x, y)), (x, x + 1)).blockers
    assert blocker.op == "pd_op.atan2" and "float64" in blocker.reason and "paddle.atan2(x, y)" in blocker.source.text


def test_pooling_is_one_layer_where_the_range_fits_the_window(tmp_path):
    operands = [f(1, 2, H, 5)]
    path = oracle.save(lambda x: nn.functional.max_pool2d(x, 5, 2), operands, tmp_path)
    conversion = wb.convert(path, oracle.samples(operands), oracle.ranges(operands))
    assert [each.op for each in conversion["pool2d"].substeps] == ["aten.max_pool2d.default"]


def test_a_static_programs_global_variable_is_a_weight(tmp_path):
    def function(x):
        start = nn.initializer.Constant(1.5)
        total = x + paddle.pir.core.create_persistable_value("float32", [4], "offset", initializer=start)
        paddle.static.Executor().run(paddle.static.default_startup_program())
        return total

    with paddle.static.scope_guard(paddle.static.Scope()):
        path = oracle.save(function, [f(4)], tmp_path)
    assert_same(wb.open(path, torch.ones(4)).emulate(torch.ones(4)), torch.full([4], 2.5))


def test_transformer_encoder():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu"), 2)
    encoder.eval()
    lengths, batches = (2, 5, 40), (1, 2, 20)
    dynamic = {"src": {0: batches, 1: lengths}, "src_mask": {0: batches, 2: lengths, 3: lengths}}
    conversion = wb.convert(encoder, (torch.randn(2, 5, 16), torch.randn(2, 1, 5, 5)), dynamic)
    conversion.build()
    for batch, length in [(1, 2), (17, 11)]:
        inputs = torch.randn(batch, length, 16), torch.randn(batch, 1, length, length)
        assert_same(conversion.emulate(*inputs), in_paddle(encoder, *inputs), atol=1e-5, rtol=1e-5)


def test_a_vision_model():
    layer, x = paddle.vision.models.squeezenet1_1(num_classes=10), torch.randn(1, 3, 64, 64)
    layer.eval()
    assert_same(wb.convert(layer, x).emulate(x), in_paddle(layer, x), atol=1e-5, rtol=1e-5)


@pytest.mark.skipif("PP_OCR" not in os.environ, reason="set PP_OCR to a folder with the PP-OCRv5 mobile models")
def test_pp_ocr():
    script = Path(__file__).parents[3] / "benchmarks" / "paddle_models.py"
    printed = subprocess.check_output([sys.executable, script, "--ocr", os.environ["PP_OCR"], "OCR"], text=True)
    assert "detection" in printed and "recognition" in printed


class Branching(nn.Layer):
    def forward(self, x):
        if x.shape[0] > 4:
            return x + 1
        return x * 2


def test_a_branch_on_sizes_converts_where_the_range_settles_it():
    x = torch.ones(2, 3)
    assert_same(wb.open(Branching(), x, {"x": {0: (1, 2, 4)}}).emulate(x), x * 2)
    [blocker] = wb.open(Branching(), x, {"x": {0: (1, 2, 8)}}).blockers
    assert blocker.op == "pd_op.if" and "known only at run time" in blocker.reason


def test_axes_that_must_match(tmp_path):
    operands = f(N, H), f(N, H)
    path, inputs = oracle.save(paddle.add, operands, tmp_path), oracle.samples(operands)
    conversion = wb.open(path, inputs, {"x0": {0: (1, 2, 8)}, "x1": {0: (2, 4, 16)}})
    with pytest.raises(InputError, match="ties it to axis 0 of 'x0'"):
        conversion.emulate(torch.ones(4, 9), torch.ones(5, 9))
    with pytest.raises(InputError, match="works only where axis 0 of 'x0' is 3"):
        wb.open(path, inputs, {"x0": {0: (1, 3, 8)}})


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.reshape(x[0, :2].astype("int64")), "its operand 'shape' is computed from a tensor's values"),
        (
            lambda x: paddle._C_ops.max_pool2d_with_index(x[None, None], [2, 2], [2, 2], [0, 0], False, False, False),
            "only its first result",
        ),
        (
            lambda x: paddle._C_ops.multiclass_nms3(x[None], x.T[None], None, 0.1, 5, 5, 0.5, True, 1.0, -1)[0],
            "without NMS",
        ),
    ],
)
def test_refusals_say_why(function, reason, tmp_path):
    path = oracle.save(function, [f(4, 4)], tmp_path)
    assert reason in wb.open(path, torch.ones(4, 4)).blockers[0].reason


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]
)
def test_weights_of_every_dtype(dtype):
    class Holder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", paddle.to_tensor([[0.0, 1.0], [1.0, 1.0]] * 100).astype(dtype))

        def forward(self, x):
            return x + self.table.astype("float32")

    [weight] = wb.open(Holder(), torch.ones(2)).program.weights.values()
    assert_same(weight, torch.tensor([[0, 1], [1, 1]] * 100).to(getattr(torch, dtype)))


def test_paddles_own_intermediate_results():
    program = pyramid().program
    theirs = program.eager.intermediates(program.examples)
    assert list(theirs) == [node.name for node in program.ops]
    for node, ours in program.walk(program.examples):
        assert node.name not in theirs or torch.allclose(ours, theirs[node.name], atol=1e-5)


def test_diagnosis_names_a_faulty_rule():
    conversion = pyramid()
    assert conversion.diagnose().suspects.empty
    conversion.converter("pd_op.hardswish")(lambda x: x.relu())
    assert list(conversion.diagnose().suspects["step"])[:1] == ["hardswish"]
