import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import workbench as wb
from workbench.measure.shrinking import shrink


def net():
    inner = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32))
    return nn.Sequential(nn.Linear(32, 32), inner, nn.LayerNorm(32), nn.Linear(32, 8)).eval()


def kept(c):
    return [step.name for step in c.steps if step.precision == "fp32"]


def relative(actual, expected):
    return (actual - expected).norm() / expected.norm()


def test_only_the_ops_that_overflow_are_kept(capsys):
    def model(x):
        return (x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).tanh()

    c = wb.convert(model, x := torch.randn(4, 64) * 500, precision="fp16")
    fixed = c.fix_precision(1e-2)
    assert kept(fixed) == fixed.repair.ops["step"].tolist() == ["pow_1", "mean", "add", "rsqrt"] and not kept(c)
    assert relative(fixed.emulate(x), model(x)) < 1e-2
    assert "4 of 6 ops" in capsys.readouterr().out


def test_no_kept_op_can_be_dropped():
    model, x = net(), torch.randn(64, 32)
    c = wb.convert(model, x, precision="bf16")
    tol = float(relative(c.emulate(x), model(x)).detach()) * 0.7
    fixed = c.fix_precision(tol, progress=False)
    assert 0 < len(kept(fixed)) < len(c.steps) and fixed.repair.errors[1] <= tol
    if not torch.cuda.is_available():  # there the search aims lower where the engine needs it
        assert all(relative(fixed.with_fp32(name, keep=False).emulate(x), model(x)) > tol for name in kept(fixed))
    assert kept(c.fix_precision(0.5, progress=False)) == []


def test_it_says_when_no_set_will_do():
    c = wb.open(net(), torch.randn(4, 32), precision="fp16")
    c.converter("aten.gelu")(lambda x, approximate="none": x)
    with pytest.raises(wb.ConversionError, match="No set of ops"):
        c.fix_precision(1e-2)


def test_the_set_is_edited_by_op_module_or_type():
    c = wb.open(net(), torch.randn(4, 32), precision="fp16")
    assert kept(c.with_fp32("linear")) == ["linear"]
    assert kept(c.with_fp32(module="1")) == ["linear_1", "gelu", "linear_2"]
    assert kept(c.with_fp32(type=[nn.LayerNorm, "aten.gelu"])) == ["gelu", "layer_norm"]
    assert kept(c.with_fp32("linear*").with_fp32(module="1", keep=False)) == ["linear", "linear_3"]
    with pytest.raises(wb.InputError, match="Did you mean 'LayerNorm'"):
        c.with_fp32(type="Layernorm")


@given(st.integers(0, 60), st.sets(st.integers(0, 59), max_size=4))
def test_shrinking_leaves_what_is_needed(count, needed):
    needed = {each for each in needed if each < count}
    assert shrink(range(count), needed.issubset, 200) == sorted(needed)


def test_flan_t5_is_diagnosed_and_repaired():
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small").eval()
    except OSError:
        pytest.skip("google/flan-t5-small cannot be downloaded")
    tokens = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    inputs = dict(tokens(["The house is wonderful.", "Hello."], return_tensors="pt", padding=True))
    c = wb.convert(model, inputs, precision="fp16")
    first = c.diagnose().suspects.iloc[0]
    assert (c[first["step"]].module, first["cause"]) == ("encoder.block.6.layer.1.DenseReluDense.wo", "overflow")
    fixed = c.fix_precision(1e-2)
    assert len(kept(fixed)) <= 6
    assert relative(fixed.emulate(**inputs).last_hidden_state, model(**inputs).last_hidden_state) < 1e-2
