"""Hugging Face models with their key-value caches."""

import pytest
import torch
import transformers

import workbench as wb
from tests import zoo
from tests.support import moved, runner


def prompted(model, length):
    with torch.no_grad():
        return model(torch.randint(3, 500, (2, length))).past_key_values


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_decoding_updates_the_cache_that_it_is_given(backend, name):
    model, token = zoo.load(name).model, torch.tensor([[5], [6]])
    theirs = prompted(model, 4)
    inputs = {"input_ids": token, "attention_mask": torch.ones(2, 5, dtype=torch.int64), "past_key_values": theirs}
    dynamic = {"input_ids": {1: (1, 8)}, "attention_mask": {1: (2, 72)}, "past_key_values": {2: (1, 64)}}
    run, device = runner(wb.convert(model, inputs, dynamic), backend)
    assert theirs.get_seq_length() == 4
    ours = moved(theirs, device)
    for length in (5, 6, 7):
        mask = (torch.arange(length) >= torch.tensor([[2], [0]])).long()
        result = run(input_ids=token.to(device), attention_mask=mask.to(device), past_key_values=ours)
        with torch.no_grad():
            expected = model(token, mask, past_key_values=theirs).logits
        torch.testing.assert_close(result.logits.cpu(), expected)
        assert ours.get_seq_length() == result.past_key_values.get_seq_length() == length
        token = expected.argmax(-1)


def test_the_model_can_go_on_from_a_returned_cache():
    model, inputs, *_ = zoo.load("gemma2")
    ours, token = wb.convert(model, inputs).emulate().past_key_values, torch.tensor([[5], [6]])
    with torch.no_grad():
        theirs = model(**inputs).past_key_values
        torch.testing.assert_close(*(model(token, past_key_values=cache).logits for cache in (ours, theirs)))


def test_an_update_that_would_be_lost_is_refused():
    model = zoo.load("llama").model
    inputs = torch.tensor([[5], [6]]), prompted(model, 3)
    with pytest.raises(wb.InputError, match="updates 'cache', so it must return that cache"):
        wb.open(lambda ids, cache: model(ids, past_key_values=cache).logits, inputs)


def test_a_cache_that_counts_in_python_is_updated_and_then_refused():
    model = zoo.load("mistral").model
    cache = transformers.StaticCache(model.config, max_cache_len=16)
    with torch.no_grad():
        model(torch.tensor([[5, 6]]), past_key_values=cache)
    inputs = {"input_ids": torch.tensor([[7]]), "past_key_values": cache}
    conversion = wb.convert(model, inputs)
    conversion.emulate(**inputs)
    assert cache.get_seq_length() == 3
    with pytest.raises(wb.InputError, match="'past_key_values' is not nested like the example"):
        conversion.emulate(**inputs)
