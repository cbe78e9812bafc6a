"""Sums that TensorRT would fuse into a kernel which reads their other term too early."""

import re

import pytest
import torch
import transformers as t
from torch import nn
from torch.nn import functional as F

import workbench as wb
from workbench.network import emulator, flavour
from workbench.runtime.fusion import guards


class Wired(nn.Module):
    def __init__(self, wiring, make):
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleList(make() for _ in range(5))

    def forward(self, x):
        first, a, b, c, last = self.parts
        return last(self.wiring(first(x).relu(), a, b, c).relu())


KINDS = {
    "convolution": (lambda: nn.Sequential(nn.Conv2d(256, 256, 1, bias=False), nn.BatchNorm2d(256)), (2, 256, 16, 16)),
    "linear": (lambda: nn.Linear(512, 512), (512, 512)),
}
EXPOSED = {
    "projected shortcut": lambda x, a, b, c: b(a(x).relu()) + c(x),
    "gate": lambda x, a, b, c: F.silu(a(x)) * b(c(x).relu()),
    "shortcut over one product": lambda x, a, b, c: x + a(x),
}
SETTLED = {
    "shortcut over two products": lambda x, a, b, c: x + b(a(x).relu()),
    "own gate": lambda x, a, b, c: (y := a(x)) * y.sigmoid(),
    "scaled shortcuts": lambda x, a, b, c: (y := x + 2 * b(a(x).relu())) + a(c(y).relu()),
}


def converted(wiring, kind, precision="fp16", dynamic=None):
    make, shape = KINDS[kind]
    return wb.convert(Wired(wiring, make).eval(), torch.randn(shape), dynamic, precision)


def added(network):
    return sum("early_reads" in layer.name for layer in guards.add(network).layers)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", EXPOSED)
def test_an_exposed_sum_gets_a_kernel_of_its_own(name, kind):
    c = converted(EXPOSED[name], kind)
    joining = [step.name for step in c.steps if step.op in ("aten.add.Tensor", "aten.mul.Tensor")]
    [plan] = c.build().pipeline.plans
    if flavour.reads_early():  # the plan lists its kernels, each with its ops
        fused = re.findall(rb'runtime_fusion=\{.*?layers="(.*?)"', bytes(plan.data), re.DOTALL)
        assert fused
        assert set(joining).isdisjoint(re.findall(r"\w+", b" ".join(fused).decode()))
    assert added(c.network)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", SETTLED)
def test_a_term_that_is_surely_written_stays_fused(name, kind):
    assert not added(converted(SETTLED[name], kind).network)


def test_a_transformer_and_its_masks_need_no_fence():
    ids = torch.zeros(2, 16, dtype=torch.int64)
    assert not added(wb.convert(t.BertModel(t.BertConfig(num_hidden_layers=2, vocab_size=9)).eval(), ids).network)
    q, mask = torch.randn(2, 2, 16, 64), torch.randn(16, 16)
    assert not added(wb.convert(F.scaled_dot_product_attention, (q, q + 1, q + 2, mask)).network)


def test_inputs_biases_and_loops_are_guarded_too():
    x, w = torch.randn(1, 8, 8, 8), torch.randn(8, 8, 1, 1)
    assert added(wb.convert(lambda x: x + F.conv2d(x, w), x).network)
    assert added(wb.convert(lambda x, bias: F.conv2d(x, w, bias), (x, torch.randn(8))).network)
    network = wb.convert(nn.RNN(8, 8).eval(), x[0], {"input": {0: (1, 8, 99)}}).network
    before, after = (next(each for each in n.layers if each.type == "Loop") for n in (network, guards.add(network)))
    assert len(after.attributes["body"].network.layers) > len(before.attributes["body"].network.layers)


def test_a_fence_changes_no_value():
    w, x = torch.eye(8), torch.randn(4, 8)
    x[0, 0], x[1, 1] = torch.nan, torch.inf
    network = wb.convert(lambda x: x * (x @ w), x).network
    plain, fenced = (emulator.run(each, {"x": x}, x.device) for each in (network, guards.add(network)))
    torch.testing.assert_close(fenced, plain, rtol=0, atol=0, equal_nan=True)


def changing_calls(engine, inputs, rounds=300):
    """Inputs take turns, so that what an early read finds is another input's."""
    first = [engine(x) for x in inputs]
    return int(sum((engine(x) != y).any() for _ in range(rounds) for x, y in zip(inputs, first, strict=True)))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_call_gives_the_same_result(kind, precision):
    def all_in_turn(x, *parts):
        for wiring in (*EXPOSED.values(), *SETTLED.values()):
            x = wiring(x, *parts).tanh()
        return x

    engine = converted(all_in_turn, kind, precision).build()
    assert changing_calls(engine, torch.randn(3, *KINDS[kind][1], device="cuda").unbind()) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("dynamic", [None, {"x": {0: (1, 2, 8)}}])
def test_every_call_of_a_resnet_gives_the_same_result(dynamic):
    model = t.ResNetModel(t.ResNetConfig(depths=[2, 1], hidden_sizes=[256, 512])).eval()
    inputs = torch.randn(3, 2, 3, 64, 64)
    engine = wb.convert(lambda x: model(x).last_hidden_state, inputs[0], dynamic, "fp16").build()
    assert changing_calls(engine, inputs.cuda().unbind()) == 0


@pytest.mark.gpu
@torch.no_grad()
def test_a_half_llama_is_steady_and_as_exact_as_eager():
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 8}
    model = t.LlamaModel(t.LlamaConfig(vocab_size=99, use_cache=False, **sizes)).eval().cuda()
    inputs = torch.randint(0, 99, (3, 1, 2048), device="cuda").unbind()
    engine = wb.convert(model, inputs[0], precision="fp16").build()
    exact, ours = model(inputs[0])[0], engine(inputs[0])[0]
    assert (ours - exact).norm() < 1.5 * (model.half()(inputs[0])[0] - exact).norm()
    assert changing_calls(lambda x: engine(x)[0], inputs, 100) == 0
