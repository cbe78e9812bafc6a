import json
from pathlib import Path

import pytest
import torch
from torch import nn

import workbench as wb
from workbench.recording import record
from workbench.recording.text import without_folders
from workbench.trace.validation import validate

X = torch.arange(10.0).reshape(2, 5)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.full((5,), 7.125))
        self.register_buffer("shift", torch.tensor(9.625))

    def forward(self, x):
        rolled = torch.roll(x, 2, dims=1)
        return rolled * self.scale.abs() + self.shift


def test_a_step_links_source_line_converter_line_and_layer():
    data = validate(record(wb.convert(Scaled(), X)))
    node, step = next(each for each in data["nodes"] if each["name"] == "roll"), data["steps"][0]
    assert (node["source"]["file"], node["source"]["text"]) == (
        "test_recording.py",
        "rolled = torch.roll(x, 2, dims=1)",
    )
    assert node["values"] == "[[3, 4, 0, 1, 2],\n [8, 9, 5, 6, 7]]"
    code, layer = data["code"][step["code"]], step["layers"][-1]
    assert layer["type"] == "Slice" and ".slice(" in code["text"].split("\n")[layer["line"] - code["first_line"]]


def test_a_step_displays_its_call_with_weights_as_types():
    c = wb.convert(nn.Linear(5, 3), X)
    assert "weight=float32[3, 5]" in c["linear"]._repr_html_()


def test_shape_arithmetic_says_what_it_computes():
    data = record(wb.convert(lambda x: x.repeat(1, 2).reshape(-1), X, dynamic={"x": {0: (1, 2, 8)}}))
    rows = data["nodes"][0]["outputs"][0]["shape"][0]
    computed = [
        layer["outputs"][0]["values"] for step in data["steps"] for layer in step["layers"] if layer["is_shape"]
    ]
    assert f"[{rows}, 5]" in computed and f"[{rows}, 10]" in computed


def test_ops_show_the_precision_that_they_run_in():
    nodes = record(wb.open(Scaled(), X, precision="fp16"))["nodes"]
    dtypes = {node["name"]: node["outputs"][0]["dtype"] for node in nodes}
    assert (dtypes["x"], dtypes["mul"], dtypes["output"]) == ("float32", "float16", "float32")


def test_a_trace_holds_no_weight_and_no_folder():
    c = wb.open(Scaled(), X)

    @c.converter("aten.add")
    def add(x, y):
        return Path(__file__).with_name("absent.npy").read_bytes()

    with pytest.raises(wb.ConversionError):
        c.run()
    data = record(c)
    assert "'absent.npy'" in data["failure"]["message"]
    assert data["failure"]["line"] == data["code"][data["failure"]["code"]]["first_line"] + 2
    for text in (json.dumps(data), json.dumps(record(wb.convert(Scaled(), X)))):
        assert not any(secret in text for secret in ("7.12", "9.62", "21.3", str(Path(__file__).parent)))


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("at /home/Jo Doe/net/model.py:3", "at model.py:3"),
        (r"'C:\Users\jo\w.npy' is missing", "'w.npy' is missing"),
        (r"No such file: 'C:\\Users\\jo\\w.npy'", "No such file: 'w.npy'"),
        (r"in C:\Program Files (x86)\net\w.py", "in w.py"),
        ("see https://example.org/a/b", "see https://example.org/a/b"),
        ("layer conv/0 got x/2 and 1/3/4", "layer conv/0 got x/2 and 1/3/4"),
    ],
)
def test_only_folders_leave_a_message(message, kept):
    assert without_folders(message) == kept


def test_a_diagnosis_that_quotes_an_exception_holds_no_folder(tmp_path):
    (settings := tmp_path / "settings.txt").write_text("2")
    c = wb.convert(lambda x: x * int(settings.read_text()), X)
    settings.unlink()
    assert str(settings) in str(c.diagnose())
    text = json.dumps(record(c))
    assert "'settings.txt'" in text and str(tmp_path) not in text


def test_recording_draws_no_random_numbers():
    c = wb.open(lambda x: x + torch.rand_like(x), X, fallback=True)
    before = torch.get_rng_state()
    record(c)
    assert torch.equal(before, torch.get_rng_state())


def test_a_fallback_splits_the_engine():
    data = record(wb.convert(lambda x: torch.linalg.inv(x.exp()).neg(), torch.eye(3), fallback=True))
    assert [(each["kind"], each["ops"]) for each in data["stages"]] == [
        ("engine", ["exp"]),
        ("PyTorch", ["linalg_inv"]),
        ("engine", ["neg"]),
    ]


def test_paths_go_by_argument_and_step_names_in_the_conversion_and_in_its_file(tmp_path):
    c = wb.convert(lambda x, y: (x.exp().exp() + y, y.neg()), (X, X + 1))
    c.save(tmp_path / "m.trtrace")
    for each in (c, wb.load(tmp_path / "m.trtrace")):
        assert each.path("x", "add") == ["x", "exp", "exp_1", "add"]
        assert each.path("x", "neg") == []
        assert each.descendants("y") == ["add", "neg"]
        assert each.ancestors("exp_1") == ["x", "exp"]
