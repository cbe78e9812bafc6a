"""A graph is the model only at the sizes where the model takes the traced path."""

import pytest
import torch
from torch import nn, ones

import workbench as wb
from tests.support import check

ANY = {"x": {0: (0, 4, 20)}}
# condition: (a size where it is as in the example, which is 8, and one where it is not)
BRANCHES = {
    "n == 1": (2, 1),
    "n > 1": (20, 1),
    "n == 0": (1, 0),
    "n - 1": (2, 1),
    "int(n > 1)": (2, 1),
    "len(range(min(n, 2))) == 2": (2, 1),
    "n % 2 == 0": (2, 1),
    "n % 3": (1, 6),
    "n // 4 == 1": (3, 5),
    "n - 4 == 1": (4, 5),
}


@pytest.mark.parametrize("condition", BRANCHES)
def test_the_other_side_of_a_branch_is_refused(condition):
    same, other = BRANCHES[condition]

    def model(x):
        return x.sum() + 1 if eval(condition, {"n": x.shape[0]}) else x.sum() - 1

    conversion = wb.convert(model, ones(8), ANY)
    assert conversion.emulate(ones(same)) == model(ones(same))
    with pytest.raises(wb.InputError, match=rf"holds only where .*\(axis 0 of 'x'\) is {other}"):
        conversion.emulate(ones(other))


def test_the_refusal_names_the_line_and_no_folder():
    conversion = wb.convert(lambda x: x * 2 if x.shape[0] == 1 else x, ones(8), ANY)
    with pytest.raises(wb.InputError, match=r"s0 != 1 \(test_guards.py:\d+: conversion = "):
        conversion.emulate(ones(1))


def test_a_shortcut_with_the_same_result_is_allowed():
    class Shortcut(nn.Module):
        def forward(self, x):
            self.last = x.shape[0]
            return x[0] if x.shape[0] == 1 else x.mean(0)

    wb.open(model := Shortcut(), torch.randn(3, 2), {"x": {0: (1, 4, 9)}})
    assert not hasattr(model, "last")
    check(model, torch.randn(3, 2), "emulator", {"x": {0: (1, 4, 9)}}, [torch.randn(1, 2)])


SHORTER_AT_ONE = {
    "slice": lambda x: x[-2:].sum() / x[-2:].shape[0],
    "repeated": lambda x: torch.ones(x.repeat(2)[:3].shape),
    "tensor_split": lambda x: torch.ones(x.tensor_split([2])[0].shape),
    "chunk": lambda x: x.chunk(2)[-1] * 2,
    "squeeze": lambda x: x * x.squeeze().ndim,
}


@pytest.mark.parametrize("name", SHORTER_AT_ONE)
def test_a_length_that_export_builds_in_is_refused_where_it_is_wrong(name):
    conversion = check(SHORTER_AT_ONE[name], ones(8), "emulator", {"x": {0: (1, 9)}}, [ones(4)])
    with pytest.raises(wb.InputError, match=r"s0 != 1 \(test_guards.py"):
        conversion.emulate(ones(1))


def test_a_short_slice_that_does_no_harm_is_allowed():
    check(lambda x: x[-2:].mean(0), torch.randn(8), "emulator", {"x": {0: (1, 9)}}, [torch.randn(1)])


def test_a_programs_own_branch_on_a_clamped_size_is_kept():
    class Model(nn.Module):
        def forward(self, x):
            return -x if torch.sym_min(x.shape[0], 5) != x.shape[0] else x

    exported = torch.export.export(Model(), (ones(8),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    with pytest.raises(wb.InputError, match="holds only where"):
        wb.convert(exported).emulate(ones(3))


def test_a_branch_on_two_sizes_of_one():
    conversion = wb.convert(lambda x: -x if x.shape[0] == 1 and x.shape[1] == 1 else x, ones(3, 4), {"x": [(1, 9)] * 2})
    assert conversion.emulate(ones(1, 2)).tolist() == [[1, 1]]
    with pytest.raises(wb.InputError, match="not all of s0, s1 are 1"):
        conversion.emulate(ones(1, 1))


def test_a_condition_on_floats_must_hold_in_the_whole_range():
    def model(x):
        return x + 1 if x.shape[0] ** 0.5 > 3 else x

    check(model, ones(16), "emulator", {"x": {0: (10, 50_000)}}, [ones(10)])
    with pytest.raises(wb.InputError, match="not at s0 = 9"):
        wb.open(model, ones(16), {"x": {0: (9, 50_000)}})


def test_a_range_past_a_threshold_is_refused():
    with pytest.raises(wb.InputError, match="axis 0 of 'x' is 6 to 20, so narrow"):
        wb.open(lambda x: x + 1 if x.shape[0] > 5 else x, ones(8), ANY)


@pytest.mark.parametrize("example", [11, 4])
def test_a_slice_may_be_longer_than_the_axis(example):
    def model(x):
        return x[:, -7:] * 2, x[None, ..., :5].flatten(), x[0, 3:]

    others = [torch.randn(2, size) for size in (1, 4, 7, 20)]
    check(model, torch.randn(2, example), "emulator", {"x": {1: (1, 20)}}, others)


def test_pooling_holds_at_even_and_odd_sizes(backend):
    others = [torch.randn(1, 2, size, 9) for size in (41, 42, 43, 44)]
    model = nn.Sequential(nn.AvgPool2d(2), nn.MaxPool2d(3, 2, 1))
    check(model, torch.randn(1, 2, 32, 9), backend, {"input": {2: (16, 64)}}, others)


def test_resizing_by_a_fraction_at_any_size():
    def model(x):
        return nn.functional.interpolate(x, scale_factor=1.5) + nn.functional.interpolate(x, scale_factor=1.5)

    check(model, torch.randn(1, 2, 6, 6), "emulator", {"x": {2: (2, 40), 3: (2, 40)}}, [torch.randn(1, 2, 2, 37)])
