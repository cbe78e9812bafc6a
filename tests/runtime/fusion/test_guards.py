"""Programs that TensorRT for RTX fuses wrongly unless they are guarded. Only a GPU shows their values."""

import re

import pytest
import torch
import transformers as t
from torch.nn import functional as F

import workbench as wb
from tests.runtime.fusion import plans
from tests.support import assert_same, moved, runner
from workbench.network import emulator, flavour
from workbench.runtime.fusion import guards

WEIGHT = torch.randint(-2, 3, (32, 32), generator=torch.Generator().manual_seed(0)) / 4
KERNEL = WEIGHT[:2, :3, None].half()
IMAGES = (4, 16, 4, 8)
BY_SAMPLE = torch.arange(1.0, 4).view(3, 1, 1, 1)
POINTWISE = WEIGHT[:16, :16, None, None]


def rotated(x):
    return torch.cat([-x[..., 8:], x[..., :8]], -1)


def half_convolution(x):
    return F.conv2d(x.half(), WEIGHT[:, :, None, None].sign().to(x).half())


def pooled(x):
    return F.avg_pool2d(x, 2)


def one_key_from_cat(x, y):
    v = torch.cat([x.half()[..., :3], y.half()[..., :3]], -1)
    return F.scaled_dot_product_attention(v, x.half(), v)


# For each guard's name, functions and the shapes of their inputs. A leading size of 4 may be dynamic.
GUARDED = {
    "short_residuals": [
        (lambda x: F.conv2d(x, POINTWISE.to(x)) + BY_SAMPLE.to(x), [(3, 16, 4, 8)]),
        (lambda x: F.conv1d(x, POINTWISE[..., 0].to(x), WEIGHT[0, :16].to(x)) - BY_SAMPLE[..., 0].to(x), [(3, 16, 8)]),
        (lambda x: F.conv3d(x, POINTWISE[..., None].to(x)) + BY_SAMPLE[..., 0].to(x), [(4, 16, 3, 2, 8)]),
        (lambda x, y: F.conv2d(x, POINTWISE.to(x)) + F.conv2d(y, POINTWISE[:1].to(y)), [IMAGES, (4, 16, 1, 1)]),
    ],
    "broadcast_operands": [
        (lambda x, y: pooled(half_convolution(x) + y.half()), [(4, 32, 8, 8), (4, 32, 1, 1)]),
        (lambda x: pooled(half_convolution(x) + WEIGHT.view(32, 4, 8).to(x).half()), [(4, 32, 4, 8)]),
        (lambda x: pooled(half_convolution(x) * WEIGHT[:8, :8].to(x).half()), [(4, 32, 8, 8)]),
        (lambda x: pooled(half_convolution(x) + WEIGHT[0].to(x).half()), [(4, 32, 8, 32)]),
    ],
    "second_casts": [
        (lambda x: (x @ WEIGHT.to(x)).half().float(), [(4, 24, 32)]),
        (lambda x: (x @ WEIGHT.to(x)).int().float(), [(4, 24, 32)]),
        (lambda x: F.linear(x, WEIGHT.to(x), WEIGHT[0].to(x)).half().float() @ WEIGHT.to(x), [(64, 32)]),
        (lambda x: ((x @ x.mT).half() * 1).float(), [(4, 16, 32)]),
    ],
    "rereads": [
        (lambda x: F.rms_norm(x - rotated(x), [16]), [(4, 5, 16)]),
        (lambda x: F.layer_norm(x + F.pad(x, (0, 0, 1, -1)), [16]), [(4, 8, 16)]),
        (lambda x: (x * rotated(x)).softmax(0), [(4, 16)]),
        (lambda x: ((y := x * 2) * y.mT).sum(2), [(4, 8, 1)]),
        (lambda x: F.scaled_dot_product_attention(x, x, x), [(8, 1)]),
    ],
    "broadcasts": [
        (lambda x, y: x.softmax(-1) * y, [(4, 1, 16), (4, 8, 16)]),
        (lambda x, y: F.layer_norm(x, [16]) + y, [(4, 1, 16), (4, 8, 16)]),
        (lambda x, y: y - x.logsumexp(-1, True), [(4, 8, 16), (4, 8, 50)]),
        (lambda x, y: y - x.logsumexp(-1), [(16,), (50,)]),
    ],
    "shared_gathers": [
        (lambda x: ((y := x.half()[:, [1, 1, 0]]).float().sum(1), y.mT.float().sum(1)), [(4, 2, 8)]),
        (lambda x: (F.conv1d(y := x.half()[:, [1, 0, 2]], KERNEL), y.movedim(-1, 0).float() * 2), [(4, 3, 16)]),
        (one_key_from_cat, [(4, 2, 1, 6), (4, 2, 1, 6)]),
    ],
    "scalar_biases": [
        (lambda x: F.conv1d(x, WEIGHT[:5, :8, None].to(x)) + 0.25, [(4, 8, 6)]),
    ],
    "result": [
        (lambda x: ((y := x.flatten(1)), y.relu().topk(3).values), [(4, 8, 64)]),
        (lambda x: ((y := x * 2), y.flatten().view(y.shape)), [(4, 8)]),
        (lambda x: ((y := x.argmax(2, True).half()[:, [0, 1, 1]]), y.float().half()), [(4, 8, 3)]),
    ],
}
# Converters write these so that they need no guard.
AVOIDED = [
    (lambda x: F.scaled_dot_product_attention(x, x, x), [(4, 1, 8)]),
    (lambda x, y: torch.where(y > 0, view := x.unsqueeze(2), view), [(3, 3, 6, 8), (3, 3, 6, 8)]),
    (lambda x: F.group_norm(x, 8), [(4, 8)]),
]


def inputs_for(shapes, batch=4):
    """Eighths, whose products here are exact in float16."""
    return [torch.randint(-8, 9, [batch if shape[0] == 4 else shape[0], *shape[1:]]) / 8 for shape in shapes]


@pytest.mark.parametrize("name", GUARDED)
def test_each_gets_its_guard(name):
    for function, shapes in GUARDED[name]:
        network = wb.convert(function, tuple(inputs_for(shapes))).network
        assert any(name in layer.name for layer in guards.add(network).layers)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("cases", [*GUARDED.values(), AVOIDED], ids=[*GUARDED, "avoided"])
def test_values(backend, cases, is_dynamic):
    def side_by_side(inputs):
        return [function(*given) for (function, _), given in zip(cases, inputs, strict=True)]

    ranges = [[{0: (2, 4, 9)} if shape[0] == 4 else {} for shape in shapes] for _, shapes in cases]
    examples = [inputs_for(shapes) for _, shapes in cases]
    conversion = wb.convert(side_by_side, (examples,), {"inputs": ranges} if is_dynamic else None)
    run, device = runner(conversion, backend)
    inputs = [inputs_for(shapes, 7 if is_dynamic else 4) for _, shapes in cases]
    assert_same(run(moved(inputs, device)), side_by_side(inputs), rtol=1e-4, atol=1e-4)
    guarded = guards.add(conversion.network)
    ours, theirs = (emulator.run(each, conversion.program.examples) for each in (guarded, conversion.network))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_squeeze_and_excitation_stays_fused():
    def model(x):
        y = F.silu(F.conv1d(x, KERNEL))
        return y * y.mean(2, keepdim=True).sigmoid()

    network = wb.convert(model, torch.randn(4, 3, 16).half()).network
    assert not any(re.search("second_casts|broadcast_operands", layer.name) for layer in guards.add(network).layers)


@pytest.mark.parametrize(("function", "shapes"), GUARDED["short_residuals"])
def test_the_fence_keeps_a_short_term_out_of_a_convolution(function, shapes):
    network = wb.convert(function, tuple(inputs_for(shapes))).network
    assert plans.fuses_a_residual(network) and not plans.fuses_a_residual(guards.add(network))


@pytest.mark.parametrize(("function", "shapes"), GUARDED["broadcast_operands"])
def test_the_fence_keeps_a_broadcast_operand_out_of_a_deconvolution(function, shapes):
    network = wb.convert(function, tuple(inputs_for(shapes))).network
    assert plans.extends_a_deconvolution(network) and not plans.extends_a_deconvolution(guards.add(network))


def test_a_bias_gets_no_guard_where_there_are_as_many_samples_as_channels():
    model = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8)).eval()
    network = wb.convert(model, torch.randn(8, 8, 10, 10)).network
    assert guards.add(network).layers == network.layers


def test_a_transformer_gets_only_the_fences_that_make_it_faster():
    model = t.BertModel(t.BertConfig(num_hidden_layers=2, vocab_size=9), add_pooling_layer=False).eval().half()
    network = wb.convert(model, torch.zeros(2, 16, dtype=torch.int64)).network
    added = {layer.step for layer in guards.add(network).layers if layer.outputs[0].name not in network.makers}
    assert added == ({"gelu", "gelu_1"} if flavour.reads_early() else set())
