"""The two readers, on files that are not as Paddle wrote them."""

import copy
import json
import math
import random
import shutil
import struct

import pytest
import torch

import workbench as wb
from tests.frontends.paddle.test_saved import SAVED, recorded
from tests.support import assert_same
from workbench.errors import InputError
from workbench.frontends.paddle import model_file, weights_file
from workbench.graph.program import Spec

TEXT, WEIGHTS = (SAVED / "pyramid.json").read_text(), (SAVED / "pyramid.pdiparams").read_bytes()
INPUTS, [OUTPUT] = recorded("pyramid")


def write(folder, graph=TEXT, weights=WEIGHTS):
    (folder / "inference.json").write_bytes(graph.encode() if isinstance(graph, str) else graph)
    if weights is not None:
        (folder / "inference.pdiparams").write_bytes(weights)
    return folder / "inference.json"


def ops(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def as_javascript_writes_it(text):
    return json.dumps(json.loads(text, parse_float=lambda n: int(float(n)) if float(n).is_integer() else float(n)))


PRETTY = json.dumps(json.loads(TEXT), indent=2)
EDITED = {
    "indented": PRETTY,
    "crlf": PRETTY.replace("\n", "\r\n"),
    "byte-order mark": PRETTY.encode("utf-8-sig"),
    "utf-16": PRETTY.encode("utf-16"),
    "whole floats": as_javascript_writes_it(TEXT),
}


@pytest.mark.parametrize("name", EDITED)
def test_json_as_editors_save_it(name, tmp_path):
    assert repr(model_file.read(write(tmp_path, EDITED[name]))) == repr(model_file.read(SAVED / "pyramid.json"))


@pytest.mark.parametrize("name", ["", "inference", "inference.json", "inference.pdiparams"])
def test_any_of_a_models_paths(name, tmp_path):
    write(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    assert_same(wb.open(str(tmp_path / name), INPUTS).emulate(*INPUTS), OUTPUT)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        (["model.pdmodel", "model.pdiparams"], "model.pdmodel", "legacy format of Paddle 2"),
        (["model.pdmodel", "model.pdiparams", "config.json"], "", "legacy format of Paddle 2"),
        (["model.pdmodel", "model.pdiparams"], "model", "legacy format of Paddle 2"),
        (["model.pt2"], "model.pt3", r"no file or folder .*Did you mean model\.pt2\?"),
        ([], "inference.json", "no file or folder"),
        ([], "", "holds no saved Paddle model"),
        (["a.json", "b.json"], "", "holds a.json, b.json"),
        (["model.pdparams"], "model.pdparams", "holds only weights"),
        (["model.yml"], "model.yml", r"not a model that the workbench reads. Pass a \.pt2"),
    ],
)
def test_wrong_paths(files, given, message, tmp_path):
    for name in files:
        (tmp_path / name).write_bytes(b"")
    with pytest.raises(InputError, match=message):
        wb.open(tmp_path / given, INPUTS)


def nested(depth):
    return '{"#":"0.a_array","D":[' * depth + "]}" * depth


BAD_GRAPHS = {
    "empty": ("", "not whole JSON"),
    "truncated": (TEXT[:5000], "not whole JSON"),
    "binary": (WEIGHTS, "not whole JSON"),
    "settings": ('{"Global": {"model_name": "det"}}', "JSON, but not a Paddle model"),
    "list": ("[1, 2]", "JSON, but not a Paddle model"),
    "newer": (TEXT.replace('"version":4', '"version":5'), "format version 5, and the workbench reads up to 4"),
    "no program": (TEXT.replace('"program"', '"programme"'), "damaged Paddle model: 'program' is missing"),
    "deep": ("[" * 1_000_000, "nested too deeply"),
    "deep attribute": (TEXT.replace('{"#":"0.a_str","D":"EXPLICIT"}', nested(100)), "nested over 32 deep"),
    "huge weight": (TEXT.replace("[4,3,3,3]", "[4,1000000,1000000,1000000]"), "impossible shape"),
    "large weight": (TEXT.replace("[4,3,3,3]", "[4,3,30000,30000]"), "does not match the model"),
    "high rank": (TEXT.replace("[4,3,3,3]", str([1] * 50)), "impossible shape"),
    "dangling": (TEXT.replace('"I":[{"%":', '"I":[{"%":999', 1), "reads a value that no earlier op gives"),
    "no outputs": (TEXT.replace("1.fetch", "1.assign"), "has no outputs"),
}
BAD_WEIGHTS = {
    "missing": (None, "weights are missing"),
    "empty": (b"", "truncated"),
    "truncated": (WEIGHTS[:-1], "truncated"),
    "longer": (WEIGHTS * 2, "holds more than this model's 9 weights"),
    "another model's": (WEIGHTS.replace(b"\x08\x05\x10\x04", b"\x08\x05\x10\x03", 1), r"holds float32\[3\] where"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "not a .pdiparams file"),
    "huge description": (struct.pack("<IQIi", 0, 0, 0, 2**31 - 1) + WEIGHTS[20:], "not a .pdiparams file"),
}


@pytest.mark.parametrize("name", BAD_GRAPHS)
def test_bad_graph(name, tmp_path):
    graph, message = BAD_GRAPHS[name]
    with pytest.raises(InputError, match=message):
        wb.open(write(tmp_path, graph), INPUTS)


@pytest.mark.parametrize("name", BAD_WEIGHTS)
def test_bad_weights(name, tmp_path):
    weights, message = BAD_WEIGHTS[name]
    with pytest.raises(InputError, match=message):
        wb.open(write(tmp_path, weights=weights), INPUTS)


def test_a_weight_is_not_allocated_before_its_bytes_are_seen(tmp_path):
    description = b"\x08\x05" + b"\x10\x80\x80\x40" * 2  # float32[2**20, 2**20]
    (tmp_path / "w").write_bytes(struct.pack("<IQIi", 0, 0, 0, len(description)) + description)
    with pytest.raises(InputError, match="truncated"):
        weights_file.read(tmp_path / "w", {"w": Spec(torch.float32, (2**20, 2**20))})


@pytest.mark.parametrize(("saved", "value"), [("INF", math.inf), ("-INF", -math.inf), ("NaN", math.nan)])
def test_floats_that_json_cannot_hold(saved, value, tmp_path):
    document = json.loads(TEXT)
    ops(document)[-1]["A"].append({"N": "extra", "AT": {"#": "0.a_f64", "VD": saved}})
    assert repr(model_file.read(write(tmp_path, json.dumps(document)))[-1].attributes["extra"]) == repr(value)


ODD = [
    None,
    True,
    0,
    1,
    -1,
    3,
    2**31 - 1,
    2**63,
    1e300,
    0.5,
    "",
    "1.topk",
    "1.full",
    "0.combine",
    "0.t_vec",
    [],
    [[]],
    {},
]


def mutated(document, generator):
    """With one value replaced, dropped, repeated or taken from elsewhere."""
    document = copy.deepcopy(document)
    places, todo = [], [document]
    while todo:
        holder = todo.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            if key not in ("OA", "DA", "QA"):
                places.append((holder, key))
                todo += [holder[key]] if isinstance(holder[key], dict | list) else []
    others = [copy.deepcopy(holder[key]) for holder, key in generator.sample(places, 8)]
    holder, key = generator.choice(places)
    alike = [place[0][place[1]] for place in places if place[1] == key and type(place[0]) is type(holder)]
    match generator.randrange(5):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, holder[key])
        case 2 | 3:
            holder[key] = copy.deepcopy(generator.choice(alike))
        case _:
            holder[key] = generator.choice(ODD + others)
    return document


@pytest.mark.parametrize("name", ["pyramid", "ranking"])
def test_fuzzed_graphs_open_or_are_refused(name, tmp_path, rounds=150):
    generator, inputs, refused = random.Random(0), recorded(name)[0], 0
    document = json.loads((SAVED / f"{name}.json").read_text())
    shutil.copy(SAVED / "pyramid.pdiparams", tmp_path / "inference.pdiparams")
    for _ in range(rounds):
        try:
            wb.open(write(tmp_path, json.dumps(mutated(document, generator)), None), inputs, {"x": {0: (1, 3, 4)}})
        except InputError:
            refused += 1
    assert 0 < refused < rounds


def test_fuzzed_weights_are_read_or_refused(tmp_path):
    generator, refused = random.Random(0), 0
    parameters = [op for op in model_file.read(SAVED / "pyramid.json") if op.name == "builtin.parameter"]
    expected = {op.attributes["name"]: spec for op in parameters for spec in op.results.values()}
    for _ in range(1000):
        start = generator.randrange(len(WEIGHTS))
        noise = generator.randbytes(generator.randrange(4))
        (tmp_path / "w").write_bytes(WEIGHTS[:start] + noise + WEIGHTS[start + generator.randrange(4) :])
        try:
            weights = weights_file.read(tmp_path / "w", expected)
        except InputError:
            refused += 1
        else:
            assert {name: Spec(each.dtype, tuple(each.shape)) for name, each in weights.items()} == expected
    assert 0 < refused < 1000
