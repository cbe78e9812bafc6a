import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import check, runner


def relative_error(actual, exact):
    return float((actual.cpu().double() - exact).norm() / exact.norm())


@st.composite
def convolutions(draw):
    axes = draw(st.integers(1, 3))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=axes, max_size=axes))

    groups, width = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 5]))
    settings = {
        "stride": each(1, 3),
        "padding": each(0, 2),
        "dilation": each(1, draw(st.integers(1, 2))),
        "groups": groups,
    }
    return (2, groups * width, *each(7, 9)), (groups * 2, width, *each(1, 3)), settings


@given(case=convolutions(), dtype=st.sampled_from([torch.float32, torch.float16]), dynamic=st.booleans())
def test_convolution_matches_eager(backend, case, dtype, dynamic):
    shape, kernel, settings = case
    # Small whole numbers keep every sum exact.
    x, weight, bias = (torch.randint(-3, 4, size).to(dtype) for size in (shape, kernel, kernel[:1]))
    convolve = getattr(F, f"conv{len(shape) - 2}d")
    longer = torch.randint(-3, 4, (1, *shape[1:-1], 14)).to(dtype)
    ranges = {"x": {0: (1, 2, 4), -1: (7, 8, 16)}} if dynamic else None
    model = lambda x: convolve(x.float(), weight.float(), bias.float(), **settings).to(dtype)  # noqa: E731
    run, device = runner(wb.convert(lambda x: convolve(x, weight, bias, **settings), x, ranges), backend)
    for each in [x, longer] if dynamic else [x]:
        assert torch.equal(run(each.to(device)).cpu(), model(each))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(1, 2)),
        lambda: torch.nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
        lambda: torch.nn.ConvTranspose2d(4, 6, 2, stride=3, output_padding=2),
        lambda: torch.nn.ConvTranspose2d(4, 6, 3, stride=2, dilation=2),
    ],
)
@pytest.mark.parametrize("shape", [(2, 4, 5, 7), (4, 5, 7)])
@pytest.mark.filterwarnings("ignore:Using padding")
def test_padding_and_transposes(backend, layer, shape):
    check(layer(), torch.randn(shape), backend)


@pytest.mark.parametrize(("shape", "kernel", "padding"), [((9, 2), 1, 1), ((1,), 1, 0), ((5, 1), 3, 1)])
def test_a_strided_transpose_that_ends_in_one_element(backend, shape, kernel, padding):
    layer = getattr(torch.nn, f"ConvTranspose{len(shape)}d")(8, 32, kernel, 2, padding).half()
    check(layer, torch.randn(7, 8, *shape).half(), backend, rtol=2e-3, atol=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "kernel", "settings"),
    [
        ((2, 1024, 8, 8), (64, 1024, 3, 3), {}),
        ((2, 1024, 9, 9), (64, 1024, 3, 3), {"stride": 2, "padding": 1}),
        ((2, 1024, 9, 9), (64, 512, 3, 3), {"groups": 2, "dilation": 2}),
        ((2, 3, 64, 64), (64, 3, 16, 16), {"stride": 16}),
        ((2, 64, 20, 20), (64, 1, 13, 13), {"groups": 64}),
        ((2, 64, 20, 20), (64, 4, 9, 9), {"groups": 16}),
        ((2, 512, 5, 5, 5), (32, 512, 3, 3, 3), {}),
        ((2, 2048, 30), (32, 2048, 3), {}),
    ],
)
def test_float16_convolutions_add_up_in_float32(shape, kernel, settings):
    convolve = getattr(F, f"conv{len(shape) - 2}d")
    x, weight = torch.randn(shape).half(), torch.randn(kernel).half()
    exact = convolve(x.double(), weight.double(), **settings)
    result = wb.convert(lambda x: convolve(x, weight, **settings), x).build()(x.cuda())
    assert relative_error(result, exact) < 1.2 * relative_error(exact.half(), exact)
