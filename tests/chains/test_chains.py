"""WORKBENCH_CHAINS sets the number of chains. A GPU takes about 2 s of one core for each."""

import os

import pytest

import workbench as wb
from tests.chains import judge
from tests.chains.chain import draw
from workbench.converters.registry import EVERYWHERE

BATCH = 16


@pytest.mark.parametrize("first", range(0, int(os.environ.get("WORKBENCH_CHAINS", 96)), BATCH))
def test_chains_are_right_or_refused(backend, first):
    chains = [draw(seed) for seed in range(first, first + BATCH)]
    # TensorRT fuses less in an engine with any dynamic size.
    groups = [each for each in chains if each.dynamic], [each for each in chains if not each.dynamic]
    found = {chain: verdict for group in groups if group for chain, verdict in judge.verdicts(group, backend).items()}
    assert [f"{chain}: {verdict}" for chain, verdict in found.items() if verdict.startswith(("wrong", "failed"))] == []
    assert list(found.values()).count("right") >= BATCH - 3


def test_a_wrong_converter_is_seen(monkeypatch):
    monkeypatch.setattr(EVERYWHERE, "own", dict(EVERYWHERE.own))
    wb.converter("aten.add.Tensor")(lambda a, b: a - b)
    chains = [draw(seed) for seed in range(BATCH)]
    assert any(verdict.startswith("wrong") for verdict in judge.verdicts(chains, "emulator").values())
