import statistics

import pytest
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

import workbench as wb
from tests.conformance.page import converter_lengths
from tests.converters.expected_ops import CALLS, REFUSED, tensors
from tests.support import assert_same, check, moved, runner

aten = torch.ops.aten


def overload(name):
    op, _, kind = name.partition(".")
    return getattr(getattr(aten, op), kind or "default")


@pytest.mark.parametrize("part", range(4))
def test_expected_ops_convert(part, backend):
    def model(given):
        results = {}
        for names, arguments in CALLS[part::4]:
            filled = pytree.tree_map_only(str, lambda letter: given.get(letter, letter), arguments)
            kwargs = filled.pop() if isinstance(filled[-1], dict) else {}
            for name in names.split():
                result = overload(name)(*filled, **kwargs)
                results[name] = result[0] if "embedding_bag" in name else result  # the rest serves gradients
        return results

    check(model, (tensors(),), backend, atol=2e-5, rtol=2e-5)


def test_ops_that_write_into_a_tensor(backend):
    def model(x, y):
        return torch.atan2(x, y, out=torch.empty_like(x)), x.clone().resize_(2, 2)

    check(model, (torch.randn(3, 2), torch.randn(3, 2)), backend)


def test_attention_kernels(backend):
    def model(q, bias):
        return (
            aten._scaled_dot_product_flash_attention(q, q, q, is_causal=True)[0],
            aten._scaled_dot_product_efficient_attention(q, q, q, bias, False)[0],
            aten._scaled_dot_product_cudnn_attention(q, q, q, None, False, scale=0.1)[0],
            aten._scaled_dot_product_flash_attention_for_cpu(q, q, q, attn_mask=bias)[0],
        )

    q, bias = inputs = torch.randn(2, 2, 8, 16), torch.randn(2, 2, 8, 8)
    run, device = runner(wb.convert(model, inputs), backend)
    settings = {"is_causal": True}, {"attn_mask": bias}, {"scale": 0.1}, {"attn_mask": bias}
    expected = tuple(F.scaled_dot_product_attention(q, q, q, **each) for each in settings)
    assert_same(run(*moved(inputs, device)), expected, atol=1e-5, rtol=1e-4)


def test_a_result_that_is_not_computed_is_refused():
    with pytest.raises(wb.ConversionError, match="does not compute its result 1"):
        wb.convert(lambda q: aten._scaled_dot_product_flash_attention_for_cpu(q, q, q)[1], torch.randn(1, 2, 8, 16))


@pytest.mark.parametrize("name", REFUSED)
def test_random_ops_are_refused_or_drawn_by_pytorch(name):
    def model(x):
        return x + getattr(torch, name.removeprefix("aten."))(5)

    x = torch.zeros(5)
    with pytest.raises(wb.ConversionError, match="random generator"):
        wb.convert(model, x)
    conversion = wb.convert(model, x, fallback=True)
    torch.manual_seed(1)
    expected = [model(x), model(x)]
    torch.manual_seed(1)
    assert_same([conversion.emulate(x), conversion.emulate(x)], expected)


def test_converters_stay_short():
    assert statistics.median(converter_lengths()) <= 10
