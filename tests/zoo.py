"""Architectures from torchvision, timm and transformers, with seeded random weights and few of their repeated blocks.

`load(name)` gives one, and `missing(name)` the library that it needs and this machine lacks.
"""

import functools
import importlib
from typing import Any, NamedTuple

import torch
from torch import nn


class Example(NamedTuple):
    model: nn.Module
    inputs: Any  # a tensor, or a dict of keyword arguments
    dynamic: Any = None
    others: tuple = ()  # inputs of other sizes


class UNet(nn.Module):
    def __init__(self, widths=(3, 16, 32, 64)):
        super().__init__()

        def block(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(inplace=True))

        self.down = nn.ModuleList(map(block, widths, widths[1:]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2:0:-1])
        self.merge = nn.ModuleList(block(2 * width, width) for width in widths[-2:0:-1])
        self.classify = nn.Conv2d(widths[1], 2, 1)

    def forward(self, x):
        skips = []
        for level, down in enumerate(self.down):
            skips.append(x := down(nn.functional.max_pool2d(x, 2) if level else x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.classify(x)


def _images(size, batch=2):
    return torch.randn(batch, 3, size, size)


def _text(batch=2, length=12):
    """The first sentence is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length - length // 4 :] = 0
    return {"input_ids": torch.randint(3, 500, (batch, length)), "attention_mask": mask}


def _torchvision(name, size=96, **settings):
    return "torchvision", lambda library: Example(library.models.get_model(name, **settings), _images(size))


def _timm(name, size=128, **settings):
    return "timm", lambda library: Example(library.create_model(name, **settings), _images(size))


def _hugging_face(name, inputs, dynamic=None, others=(), **settings):
    def make(library):
        kind = getattr(library, name)
        config = {key: value(library) if callable(value) else value for key, value in settings.items()}
        return Example(kind(kind.config_class(**config)), inputs(), dynamic, tuple(each() for each in others))

    return "transformers", make


_SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
_WORDS = {"vocab_size": 512, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _SMALL | _WORDS | {"num_key_value_heads": 2}
_PAIRED = {"d_model": 64} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
}
_ANY_TEXT = {name: {0: (1, 2, 4), 1: (1, 16, 64)} for name in ("input_ids", "attention_mask")}


def _language(name, **settings):
    return _hugging_face(name, _text, _ANY_TEXT, [lambda: _text(1, 1), lambda: _text(3, 41)], **settings)


def _vision(name, size=64, **settings):
    return _hugging_face(name, lambda: {"pixel_values": _images(size)}, **settings)


def _with_answer(inputs):
    return lambda: inputs() | {"decoder_input_ids": torch.randint(3, 500, (2, 5))}


def _llama_with_cache(library):
    model = library.LlamaForCausalLM(library.LlamaConfig(**_DECODER)).eval()

    def continuing(past, length):
        with torch.no_grad():
            cache = model(_text(2, past)["input_ids"]).past_key_values
        return {"input_ids": _text(2, length)["input_ids"], "past_key_values": cache}

    dynamic = {"input_ids": {1: (1, 1, 32)}, "past_key_values": {2: (1, 64, 256)}}
    return Example(model, continuing(9, 3), dynamic, (continuing(1, 1), continuing(70, 1), continuing(4, 32)))


def _unet(_):
    dynamic = {"x": {0: (1, 2, 4), 2: 4 * torch.export.Dim("rows", min=4, max=32)}}
    return Example(UNet(), _images(32), dynamic, (torch.randn(1, 3, 100, 32),))


def _style_transfer(_):
    def block(a, b):
        return nn.ReflectionPad2d(1), nn.Conv2d(a, b, 3), nn.InstanceNorm2d(b, affine=True), nn.ReLU()

    layers = nn.InstanceNorm2d(16, affine=True), *block(16, 32), nn.Upsample(scale_factor=2), *block(32, 16)
    return Example(nn.Sequential(*block(3, 16), *layers, nn.Conv2d(16, 3, 3)), _images(30))


def _small_resnet(library):
    return library.ResNetConfig(depths=[1] * 4, hidden_sizes=[16, 32, 64, 128], out_features=["stage4"])


ZOO = {
    "unet": ("torch", _unet),
    "style_transfer": ("torch", _style_transfer),
    "alexnet": _torchvision("alexnet"),
    "resnet18": _torchvision("resnet18"),
    "resnext50": _torchvision("resnext50_32x4d"),
    "densenet121": _torchvision("densenet121"),
    "googlenet": _torchvision("googlenet", init_weights=False),
    "squeezenet": _torchvision("squeezenet1_1"),
    "shufflenet_v2": _torchvision("shufflenet_v2_x0_5"),
    "mnasnet": _torchvision("mnasnet0_5"),
    "mobilenet_v2": _torchvision("mobilenet_v2"),
    "mobilenet_v3": _torchvision("mobilenet_v3_small"),
    "efficientnet": _torchvision("efficientnet_b0"),
    "regnet": _torchvision("regnet_y_400mf"),
    "convnext": _torchvision("convnext_tiny"),
    "swin": _torchvision("swin_t", 224),
    "deeplab_v3": _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "lraspp": _torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "deit": _timm("deit_tiny_distilled_patch16_224", 224, depth=2),
    "beit": _timm("beit_base_patch16_224", 224, depth=1),
    "mixer": _timm("mixer_s32_224", 224),
    "poolformer": _timm("poolformer_s12"),
    "ghostnet": _timm("ghostnet_050"),
    "mobilevit": _timm("mobilevit_xxs"),
    "convnext_v2": _timm("convnextv2_atto"),
    "resnest": _timm("resnest14d"),
    "nfnet": _timm("nf_regnet_b0"),
    "pvt_v2": _timm("pvt_v2_b0"),
    "bert": _language("BertModel", **_SMALL, **_WORDS),
    "roberta": _language("RobertaForSequenceClassification", **_SMALL, **_WORDS),
    "distilbert": _language("DistilBertModel", dim=64, n_layers=2, n_heads=4, hidden_dim=128, **_WORDS),
    "albert": _language("AlbertForMaskedLM", **_SMALL, **_WORDS),
    "deberta_v2": _language("DebertaV2Model", relative_attention=True, pos_att_type=["p2c", "c2p"], **_SMALL, **_WORDS),
    "gpt2": _language("GPT2LMHeadModel", n_embd=64, n_layer=2, n_head=4, **_WORDS),
    "gpt_neox": _language("GPTNeoXForCausalLM", **_SMALL, **_WORDS),
    "opt": _language("OPTForCausalLM", hidden_size=64, num_hidden_layers=2, num_attention_heads=4, **_WORDS),
    "llama": _language("LlamaForCausalLM", **_DECODER),
    "llama_with_cache": ("transformers", _llama_with_cache),
    "mistral": _language("MistralForCausalLM", **_DECODER),
    "qwen3": _language("Qwen3ForCausalLM", head_dim=16, **_DECODER),
    "gemma2": _language("Gemma2ForCausalLM", head_dim=16, sliding_window=8, **_DECODER),
    "t5": _hugging_face(
        "T5ForConditionalGeneration", _with_answer(_text), d_model=64, d_ff=128, num_layers=2, vocab_size=512
    ),
    "bart": _hugging_face("BartForConditionalGeneration", _with_answer(_text), **_PAIRED, **_WORDS),
    "whisper": _hugging_face(
        "WhisperForConditionalGeneration",
        _with_answer(lambda: {"input_features": torch.randn(2, 80, 100)}),
        max_source_positions=50,
        **_PAIRED,
        **_WORDS,
    ),
    "wav2vec2": _hugging_face(
        "Wav2Vec2ForCTC", lambda: {"input_values": torch.randn(2, 4000)}, conv_dim=[32] * 7, **_SMALL
    ),
    "clip": _hugging_face(
        "CLIPModel",
        lambda: _text() | {"pixel_values": _images(64)},
        text_config=_SMALL | _WORDS,
        vision_config=_SMALL | {"image_size": 64, "patch_size": 16},
    ),
    "vit": _vision("ViTForImageClassification", image_size=64, **_SMALL),
    "dinov2": _vision("Dinov2Model", 70, image_size=112, hidden_size=64, num_hidden_layers=2, num_attention_heads=4),
    "segformer": _vision("SegformerForSemanticSegmentation", depths=[1] * 4),
    "swin_v2": _vision("Swinv2Model", image_size=64, embed_dim=24, depths=[2, 2], num_heads=[2, 4], window_size=4),
    "detr": _vision("DetrForObjectDetection", 96, backbone_config=_small_resnet, num_queries=10, **_PAIRED),
}


@functools.cache
def _library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def missing(name):
    return None if _library(ZOO[name][0]) else ZOO[name][0]


def load(name):
    """On the CPU, in float32 and in evaluation mode."""
    library, make = ZOO[name]
    module = _library(library)
    torch.manual_seed(0)
    example = make(module)
    _enliven(example)
    return example


@torch.no_grad()
def _enliven(example):
    """Fresh models start some weights at 0 or 1 and have no batch statistics, so their outputs would hide faults."""
    model, inputs = example.model.eval(), example.inputs
    for weight in model.parameters():
        if weight.abs().max() < 1e-4:
            weight.normal_(0, 0.05)
        elif (weight == 1).all():
            weight.uniform_(0.8, 1.2)
    if norms := [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
        model(**inputs) if isinstance(inputs, dict) else model(
            torch.cat([inputs, *map(torch.randn_like, [inputs] * 3)])
        )
        for norm in norms:
            norm.eval().running_var += 0.1 * norm.running_var.mean()
