"""The limits that TensorRT documents, some of which its builder for RTX does not enforce."""

import pytest
import torch

import workbench as wb
from tests.converters.side_by_side import check_all
from tests.support import check

HUGE = {0: (2, 4, 70_000), 1: (2, 4, 70_000)}


def test_positions_are_int64_where_int32_could_overflow():
    def model(x, at):
        return x.argmax(), *x.topk(2), x[at, at], (x > 0).flatten().cumsum(0)

    inputs = torch.randn(4, 4), torch.tensor([3, -1], dtype=torch.int32)
    conversion = check(model, inputs, "emulator", {"x": HUGE})
    counted = [layer.outputs[-1] for layer in conversion.network.layers if layer.type in ("Fill", "TopK", "Cumulative")]
    [read] = [layer.inputs[1] for layer in conversion["index"].layers if layer.type == "Gather" and not layer.is_shape]
    assert {value.dtype for value in (*counted, read)} == {torch.int64}


def test_an_axis_of_two_billion_elements_never_reaches_tensorrt():
    def seen_as(side):
        return torch.zeros(()).expand(side, side)

    with pytest.raises(wb.ConversionError, match="2,152,960,000"):
        wb.convert(lambda x: x.expand(46_400, 46_400).argmax(), torch.zeros(1))
    [plan] = wb.convert(lambda x: x.argmax(), torch.zeros(4, 4), {"x": HUGE}).build().pipeline.plans
    assert [plan.when_empty.applies(plan.inputs, [seen_as(side)]) for side in (46_340, 46_341)] == [False, True]


@pytest.mark.gpu
def test_a_tensor_of_more_than_two_billion_elements():
    def along_axes(x):
        return *x.topk(1), x.amax(1), x.argmax(0), x.T * 2

    x = torch.zeros(46_400, 46_400, dtype=torch.float16, device="cuda")
    x.diagonal().fill_(1)[-1] = 2
    values, positions, largest, down, doubled = wb.convert(along_axes, x).build()(x)
    assert positions.flatten().tolist() == down.tolist() == list(range(46_400))
    assert torch.equal(doubled, x.T * 2)
    assert values.flatten().tolist() == largest.tolist() == x.diagonal().tolist()


def test_layers_are_given_only_what_standard_tensorrt_takes(backend):
    functions = {"rank": lambda x: x.topk(x.shape[0] // 2, 0), "negate": lambda x: -x}
    x = torch.randperm(96).reshape(6, 2, 2, 2, 2)
    layers = check_all(functions, [x], backend, [{0: (4, 6, 8)}], [[x[:4]]]).network.layers
    [top] = [layer for layer in layers if layer.type == "TopK"]
    assert top.attributes["axes"] == (4,) and top.inputs[1].dtype is torch.int32
    assert "Unary" not in {layer.type for layer in layers}


def test_short_reductions_at_the_highest_rank(backend):
    functions = {str(dim): lambda x, dim=dim: (x.sum(dim), x.amax(dim, keepdim=True)) for dim in (0, 1, 4, 7)}
    check_all(functions, [torch.randn(2, 3, 1, 2, 4, 1, 2, 3)], backend)
