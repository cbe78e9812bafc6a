import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from workbench.primitives.meanings import MEANINGS
from workbench.regions.rules import RULES

S = np.s_


@pytest.fixture(scope="module")
def product():
    return wb.open(
        lambda a, b, bias: (a @ b).relu() + bias, (torch.ones(256, 96), torch.ones(96, 512), torch.ones(512))
    )


def test_every_primitive_has_a_rule():
    assert RULES.keys() == MEANINGS.keys()


def test_a_step_of_a_matmul(product):
    whole = product.region("matmul", S[:128, 128:256])
    assert (whole["a"].tile_shape, whole["b"].tile_shape) == ((128, 96), (96, 128))
    step = product.region("matmul", S[:128, 128:256], steps={"k": 32})
    assert (step["a"].tile_shape, step["b"].tile_shape, step["a"].bytes) == ((128, 32), (32, 128), 128 * 32 * 4)
    for name in ("k_matmul", "matmul", "k"):
        assert product.region("output", S[0, 0], steps={name: S[32:64]})["b"].box == S[32:64, 0:1]


def test_steps_of_a_convolution():
    c = wb.open(nn.Conv2d(8, 4, 3, groups=2), torch.ones(1, 8, 9, 9))
    needs = c.region("conv2d", S[0, 3, 2, 2], steps={"c": S[2:4], "kh": 1})
    assert needs[c.program.signature.inputs[0].name].box == S[0:1, 6:8, 2:3, 2:5]
    assert needs["weight"].box == S[3:4, 2:4, 0:1, 0:3] and needs["bias"].box == (S[3:4],)


def test_tiles_that_match_an_intermediate(product):
    tiles = product.tiles("matmul", S[:16, 32:64])
    assert {name: each.box for name, each in tiles.items()} == {
        "bias": (S[32:64],),
        **dict.fromkeys(["matmul", "relu", "add"], S[0:16, 32:64]),
    }
    assert product.tiles("a", S[:128, :32], steps={"k": 32})["b"].box == S[0:32, 0:512]


def test_several_targets_and_only(product):
    needs = product.region({"relu": (0, 0), "matmul": (9, 3)}, only=["a", "bias"])
    assert list(needs) == ["a", "bias"] and needs["a"].positions(0).tolist() == [0, 9]
    assert not needs["bias"] and needs["bias"].bytes == 0 and not needs["bias"].mask.any()
    assert "bias" not in product.region("relu", (0, 0)) and "a" in product.region("relu", (0, 0))


@pytest.mark.parametrize(
    "index",
    [(3, -1), [3, 511], S[3:4, 511:], (np.int64(3), torch.tensor(511)), ([3], [511]), S[..., 3, range(511, 512)]],
)
def test_ways_to_name_an_element(product, index):
    assert product.region("output", index)["relu"].box == S[3:4, 511:512]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("matmull", 0), {}, "Did you mean 'matmul'"),
        (("matmul", (256, 0)), {}, r"shape \[256, 512\].*out of bounds"),
        (("matmul", (0, 0, 0)), {}, "too many"),
        (("matmul", 0.5), {}, "shape"),
        (("matmul", torch.ones(3, 3, dtype=torch.bool)), {}, "did not match"),
        (("matmul", 0), {"steps": {"q": 3}}, r"k_matmul \(96\)"),
        (("matmul", 0), {"steps": {"k": S[96:]}}, "96 positions"),
        (("matmul", 0), {"only": "c"}, "no tensor named 'c'"),
    ],
)
def test_mistakes_are_named(product, arguments, options, message):
    with pytest.raises(wb.InputError, match=message):
        product.region(*arguments, **options)


def test_an_index_that_depends_on_the_data():
    c = wb.open(nn.Embedding(10, 4), torch.tensor([7, 2, 5]))
    needs = c.region("output", (1, 3))
    assert needs["weight"].box == S[0:10, 3:4] and "depends on the data" in needs.notes[0]
    followed = c.region("output", (1, 3), follow=True)
    assert followed["weight"].box == S[2:3, 3:4] and not followed.notes


def test_one_result_of_several():
    c = wb.open(lambda x: {"parts": x.split(2), "best": x.topk(2).values}, torch.rand(4, 5))
    assert c.region("split[1]", (0, 3))["x"].box == S[2:3, 3:4]
    assert c.region("topk[1]", (1, 0))["x"].box == c.region("output.best", (1, 0))["x"].box == S[1:2, 0:5]
    with pytest.raises(wb.InputError, match=r"'topk\[0\]'"):
        c.region("topk", 0)


def test_sizes_that_depend_on_the_data():
    c = wb.open(lambda x, y: x[y > 0] * 2, (torch.rand(5, 3), torch.tensor([1.0, -1, 1, 1, -1])))
    needs = c.region("output", (1, 2))
    assert needs["output"].tensor_shape == (3, 3) and needs["x"].box == S[0:5, 2:3] and needs["y"].count == 5
    assert c.region("output", (1, 2), follow=True)["x"].box == S[2:3, 2:3]


def test_an_op_without_a_rule_needs_everything():
    needs = wb.open(lambda x: torch.linalg.inv(x[:2, :2]), torch.eye(3)).region("output", (0, 0))
    assert needs["x"].box == S[0:2, 0:2] and "no rule" in needs.notes[0]


def test_weights_that_are_zero_hide_nothing():
    model = nn.Sequential(nn.Conv1d(1, 1, 3), nn.BatchNorm1d(1)).eval()
    nn.init.zeros_(model[0].weight), nn.init.zeros_(model[1].weight)
    c = wb.open(model, torch.ones(1, 1, 8))
    assert c.region("output", (0, 0, 0))[c.program.signature.inputs[0].name].count == 3


def test_a_dynamic_model_is_taken_at_the_examples_sizes():
    c = wb.open(lambda x: x.roll(x.shape[0] // 2, 0), torch.rand(6, 2), dynamic={"x": {0: (2, 4, 16)}})
    assert c.region("output", (0, 1))["x"].box == S[3:4, 1:2] and not c.steps


def test_a_paddle_model():
    path = Path(__file__).parents[1] / "frontends/paddle/saved/pyramid.json"
    c = wb.open(path, torch.randn(1, 3, 64, 64))
    [name] = c.program.examples
    x = c.program.examples[name]
    where = (0, 0, x.shape[2] // 2, x.shape[3] // 2)
    changed = x.clone()
    changed[where] += 100
    reached = c.affected(name, where)
    for (node, a), (_, b) in zip(c.program.walk({name: x}), c.program.walk({name: changed}), strict=True):
        if isinstance(a, torch.Tensor):
            assert not ((a != b) & ~reached[node.name].mask).any(), node.name
    assert sum(0 < 4 * each.count < each.mask.numel() for each in reached.values()) > 3


def test_a_derivative_reads_the_other_way():
    c = wb.vjp(wb.open(lambda x: x.cumsum(0), torch.rand(6)))
    assert c.region("output", 2)[c.program.signature.inputs[1].name].box == (S[2:6],)


def test_displays_keep_names_as_text(product):
    needs = product.region("matmul", S[:128, 5])
    assert repr(needs).startswith("What matmul[0:128, 5] needs\n") and "[0:128, :]" in repr(needs["a"])
    assert needs._repr_html_().count("<svg") == 3
    region = needs["a"]
    region.name = "<b>"
    assert "<b>" not in region._repr_html_()


def test_a_query_does_not_keep_the_conversion():
    c = wb.open(torch.relu, torch.rand(3))
    needs, program = c.region("output", 0), weakref.ref(c.program)
    del c
    gc.collect()
    assert program() is None and needs["output"].count == 1


def test_regions_follow_a_mask_that_is_changed_in_place():
    model = torch.nn.Module()
    model.register_buffer("mask", torch.tensor([True, False, False]))
    model.forward = lambda x: torch.where(model.mask, x, 0)
    c = wb.open(model, torch.randn(3))
    assert c.region("output")["x"].mask.tolist() == [True, False, False]
    model.load_state_dict({"mask": torch.tensor([False, True, True])})
    assert c.region("output")["x"].mask.tolist() == [False, True, True]


def test_a_complex_weight():
    turns = torch.polar(torch.ones(2), torch.randn(2))
    c = wb.open(lambda x: torch.view_as_real(torch.view_as_complex(x) * turns), torch.randn(2, 2))
    assert c.region("output", 0)["x"].mask[0].all()


def test_a_mask_of_an_empty_tensor():
    c = wb.open(lambda x: x + 1, torch.randn(0, 2))
    assert c.region("output", torch.zeros(0, 2, dtype=torch.bool))["x"].count == 0
