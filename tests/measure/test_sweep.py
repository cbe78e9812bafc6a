import pytest
import torch
from torch import nn

import workbench as wb

RANGES = {"x": {0: (1, 2, 4), 1: (1, 5, 40)}}


def test_the_first_failing_size_is_named_and_can_be_diagnosed():
    c = wb.convert(lambda x: x.roll(3, 1).softmax(1), torch.randn(2, 5), RANGES)
    assert c.sweep().healthy
    c.converter("aten.roll")(lambda x, shifts, dims: x.slice([0, (x.shape[1] > 30) - 3], x.shape, mode="wrap"))
    swept = c.sweep(sizes={"s1": [31]})
    first = swept.first_failure
    assert (first.label, first.step, first.cause) == ("x 2×31", "roll", "converter") and "x 2×31" in swept.verdict
    assert {"x 1×1", "x 4×40"} <= set(swept.grid.index) and swept.grid["softmax"].max() < 1e-5
    assert (swept.grid["roll"] > 0.1).tolist() == (swept.cases["status"] == "failed").tolist()
    assert c.diagnose().healthy and not c.diagnose(first.inputs).healthy
    assert "<img" in swept._repr_html_()


def test_a_branch_that_export_fixed_is_found():
    def model(x):
        return x * 3 if torch.compiler.is_exporting() or len(x) > 1 else x * 2

    c = wb.convert(model, torch.randn(2, 3), {"x": {0: (1, 2, 4)}})
    assert c.sweep().cases[["case", "cause"]].values.tolist()[:2] == [["x 1×3", "graph"], ["x 2×3", ""]]


def test_the_users_batches():
    c = wb.convert(lambda x: (x * x).sqrt(), torch.rand(3) + 1, precision="fp16")
    swept = c.sweep(iter([torch.ones(3), {"x": torch.full([3], 300.0)}]))
    assert swept.cases["status"].tolist() == ["ok", "ok", "failed"] and swept.first_failure.cause == "overflow"
    with pytest.raises(wb.InputError, match="Batch 0: Axis 0"):
        c.sweep([torch.ones(4)])
    with pytest.raises(wb.InputError, match="list of inputs"):
        c.sweep(torch.ones(3))


def test_token_ids_stay_valid_and_sizes_keep_to_the_graphs_guards():
    embed = nn.Embedding(10, 4)
    c = wb.convert(lambda x: embed(x).reshape(2, -1, 4), torch.randint(10, (8,)), {"x": {0: (4, 8, 21)}})
    cases = c.sweep().cases
    assert set(cases["status"]) == {"ok"} and cases["case"].iloc[-1] == "x 20"
