"""Modules and functions: the forms of `dynamic`, and what export cannot trace."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import AdditionalInputs, Dim, ShapesCollection

import workbench as wb
from tests.support import assert_same, check
from workbench.frontends import shortcuts

EXAMPLE = randn(5, 3), randn(4, 3)
n = Dim("n", min=2, max=20)


def one_longer(x, y):
    return x[1:] + y


def collection():
    shapes = ShapesCollection()
    shapes[EXAMPLE[0]], shapes[EXAMPLE[1]] = {0: n + 1}, {0: n}
    return shapes


def additional():
    calls = AdditionalInputs()
    calls.add((randn(80, 3), randn(79, 3)))
    return calls


FORMS = {
    "ranges": {"x": {0: (2, 5, 9)}, "y": {-2: (1, 30)}},
    "derived": {"x": {0: n + 1}, "y": {0: n}},
    "automatic": ({0: Dim.AUTO, 1: Dim.STATIC}, {0: Dim.AUTO}),
    "lists": [[Dim.DYNAMIC, None], [Dim.DYNAMIC(min=2, max=9), 3]],
    "a collection": collection(),
    "additional inputs": additional(),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_dynamic(form):
    conversion = check(one_longer, EXAMPLE, "emulator", FORMS[form], [(randn(8, 3), randn(7, 3))])
    with pytest.raises(wb.InputError, match="Axis 0 of 'y' has size 8, and must be 7"):
        conversion.emulate(randn(8, 3), randn(8, 3))


def test_an_example_of_size_one_with_a_derived_size():
    check(one_longer, (randn(2, 3), randn(1, 3)), "emulator", FORMS["ranges"], [EXAMPLE])


def test_nested_and_fixed_arguments():
    def model(batch, *rest, scale=1.0, **more):
        return (batch["pair"][0] + batch["pair"][1]) * scale + more["bias"]

    def make(size):
        return {"batch": {"pair": [randn(size), randn(size)]}, "scale": 2.0, "bias": randn(1)}

    conversion = check(model, make(3), "emulator", {"batch": {0: (1, 9)}}, [make(9)])
    with pytest.raises(wb.InputError, match=r"'scale' was fixed at 2\.0"):
        conversion.emulate(**make(3) | {"scale": 3.0})


@dataclasses.dataclass
class Box:
    x: torch.Tensor


REFUSED = {
    r"test_export.py:\d+.*x.sum\(\) > 0.*torch.cond": lambda x: x if x.sum() > 0 else -x,
    r"test_export.py:\d+.*x.item\(\) in place of int": lambda x: x[: int(x.argmax())],
    r"test_export.py:\d+.*x / len.*only where x.size\(\)\[0\] is 4": lambda x: x / len(x),
    r"test_export.py:\d+.*numpy": lambda x: torch.from_numpy(x.numpy()),
    r"result 0 is a Box that holds tensors": lambda x: Box(x),
    r"torch.equal.*needs a tensor's value": lambda x: x if torch.equal(x, -x) else -x,
    r"assignment to .data.*test_export.py": lambda x: setattr(x, "data", x * 2),
    r"sparse or nested tensor": lambda x: x * torch.ones(1).to_sparse().to_dense(),
}


@pytest.mark.parametrize("message", REFUSED, ids=range(len(REFUSED)))
def test_what_cannot_be_traced_is_explained(message, capsys):
    with pytest.raises(wb.InputError, match=f"(?s){message}"):
        wb.open(REFUSED[message], randn(4), {"x": {0: (2, 9)}})
    assert not capsys.readouterr().err


def test_tensors_hidden_in_an_input_are_refused():
    with pytest.raises(wb.InputError, match="'box' is a Box that holds tensors"):
        wb.open(lambda box: box.x + 1, (Box(randn(2)),))


def test_arrays_of_any_byte_order_and_of_no_numbers():
    assert wb.convert(torch.neg, np.ones(1, ">f4")).emulate().tolist() == [-1]
    with pytest.raises(wb.InputError, match="'x' must hold numbers"):
        wb.open(lambda x: x, np.array(["a"]))


def through_dropout(x):
    skip = x - 1
    return nn.functional.dropout(skip, training=False).relu_() + skip


def through_data(x):
    y = x + 1
    y.data[0] = 3
    return y


CHANGES = {
    "dropout": through_dropout,
    "data": through_data,
    "a comparison": lambda x: x.clone().gt_(0),
    "a negation": lambda x: x.relu().logical_not_(),
    "a running sum": lambda x: (x * 9).int().cumsum_(0),
    "vmap": torch.vmap(lambda row: row.dot(row)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_graph_is_functional_and_the_same(name):
    program = check(CHANGES[name], x := randn(3, 4), "emulator").program
    assert_same(program.run(program.examples), [CHANGES[name](x)])


def test_autocast_counts_where_the_model_is_opened_and_not_after():
    weight, x = randn(5, 5), randn(2, 5)

    def model(x):
        return x @ (weight @ weight) + torch.tensordot(x, weight, 1)

    plain = wb.open(model, x)
    with torch.autocast("cpu"):
        cast, rounded, walked = wb.open(model, x), model(x), plain.run().program.run({"x": x})
    assert_same([plain.emulate(), *walked], [model(x)] * 2)
    assert_same(cast.program.run({"x": x}), [rounded])


def test_threads_can_open_models_at_once():
    models, x = [nn.Sequential(*(nn.Linear(3, 3) for _ in range(20))) for _ in range(3)], randn(3)
    with ThreadPoolExecutor(3) as pool:
        programs = list(pool.map(lambda model: wb.open(model, x).program, models))
    assert_same([each.run(each.examples) for each in programs], [[model(x)] for model in models])


def test_the_shortcuts_change_nothing(monkeypatch):
    def opened():
        program = wb.open(model, randn(2, 5, 8), {"src": {0: (1, 4), 1: (1, 9)}}).program
        return str(program.graph), [node.meta for node in program.ops], program.signature.guards

    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    quick = opened()
    monkeypatch.setattr(shortcuts, "taken", lambda: contextlib.nullcontext(lambda: None))
    assert quick == opened()
