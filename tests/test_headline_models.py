"""The four benchmark architectures, at full width and two blocks deep, with dynamic sizes."""

import copy

import pytest
import torch
import transformers as t

import workbench as wb
from tests.support import runner

BATCH, LENGTH = (1, 2, 8), (1, 16, 128)


def images(batch):
    return {"pixel_values": torch.randn(batch, 3, 64, 64)}


def tokens(batch, length):
    mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    return {"input_ids": torch.randint(0, 99, (batch, length)), "attention_mask": mask.long()}


VISION = lambda: [images(2), images(1), images(5)], [BATCH]
TEXT = lambda: [tokens(2, 16), tokens(1, 1), tokens(5, 37)], [BATCH, LENGTH]
MODELS = {
    "resnet": (lambda: t.ResNetModel(t.ResNetConfig(depths=[2, 1], hidden_sizes=[256, 512])), *VISION),
    "vit": (lambda: t.ViTModel(t.ViTConfig(num_hidden_layers=2, image_size=64)), *VISION),
    "bert": (lambda: t.BertModel(t.BertConfig(num_hidden_layers=2, vocab_size=99)), *TEXT),
    "gpt2": (lambda: t.GPT2Model(t.GPT2Config(n_layer=2, vocab_size=99, use_cache=False)), *TEXT),
}


def distance(actual, exact):
    return float((actual.last_hidden_state.cpu().float() - exact).norm() / exact.norm())


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_one_engine_serves_the_range_as_exactly_as_eager(name, backend):
    make, examples, ranges = MODELS[name]
    model, batches = make().eval(), examples()
    opened = wb.open(model, batches[0], {key: dict(enumerate(ranges)) for key in batches[0]})
    for precision, dtype in (("fp32", torch.float32), ("fp16", torch.float16), ("bf16", torch.bfloat16)):
        conversion, cast = opened.variant(precision), copy.deepcopy(model).to(dtype)
        run, device = runner(conversion, backend)
        assert len(conversion.build().pipeline.stages) == 1
        for batch in batches:
            exact = model(**batch).last_hidden_state
            eager = cast(**{key: x.to(dtype) if x.is_floating_point() else x for key, x in batch.items()})
            allowed = 5e-5 if precision == "fp32" else 1.5 * distance(eager, exact)  # TF32 would give 2e-4 or more
            assert distance(run(**{key: x.to(device) for key, x in batch.items()}), exact) < allowed, precision
