"""A model at another precision computes as if it had been cast."""

import pytest
import torch
import transformers

import workbench as wb
from tests.support import check


def in_half(model, *inputs):
    return wb.convert(model, inputs, precision="fp16").emulate()


def test_a_cast_that_also_names_a_device_keeps_its_dtype():
    x = torch.full((2,), 300.0)
    assert in_half(lambda x: x.to(x.device, torch.float32).square(), x).tolist() == [90_000] * 2
    assert in_half(lambda x: x.to(x.device).square(), x).isinf().all()


def test_a_cast_to_another_tensor_follows_that_tensor():
    conversion = wb.convert(lambda x: torch.arange(2).to(x) + x, torch.ones(2), precision="fp16")
    assert conversion["add"].result.dtype is torch.float16


def test_the_smallest_positive_number_stays_positive():
    assert in_half(lambda x: x.clamp(min=torch.finfo(x.dtype).tiny).log(), torch.zeros(1)) == pytest.approx(-9.7, 0.01)


def test_a_small_bound_still_keeps_a_divisor_from_zero(backend):
    x = torch.tensor([[0.0, 0.0], [3.0, 4.0]])
    check(torch.nn.functional.normalize, x, backend, precision="fp16", rtol=1e-3, atol=0)


def test_rotary_angles_stay_in_float32():
    config = transformers.LlamaConfig(hidden_size=32, num_attention_heads=2)
    rotary = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(config)
    x, positions = torch.ones(1), torch.arange(4000, 4008)[None]
    ours = in_half(rotary, x, positions)
    torch.testing.assert_close(ours, rotary(x, positions), atol=2e-3, rtol=0)
