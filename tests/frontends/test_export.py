"""Modules and functions: the forms of `dynamic`, and what export cannot trace."""

import dataclasses

import pytest
import torch
from torch import nn, randn
from torch.export import AdditionalInputs, Dim, ShapesCollection

import workbench as wb
from tests.support import check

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


def test_training_mode_is_refused():
    with pytest.raises(wb.InputError, match=r"model\.eval"):
        wb.open(nn.Dropout(), randn(2))


class Delay(nn.Module):
    def __init__(self, hold):
        super().__init__()
        self.last, self.table = hold(torch.zeros(2)), torch.arange(2.0).double()

    def forward(self, x):
        self.table = self.table.to(x)
        last, self.last = self.last, x + self.table
        return last


def test_a_replaced_buffer_is_state():
    model, x = nn.Sequential(Delay(nn.Buffer)), randn(2)
    program = wb.open(model, x).program
    assert [each.tolist() for each in program.run(program.examples)] == [[0, 0], (x + torch.arange(2)).tolist()]
    assert not model[0].last.any()


@pytest.mark.parametrize("start", [None, 0])
def test_state_that_leaves_no_mark_in_the_graph_is_refused(start):
    class Accumulate(nn.Module):
        def forward(self, x):
            self.total = x if self.total is None else self.total + 1
            return x * self.total

    model = Accumulate()
    model.total = start
    with pytest.raises(wb.InputError, match="reads 'total' and replaces it"):
        wb.open(model, randn(2))
    assert model.total == start


def test_an_attribute_that_is_only_written_is_no_state():
    check(nn.utils.spectral_norm(nn.Linear(2, 2)).eval(), randn(2), "emulator")


def test_state_outside_a_buffer_is_refused():
    with pytest.raises(wb.InputError, match=r"reads '0\.last' and replaces it"):
        wb.open(nn.Sequential(Delay(lambda x: x)), randn(2))
