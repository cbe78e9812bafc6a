import pytest
import torch
import transformers
from torch import nn

import workbench as wb
from tests.regions.chains import oracle


def test_a_resnets_receptive_field_grows_as_the_textbook_says():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[2] * 4, layer_type="basic")
    model = transformers.ResNetModel(config).eval()
    c = wb.open(model, torch.randn(1, 3, 512, 512))
    modules, field, jump = dict(model.named_modules()), 1, 1
    for node in c.program.ops:
        path = node.meta["origin"].module
        if isinstance(layer := modules.get(path), nn.Conv2d | nn.MaxPool2d) and "shortcut" not in path:
            window, stride = (each if isinstance(each, int) else each[0] for each in (layer.kernel_size, layer.stride))
            field, jump = field + (window - 1) * jump, jump * stride
            span = slice(256 - field // 2, 256 + field // 2 + 1)
            needed = c.region(node.name, (0, 0, 256 // jump, 256 // jump))["pixel_values"]
            assert needed.box == (slice(0, 1), slice(0, 3), span, span), node.name
    assert field == 435  # ResNet-18's


def test_a_swin_blocks_shifted_window_wraps():
    config = transformers.SwinConfig(image_size=48, embed_dim=8, depths=[2], num_heads=[2], window_size=4)
    c = wb.open(transformers.SwinModel(config).eval(), torch.randn(1, 3, 48, 48))
    rolls = [node for node in c.program.ops if node.target is torch.ops.aten.roll.default]
    before, after = rolls[0].args[0].name, rolls[-1].name

    corner = c.region(after, (0, 0, 0))[before]
    assert corner.positions(1).tolist() == corner.positions(2).tolist() == [0, 1, 10, 11]
    assert corner.count == 4 * 4 * 8 and corner.tile_shape == (1, 12, 12, 8)
    assert c.region(after, (0, 5, 6))[before].box == (slice(0, 1), slice(2, 6), slice(6, 10), slice(0, 8))


def _gpt2(attention):
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(**sizes, use_cache=False, attn_implementation=attention)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_gpt2s_position_5_needs_tokens_0_to_5_only(attention):
    ids = torch.arange(10, 19)[None]
    c = wb.open(_gpt2(attention), ids)
    needs = c.region("output.logits", (0, 5))
    assert needs["input_ids"].mask.tolist() == [[True] * 6 + [False] * 3]
    assert needs["transformer.wpe.weight"].positions(0).tolist() == list(range(6))
    assert c.affected("input_ids", (0, 5))["output"].positions(1).tolist() == [5, 6, 7, 8]
    assert c.region("output", (0, 5), follow=True)["transformer.wte.weight"].count == 50 * 16  # tied to the head


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_padding_mask_is_data(attention):
    model, ids = _gpt2(attention), torch.arange(10, 19)[None]
    c = wb.open(model, {"input_ids": ids, "attention_mask": (ids > 11).long()})
    followed = c.region("output", (0, 5), follow=True)
    assert followed["input_ids"].positions(1).tolist() == [2, 3, 4, 5]
    assert followed["attention_mask"].mask[0, :6].all()

    # With a finite mask, a padded position that may see nothing sees everything.
    with torch.no_grad():
        last_changed = [model(each, attention_mask=(ids > 11).long()).logits[0, 1] for each in (ids, ids % 18)]
    needs = c.region("output", (0, 1))
    assert needs["input_ids"].mask[0, 8] == (not torch.equal(*last_changed)) == (attention == "eager")
    assert any("whole row" in note for note in needs.notes) == (attention == "eager")


class Attention(nn.Module):
    def __init__(self, hide):
        super().__init__()
        self.hide, self.project = hide, nn.Linear(3, 9)
        self.register_buffer("visible", torch.ones(6, 6).tril().triu(-2))

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        return self.hide(q @ k.T, self.visible).softmax(-1) @ v


@pytest.mark.parametrize(
    "hide",
    [
        lambda scores, visible: scores.masked_fill(visible == 0, -torch.inf),
        lambda scores, visible: scores.masked_fill(visible == 0, -torch.inf) / 8,
        lambda scores, visible: scores + (1 - visible) * -1e9,
        lambda scores, visible: scores + visible.log(),
        lambda scores, visible: scores + (visible - 1) * 5,  # too small to hide
        lambda scores, visible: (
            scores + (1 - visible * torch.arange(6)[:, None].sign()) * -1e9
        ),  # the first row is hidden whole
    ],
)
def test_masks_as_people_write_them(hide):
    model, x = Attention(hide).double(), torch.randn(6, 3, dtype=torch.float64)
    c, depends = wb.open(model, x), oracle(model, x, change=1.0)
    for row in range(6):
        needs = c.region("output", (row, 0))
        assert torch.equal(needs["x"].mask, depends[row, 0])
        assert needs["visible"].mask[row, :row].all()  # the mask matters also where it hides


def test_a_large_offset_is_not_a_mask():
    c = wb.open(lambda x: (x + -1.7e9, (x + -1.7e9).softmax(0)), torch.rand(4, dtype=torch.float64))
    assert c.region("output[0]", 1)["x"].count == 1
    assert c.region("output[1]", 1)["x"].count == 4


def test_a_fully_convolutional_network_reproduces_a_tile_from_its_box():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 5), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, dilation=2, groups=4), nn.GELU(), nn.Conv2d(8, 2, 3, stride=2)),
    ).eval()
    x, tile = torch.randn(2, 3, 96, 120), (slice(1, 2), slice(None), slice(5, 9), slice(7, 15))
    regions = wb.open(model, x).region("output", tile)
    [needed] = [each for each in regions.values() if each.kind == "input"]
    assert needed.tile_shape == (1, 3, 30, 46) and needed.bytes == x[needed.box].nbytes
    torch.testing.assert_close(model(x[needed.box]), model(x)[tile])
