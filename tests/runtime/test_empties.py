"""Calls in which a tensor inside an engine is empty. These need no plan, so they run on any machine."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench as wb
from tests.support import assert_same, check

CPU = torch.device("cpu")


def around_a_selection(x):
    y = x[x > 0].exp()
    return torch.cat([y, x]).cumsum(0), y.softmax(0).sum(), F.layer_norm(y[:, None] * x, x.shape).sum(0), y


def test_nothing_selected(backend):
    check(around_a_selection, torch.randn(12), backend, others=[-torch.rand(12), torch.randn(12)], atol=1e-4, rtol=0)


def test_only_calls_with_an_empty_tensor_leave_the_plan():
    dynamic = {"x": {0: (1, 9)}}
    [plan] = wb.convert(lambda x: torch.cat([x[3:] * 2, x]), torch.ones(5), dynamic).build().pipeline.plans
    assert [plan.when_empty.applies(plan.inputs, [torch.ones(size)]) for size in (3, 4)] == [True, False]
    assert wb.convert(lambda x: x * 2, torch.ones(5), dynamic).build().pipeline.plans[0].when_empty is None


def test_a_size_of_zero_from_an_item_is_no_empty_tensor():
    plan = wb.convert(lambda x, n: x.roll(n.item()), (torch.ones(5), torch.tensor(1))).build().pipeline.plans[-1]
    assert plan.when_empty is None


class Continued(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.recur = nn.Linear(512, 512), nn.GRU(512, 2)

    def forward(self, past, x):
        return self.recur(self.widen(torch.cat([past, x])))[0]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_empty_input_with_weights_and_a_loop(is_loaded, tmp_path):
    model, inputs = Continued().eval(), {"past": torch.randn(0, 512), "x": torch.randn(2, 512)}
    engine = wb.convert(model, (torch.randn(3, 512), inputs["x"]), {"past": {0: (0, 9)}}).build()
    if is_loaded:
        engine.save(tmp_path / "engine")
        engine = wb.load_engine(tmp_path / "engine")
    with torch.no_grad():
        expected = model(**inputs)
        for weight in model.parameters():
            weight.zero_()
    assert_same(engine.pipeline(inputs, CPU)["0"], expected)
