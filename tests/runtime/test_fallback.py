import pytest
import torch

import workbench as wb
from tests.custom_ops import double_, liar, positives, twist, with_numpy
from tests.support import check, moved, runner


def kinds(conversion):
    return [getattr(stage, "type", "Plan") for stage in conversion.build().pipeline.stages]


def interleaved(x):
    left = twist(x + 1).exp()
    right = with_numpy(twist(x * 2, 0.5)).sin()
    return left + right + x.cos()


def test_independent_ops_share_their_engines(backend):
    dynamic = {"x": {0: (1, 3, 8)}}
    conversion = check(interleaved, torch.randn(3, 4), backend, dynamic, [torch.randn(8, 4)], fallback=True)
    assert kinds(conversion) == ["Plan", "PyTorch", "PyTorch", "PyTorch", "Plan"]
    assert [step.name for step in conversion.fallbacks] == ["twist", "twist_1", "with_numpy"]


def test_no_engine_is_built_for_nothing(backend):
    assert kinds(check(lambda x: twist(twist(x)), torch.randn(4), backend, fallback=True)) == ["PyTorch"] * 2


def test_without_fallback_the_error_lists_every_blocker():
    with pytest.raises(wb.ConversionError, match=r"(?s)testing.twist.*left = .*2 more.*twist_1.*testing.with_numpy"):
        wb.convert(interleaved, torch.randn(3, 4))
    blockers = wb.open(interleaved, torch.randn(3, 4)).blockers
    assert [each.name for each in blockers] == ["twist", "twist_1", "with_numpy"]


def test_an_op_that_changes_its_argument(backend):
    def model(x):
        y = x + 1
        double_(y[1])
        double_(x)
        return y * x

    check(model, torch.randn(3, 2), backend, fallback=True)


def test_sizes_as_arguments_and_from_the_data(backend):
    def model(x, y):
        return positives(x, y.shape[0]).exp()

    others = [(-torch.ones(5), torch.ones(2)), (torch.ones(5), torch.ones(6))]
    check(model, (torch.randn(5), torch.ones(3)), backend, {"y": {0: (1, 6)}}, others, fallback=True)


def test_float64_between_float32(backend):
    check(lambda x: (x.relu().double() + 1e9 - 1e9).float() * 2, torch.randn(4), backend, fallback=True)


@pytest.mark.parametrize(
    ("model", "message"),
    [(lambda x: liar(x) + 1, r"shape \[3\].*float32\[4\]"), (lambda x: positives(x, 2000) + 1, r"at most \[4096\]")],
)
def test_a_result_of_another_shape_is_refused(backend, model, message):
    run, device = runner(wb.convert(model, torch.ones(4), fallback=True), backend)
    with pytest.raises(wb.EngineError, match=message):
        run(moved(torch.ones(4), device))
