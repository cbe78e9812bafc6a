"""The short network whose kernels are compiled while the whole one is built."""

import re

import pytest
import torch
import transformers as t
from torch import nn

import workbench as wb
from workbench.network import flavour
from workbench.runtime import plan, repeats


def bert(depth, dynamic=None):
    config = t.BertConfig(vocab_size=99, hidden_size=128, num_hidden_layers=depth, num_attention_heads=2)
    return wb.convert(t.BertModel(config).eval(), torch.zeros(2, 32, dtype=torch.int64), dynamic, "fp16")


def products(network):
    return [layer.outputs[0].shape[-1] for layer in network.layers if layer.type == "MatrixMultiply"]


@pytest.mark.parametrize("dynamic", [None, {"input_ids": {1: (1, 32, 64)}}])
def test_two_blocks_have_the_kernels_of_nine(dynamic):
    def kernels(network):
        return set(re.findall(rb"fqn=(\w+)", bytes(plan.build(network, {}).data)))

    whole = bert(9, dynamic).network
    short = repeats.shortened(whole)
    assert products(short) == products(bert(2, dynamic).network)
    assert not flavour.is_rtx() or kernels(short) == kernels(whole) != set()


def test_each_stretch_is_shortened_and_what_is_read_from_it_is_replaced():
    layers = nn.ModuleList(nn.Linear(*widths) for widths in [(8, 8)] * 5 + [(8, 16)] + [(16, 16)] * 7)

    def every_state(x):
        return [x := layer(x).relu() for layer in layers]

    whole = wb.convert(every_state, torch.randn(2, 8)).network
    short = repeats.shortened(whole)
    assert products(short) == [8, 8, 16, 16, 16]
    assert (list(short.inputs), list(short.outputs)) == (["x"], list(whole.outputs))


def test_a_network_with_no_repeats_stays_whole():
    whole = wb.convert(nn.Sequential(*(nn.Linear(n, n + 8) for n in (8, 16, 24))), torch.randn(2, 8)).network
    assert [layer.name for layer in repeats.shortened(whole).layers] == [layer.name for layer in whole.layers]


@pytest.mark.gpu
def test_building_leaves_the_first_call_nothing_to_compile(monkeypatch):
    ids, sizes, new_context = torch.zeros(2, 32, dtype=torch.int64, device="cuda"), [], flavour.new_context

    def watched(engine, known):
        context, kernels = new_context(engine, known)
        sizes.append((len(known or b""), memoryview(kernels.serialize()).nbytes))
        return context, kernels

    c = bert(9)
    engine = c.build(check=False)
    monkeypatch.setattr(flavour, "new_context", watched)
    torch.testing.assert_close(engine(ids)[0], c.emulate(ids)[0], rtol=0, atol=0.02)
    assert sizes[-1][0] == sizes[-1][1]
