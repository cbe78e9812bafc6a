import copy
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from tests.traces import tower
from workbench.trace import file
from workbench.views.saved import SavedTrace

STORED = Path(__file__).with_name("version1.trtrace")
DATA = json.loads(gzip.decompress(STORED.read_bytes()))


def packed(data):
    return gzip.compress(data if isinstance(data, bytes) else json.dumps(data).encode(), 1)


def test_the_first_version_still_opens():
    saved = wb.load(STORED)
    assert [step.name for step in saved.steps][:3] == ["roll", "linear", "gelu"]
    assert saved["roll"].source["text"] == "y = torch.roll(x, 2, dims=1)"
    assert saved.path("x", "add") == ["x", "roll", "add"]
    assert saved.report.emulated and saved.report.ops["step"][0] == "roll"
    assert saved.diagnosis.suspects["step"][0] == "gelu"


def test_loading_imports_nothing_heavy():
    script = f"import sys, workbench; workbench.load({str(STORED)!r}).steps; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=STORED.parents[2]).split()
    heavy = {"torch", "tensorrt", "tensorrt_rtx", "numpy", "pandas", "matplotlib", "IPython", "anywidget", "graphviz"}
    assert "workbench.trace" in modules and not heavy & set(modules)


def test_a_large_trace_comes_back_the_same(tmp_path):
    data = tower(2000, nested=True) | {"name": "模型 \ud800"}
    SavedTrace(data).save(tmp_path / "m.trtrace")
    assert wb.load(tmp_path / "m.trtrace").data == data


REFUSED = {
    "empty": (b"", "not a trace"),
    "text": (b"hello", "not a trace"),
    "truncated": (STORED.read_bytes()[:-9], "cut short"),
    "other JSON": (packed({"cells": []}), "not a trace"),
    "newer": (packed(DATA | {"version": 2, "nodes": "changed"}), "version 2.*Upgrade"),
    "deep": (packed(b"[" * 100_000), "nested too deeply"),
    "many values": (packed(b"[" + b"{}," * file.MAX_VALUES), "too large"),
    "many bytes": (packed(b" " * 2**20) * 4096, "too large"),
    "wrong type": (packed(DATA | {"steps": [DATA["steps"][0] | {"state": 3}]}), r"steps\[0\].state cannot be 3"),
    "cycle": (packed(DATA | {"nodes": DATA["nodes"][::-1]}), "not an earlier"),
    "steps out of order": (packed(DATA | {"steps": DATA["steps"][::-1]}), "steps do not follow"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, case):
    contents, message = REFUSED[case]
    (tmp_path / "m.trtrace").write_bytes(contents)
    with pytest.raises(wb.InputError, match=message):
        wb.load(tmp_path / "m.trtrace")


def test_a_missing_file_or_folder_and_a_wrong_suffix_are_named(tmp_path):
    with pytest.raises(wb.InputError, match="No such file"):
        wb.load(tmp_path / "m.trtrace")
    with pytest.raises(wb.InputError, match="No such file"):
        SavedTrace(DATA).save(tmp_path / "absent/m.trtrace")
    with pytest.raises(wb.InputError, match=r"\.trtrace .* or \.html"):
        SavedTrace(DATA).save(tmp_path / "m.json")


def test_a_tilde_means_home_and_a_page_is_not_for_loading(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    SavedTrace(DATA).save("~/m.trtrace")
    assert wb.load("~/m.trtrace").data == wb.load(tmp_path / "m.trtrace").data
    with pytest.raises(wb.InputError, match="open it in a browser"):
        wb.load("m.html")


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "m.trtrace"
    SavedTrace(DATA).save(path)

    def fill_up(self, contents):
        self.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(wb.InputError, match="No space"):
        SavedTrace(tower(3, nested=False)).save(path)
    assert wb.load(path).data == DATA and list(tmp_path.iterdir()) == [path]


def mutated(rng):
    if rng.random() < 0.15:
        contents = bytearray(STORED.read_bytes())
        contents[rng.randrange(len(contents))] = rng.randrange(256)
        return bytes(contents)
    parent = data = copy.deepcopy(DATA)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85):
            break
        parent = parent[key]
    if rng.random() < 0.3:
        del parent[key]
    else:
        parent[key] = rng.choice([None, -1, 10**400, 0.5, float("nan"), "", "nan", "roll", True, [], {}, [[]]])
    return packed(data)


def test_a_mutated_file_is_refused_or_is_wholly_usable(tmp_path):
    rng, path, opened = random.Random(0), tmp_path / "m.trtrace", 0
    for _ in range(600):
        path.write_bytes(mutated(rng))
        try:
            saved = wb.load(path)
        except wb.InputError:
            continue
        opened += 1
        shown = [repr(saved), saved.to_graphviz().source, *(step._repr_html_() for step in saved.steps)]
        assert all([*shown, repr(saved.report), repr(saved.diagnosis)])
        saved.save(path)
    assert 30 < opened < 500
