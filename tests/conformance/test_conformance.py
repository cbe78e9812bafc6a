"""A seeded part of the suite. `python -m tests.conformance` runs all of it."""

import random
import re

import pytest
import torch

import workbench as wb
from tests.conformance import page, results, suite
from workbench.converters.registry import EVERYWHERE


def documented_as_passing():
    row = next(line for line in page.PATH.read_text(encoding="utf-8").splitlines() if line.startswith("| Pass |"))
    return re.findall("`(.*?)`", row)


def test_at_least_400_entries_are_documented_as_passing():
    assert len(documented_as_passing()) >= 400


@pytest.mark.parametrize("dtype", results.DTYPES)
def test_samples_are_right_or_refused(dtype, backend):
    known = [name for name in documented_as_passing() if name in suite.entries()]
    names = random.Random(dtype).sample(known, 80 if dtype == "float32" else 30)
    judged = suite.judge([sample for name in names for sample in suite.samples(name, dtype, 2)], [backend])
    # The page lists what passes with PyTorch 2.13. An earlier one exports and decomposes less.
    allowed = ["right"] if dtype == "float32" and torch.__version__ >= "2.13" else ["right", "refused"]
    assert [(each.entry, each.text, each.reason) for each in judged if each.verdict not in allowed] == []
    assert sum(each.verdict == "right" for each in judged) >= 15


def test_every_sample_of_cross_entropy(backend):
    """With soft labels it is a chain of reductions, which TensorRT can fuse wrongly."""
    judged = suite.judge(suite.samples("nn.functional.cross_entropy", "float32"), [backend])
    assert {(each.verdict, each.reason) for each in judged} == {("right", "")}


def test_the_suite_tells_right_from_wrong_and_refused(monkeypatch):
    def refuse(x):
        raise wb.Unsupported("on purpose")

    monkeypatch.setattr(EVERYWHERE, "own", dict(EVERYWHERE.own))
    wb.converter(torch.ops.aten.sin.default)(lambda x: x.unary("SIN") * 1.001)
    wb.converter(torch.ops.aten.tan.default)(refuse)
    judged = suite.judge([suite.samples(name, "float32")[0] for name in ("sin", "tan", "cos")], ["emulator"])
    assert [each.verdict for each in judged] == ["wrong", "refused", "right"]
