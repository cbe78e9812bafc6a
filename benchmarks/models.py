"""The benchmark models, with seeded random weights."""

import torch
import transformers

TUNED_ON = ("resnet50", "bert", "gpt2", "vit")


def _images(batch):
    return torch.randn(batch, 3, 224, 224)


def _tokens(batch, length):
    return torch.randint(0, 30000, (batch, length))


class _LastState(torch.nn.Module):
    """The peers take only plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).last_hidden_state


def _torchvision(name):
    import torchvision

    return torchvision.models.get_model(name)


def load(name, batch=8, length=128):
    """A model in float32 on the CPU, and its one input."""
    torch.manual_seed(0)
    t = transformers
    text = {
        "bert": lambda: t.BertModel(t.BertConfig(), add_pooling_layer=False),
        "gpt2": lambda: t.GPT2Model(t.GPT2Config(use_cache=False)),
        "t5": lambda: t.T5EncoderModel(t.T5Config(use_cache=False)),
    }
    if name in text:
        return _LastState(text[name]()).eval(), _tokens(batch, length)
    if name == "vit":
        return _LastState(t.ViTModel(t.ViTConfig(), add_pooling_layer=False)).eval(), _images(batch)
    return _torchvision(name).eval(), _images(batch)


def import_libraries():
    """Imports are not timed, and are slow, so they are done once before any job starts."""
    import torch._dynamo
    import torch.export._trace  # noqa: F401

    _torchvision("squeezenet1_1")
    for name in ("BertModel", "GPT2Model", "T5EncoderModel", "ViTModel"):
        getattr(transformers, name)
