"""TensorRT for RTX drops a bias where it fuses the activation behind it, and a product follows that."""

import pytest
import torch
from torch.nn import functional as F

import workbench as wb
from tests.runtime.fusion import plans
from tests.support import assert_same, check, runner
from workbench.runtime import plan
from workbench.runtime.fusion import guards, listing

LINEAR = torch.nn.Linear(64, 48)
SCALED = {
    "squared_relu": lambda x: LINEAR(x).relu().square(),
    "scaled_relu": lambda x: LINEAR(x).relu() * torch.linspace(1, 2, 48),
    "scaled_gelu": lambda x: F.gelu(LINEAR(x), approximate="tanh") * 2,
    "gated": lambda x: (halves := LINEAR(x).chunk(2, -1))[0].relu() * halves[1],
}


@pytest.mark.parametrize("function", SCALED.values(), ids=SCALED)
def test_the_plan_keeps_the_bias_apart(function):
    network = wb.convert(function, torch.randn(24, 64)).network
    assert "linear" in listing.dropped_biases(plans.built(guards.add(network)))
    built = plan.build(network, {})
    assert not listing.dropped_biases(built.data) and not listing.dropped_biases(built.plain())


@pytest.mark.parametrize("dynamic", [None, {"x": {0: (2, 24, 40)}}], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("function", SCALED.values(), ids=SCALED)
def test_values(backend, function, dynamic):
    check(function, torch.randn(24, 64), backend, dynamic, rtol=1e-4, atol=1e-4)


def test_where_products_add_up_in_float16(backend):
    function, x = SCALED["squared_relu"], torch.randn(24, 64)
    run, device = runner(wb.convert(function, x, precision="fp16", accumulate="fp16"), backend)
    assert_same(run(x.to(device)), function(x), rtol=1e-2, atol=1e-2)


def test_a_bias_that_stays_dropped_is_refused(monkeypatch):
    monkeypatch.setattr(guards, "_fence", lambda x: x)
    with pytest.raises(wb.ConversionError, match=r"leave out the bias.*\n  in linear = .*\n  at test_biases"):
        wb.convert(SCALED["squared_relu"], torch.randn(5, 64)).build()
