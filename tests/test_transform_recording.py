import pytest
import torch
from torch import nn

import workbench as wb
from workbench import primitives as P


@pytest.fixture(scope="module")
def results():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.GLU(), nn.LayerNorm(2))
    lowered = P.lower(wb.open(model, torch.randn(2, 3), {"input": {0: (1, 2, 8)}}))
    forward = P.linearize(lowered)
    backward = P.linear_transpose(forward)
    return {"lower": lowered, "linearize": forward, "transpose": backward, "raise": P.raise_to_aten(backward)}


def emitting_lines(trace, name):
    step = trace[name].data
    code = trace.data["code"][step["code"]]
    lines = dict(enumerate(code["text"].splitlines(), code["first_line"]))
    return [(layer["type"], lines[layer["line"]].strip()) for layer in step["layers"] if layer["line"]]


@pytest.mark.parametrize("kind", ["lower", "linearize", "transpose", "raise"])
def test_each_transform_saves_as_a_trace_of_all_its_ops(results, kind, tmp_path):
    results[kind].view().save(tmp_path / "t.trtrace")
    loaded = wb.load(tmp_path / "t.trtrace")
    assert loaded.data["kind"] == kind
    emitted = {layer["name"] for step in loaded.steps for layer in step.layers}
    assert {op.name for op in results[kind].ops if not op.name.startswith("size")} <= emitted
    assert str(tmp_path.home()) not in str(loaded.data)
    assert "text/html" in results[kind]._repr_mimebundle_()


def test_a_step_shows_the_line_of_its_rule_behind_each_op(results):
    assert emitting_lines(results["linearize"].view(), "tanh")[-1] == ("mul", "return dx * (1 - y**2)")
    [(primitive, line)] = emitting_lines(results["transpose"].view(), "d_tanh")
    assert primitive == "mul"
    assert "dy * b" in line
    assert [kind for kind, _ in emitting_lines(results["raise"].view(), "tanh")] == ["aten.tanh.default"]
    assert "aten.sigmoid.default" in [each["op"] for each in results["lower"].view()["glu"].data["substeps"]]


def test_a_transpose_is_drawn_from_cotangents_to_gradients(results):
    trace = results["transpose"].view()
    path = trace.path("grad_layer_norm", trace.steps[-1].name)
    assert "d_tanh" in path
    assert trace.data["nodes"][-1]["inputs"] == [path[-1]]
