"""Every rule against Paddle itself."""

import functools
import re
from pathlib import Path

import pytest
import torch

from tests.frontends.paddle import oracle
from tests.frontends.paddle.cases import CASES, F
from tests.frontends.paddle.oracle import paddle
from workbench.frontends.paddle import isolation, model_file, rules


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """None of these crashes Paddle, and a thousand forks take a minute."""
    monkeypatch.setattr(isolation, "run", lambda paddle, function: function())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return functools.cache(lambda function, operands: oracle.save(function, operands, tmp_path_factory.mktemp("case")))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [(name, "static") for name in CASES]
    + [(name, "dynamic") for name, (_, operands) in CASES.items() if any(oracle.ranges(operands).values())],
)
def test_rule_agrees_with_paddle(name, sizes, saved):
    function, operands = CASES[name]
    oracle.check(saved(function, operands), operands, sizes == "dynamic")


def test_fused_ops_agree_with_their_parts():
    """Paddle has only GPU kernels for these two."""
    tensors = [torch.randn(shape) for shape in [(2, 4, 4, 4), (2, 4, 4, 4), (4, 4, 3, 3), (4,), (4,)]]
    x, y, kernel, bias, scale = tensors
    px, py, pkernel, pbias, pscale = (paddle.to_tensor(each.numpy()) for each in tensors)
    ours = rules.RULES["pd_op.fused_conv2d_add_act"](
        *(x, kernel, bias, y),
        strides=[1, 1],
        paddings=[1, 1],
        padding_algorithm="EXPLICIT",
        dilations=[1, 1],
        groups=1,
        data_format="NCHW",
        activation="relu",
        split_channels=[],
    )
    torch.testing.assert_close(ours.numpy(), F.relu(F.conv2d(px, pkernel, pbias, padding=1) + py).numpy())
    ours = rules.RULES["pd_op.fused_bias_dropout_residual_layer_norm"](
        x,
        y,
        bias,
        scale,
        bias,
        dropout_rate=0.25,
        is_test=True,
        dropout_implementation="downgrade_in_infer",
        ln_epsilon=1e-3,
    )
    dropped = F.dropout(px + pbias, 0.25, training=False, mode="downscale_in_infer")
    torch.testing.assert_close(ours.numpy(), F.layer_norm(dropped + py, 4, pscale, pbias, epsilon=1e-3).numpy())


def test_every_rule_has_a_case(saved):
    used = {op.name.removesuffix("_") for each in CASES.values() for op in model_file.read(saved(*each))}
    for_gpus = {"fused_conv2d_add_act", "fused_bias_dropout_residual_layer_norm", "sync_batch_norm"}
    assert rules.RULES.keys() - used == {f"pd_op.{name}" for name in for_gpus}


def test_the_manual_lists_every_op():
    manual = (Path(__file__).parents[3] / "docs" / "paddle.md").read_text(encoding="utf-8")
    assert {f"pd_op.{name}" for name in re.findall(r"`(\w+)`", manual)} >= {*rules.RULES, *rules.REFUSED}
