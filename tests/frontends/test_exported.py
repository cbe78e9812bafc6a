"""Exported programs, in memory and as .pt2 files."""

import pytest
import torch
from torch import nn, randn
from torch.export import Dim

import workbench as wb
from tests.support import assert_same
from workbench.frontends import saved_guards


class Picky(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.offset = nn.Linear(2, 2), randn(2)

    def forward(self, x, *rest, extra, negate=False):
        n = x.shape[0]
        fits = 1 if n % 3 == 0 and n > extra["y"].shape[0] and rest[0].shape[0] != n // 2 else 0
        return {"sum": (self.linear(x) + self.offset).sum(0) * (-1 if negate else 1) + extra["y"].sum() * fits}


def arguments(x=12, rest=5, y=4):
    return (randn(x, 2), randn(rest)), {"extra": {"y": randn(y)}, "negate": True}


@pytest.fixture(scope="module", params=["in memory", "from a file"])
def exported(request, tmp_path_factory):
    model, auto = Picky(), {0: Dim.AUTO}
    shapes = {"x": auto, "rest": (auto,), "extra": {"y": auto}, "negate": None}
    program = torch.export.export(model, *arguments(), dynamic_shapes=shapes)
    if request.param == "from a file":
        torch.export.save(program, path := tmp_path_factory.mktemp("exported") / "picky.pt2")
        return model, path
    return model, program


def test_it_brings_its_inputs_and_ranges(exported):
    model, source = exported
    args, kwargs = arguments(30, 2, 1)
    assert_same(wb.convert(source).emulate(*args, **kwargs), model(*args, **kwargs))


@pytest.mark.parametrize("sizes", [(13, 5, 4), (6, 5, 7), (12, 6, 4)])
def test_its_guards_hold(exported, sizes):
    args, kwargs = arguments(*sizes)
    with pytest.raises(wb.InputError, match="holds only where"):
        wb.convert(exported[1]).emulate(*args, **kwargs)


def test_other_examples_must_fit(exported):
    (x, rest), kwargs = arguments()
    given = {"x": x, "rest_0": rest} | kwargs
    assert torch.equal(wb.open(exported[1], given | {"x": x.numpy()}).program.examples["x"], x)
    with pytest.raises(wb.InputError, match="'negate' was fixed at True"):
        wb.open(exported[1], given | {"negate": False})
    with pytest.raises(wb.InputError, match="'extra' is not nested"):
        wb.open(exported[1], given | {"extra": [x]})
    with pytest.raises(wb.InputError, match="has its size ranges already"):
        wb.open(exported[1], dynamic={"x": {0: (3, 9)}})


def test_a_saved_guard_is_never_run():
    with pytest.raises(wb.InputError, match="cannot check"):
        saved_guards.parse("print(L['x']) == 0", {"x": 1})


def test_a_decomposed_program():
    model, x = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Linear(2, 2)).eval(), randn(2, 1, 3, 3)
    assert_same(wb.convert(torch.export.export(model, (x,)).run_decompositions()).emulate(x), model(x))


def test_a_damaged_file(tmp_path):
    (tmp_path / "model.pt2").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(wb.InputError, match=r"not a whole \.pt2 file"):
        wb.open(tmp_path / "model.pt2")
