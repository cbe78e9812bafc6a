"""Results that TensorRT for RTX finds equal to others only while it builds."""

import pytest
import torch
from torch.nn import functional as F

import workbench as wb
from tests.runtime.fusion import plans
from tests.support import check
from workbench.runtime import plan
from workbench.runtime.fusion import guards, listing

EQUAL = {
    "times_one": lambda x: ((y := x * 2), (y.flatten() * 1).view(y.shape)),
    "rejoined": lambda x: ((y := x.relu()), torch.cat(y.chunk(2, -1), -1)),
    "rejoined_input": lambda x: (x.abs(), torch.cat(x.chunk(2, -1), -1)),
    "pool_of_one": lambda x: ((y := x.softmax(-1)), F.avg_pool1d(y, 1)),
}


@pytest.mark.parametrize("function", EQUAL.values(), ids=EQUAL)
def test_each_result_gets_a_place_in_the_plan(function):
    network = wb.convert(function, torch.randn(4, 6, 8)).network
    assert listing.merges_results(plans.built(guards.add(network)))
    built = plan.build(network, {})
    assert not listing.merges_results(built.data) and not listing.merges_results(built.plain())


@pytest.mark.parametrize("dynamic", [None, {"x": {0: (2, 4, 9)}}], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("function", EQUAL.values(), ids=EQUAL)
def test_values(backend, function, dynamic):
    check(function, torch.randn(4, 6, 8), backend, dynamic, others=[torch.randn(7 if dynamic else 4, 6, 8)])


def test_results_that_stay_merged_are_refused(monkeypatch):
    monkeypatch.setattr(guards, "with_own_results", lambda network, *_: network)
    with pytest.raises(wb.ConversionError, match="Return that tensor only once"):
        wb.convert(EQUAL["times_one"], torch.randn(3, 5)).build()


def test_distinct_results_are_built_once(builds):
    plan.build(wb.convert(lambda x: (x, x * 2, x * 2, x * 3), torch.randn(3, 7)).network, {})
    assert len(builds) == 1
