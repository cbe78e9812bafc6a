import os
import time

import pytest
import torch
from torch import nn

import workbench as wb
from tests.support import assert_same
from workbench.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    return tmp_path


def test_a_damaged_entry_is_a_miss(folder):
    cache.write("a", b"0123456789")
    assert cache.read("a") == b"0123456789"
    [path] = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-2])
    assert cache.read("a") is None


def test_the_longest_unused_go_first_and_so_do_a_killed_writers_leftovers(folder, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_BYTES", "250")
    (folder / ".killed.partial").write_bytes(bytes(100))
    os.utime(folder / ".killed.partial", (0, 0))
    (folder / "notes.txt").write_bytes(bytes(999))
    for action in (lambda: cache.write("a", bytes(100)), lambda: cache.write("b", bytes(100)), lambda: cache.read("a")):
        action()
        time.sleep(0.02)
    cache.write("c", bytes(100))
    cache.write("too large", bytes(300))
    assert sorted(path.name for path in folder.iterdir()) == ["a.entry", "c.entry", "notes.txt"]


def test_a_folder_that_cannot_be_written_only_costs_time(folder, monkeypatch, builds):
    (folder / "file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", str(folder / "file" / "cache"))
    for _ in range(2):
        wb.convert(torch.relu, torch.randn(2)).build()
    assert len(builds) == 2


def test_whatever_changes_the_result_misses(builds, monkeypatch):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.ReLU()), torch.randn(2, 16)

    def misses(converter=None, **options):
        before, c = len(builds), wb.open(model, x, **options)
        if converter:
            c.converter("aten.relu")(converter)
        c.build()
        return len(builds) > before

    assert misses()
    assert not misses()
    model[0].weight.data[3, 5] += 1e-6
    assert misses()
    assert misses(precision="fp16")
    assert misses(precision="fp16", accumulate="fp16")
    assert misses(dynamic=({0: (1, 2, 4)},))
    assert misses(dynamic=({0: (1, 2, 5)},))
    assert misses(lambda x: x * 2)
    assert misses(lambda x: x * 3)
    assert not misses(lambda x: x * 3.0)
    monkeypatch.setenv("WORKBENCH_TF32", "1")
    assert misses()


def test_large_weights_share_a_plan_and_each_engine_keeps_its_own(builds, backend):
    model, x = nn.Linear(512, 512, bias=False), torch.randn(2, 512)
    first, old = wb.convert(model, x).build(), model.weight.detach().clone()
    model.weight.data.neg_()
    second = wb.convert(model, x).build()
    assert len(builds) == 1
    for engine, weight in ((first, old), (second, -old)):
        [kept] = engine.pipeline.plans[0].weights.values()
        assert torch.equal(kept.cpu(), weight.T)
        if backend == "gpu":
            assert_same(engine(x.cuda()), x @ weight.T, atol=1e-4, rtol=1e-4)
