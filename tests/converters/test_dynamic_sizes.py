"""Converters at sizes other than the example's, down to 1."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.converters.side_by_side import check_all
from workbench.converters.size import scaled
from workbench.graph.sizes import Symbol, evaluate


def check_images(functions, backend, low):
    ranges = [{0: (1, 2, 3), 2: (low, 9, 40), 3: (low, 11, 40)}]
    others = [[torch.randn(shape)] for shape in ((1, 4, low, low), (3, 4, 30, low + 1), (1, 4, 20, 33))]
    check_all(functions, [torch.randn(2, 4, 9, 11)], backend, ranges, others, rtol=1e-4, atol=3e-5)


def test_reductions_and_norms(backend):
    functions = {
        "moments": lambda x: (x.mean((2, 3)), x.var((1, 3)), x.std((1, 2), correction=0), x.norm(dim=2), x.prod(3)),
        "scans": lambda x: (x.cumsum(2), x.cumprod(3), *x.cummax(2), x.log_softmax(2), x.median(3)[0]),
        "norms": lambda x: (F.group_norm(x, 1), F.layer_norm(x, x.shape[1:]), F.rms_norm(x, x.shape[-1:])),
        "einsum": lambda x: torch.einsum("bchw,bdhw->bcd", x, x),
        "search": lambda x: torch.searchsorted(x.sort()[0], -x),
    }
    check_images(functions, backend, low=1)


def test_rearranging(backend):
    def overwrite(x):
        y = x.clone()
        y[:, :, -1] = 2
        y[:, 1:3] += 1
        return y

    functions = {
        "pad": lambda x: (F.pad(x, (2, 1, 0, x.shape[3]), value=3), F.pad(x, (1, 2, 3, 0), "replicate")),
        "triangles": lambda x: (x.tril(1), x.triu(-2), x.flip(2), x.roll(5, 3)),
        "repeats": lambda x: (x.repeat_interleave(2, 2), x.tile(2, 1), F.pixel_shuffle(x, 2)),
        "overwrite": overwrite,
        "made": lambda x: (torch.eye(x.shape[2]), torch.arange(x.shape[2], 0, -1)),
    }
    check_images(functions, backend, low=1)


def test_functions_that_pytorch_would_trace_at_one_size(backend):
    functions = {
        "pool": lambda x: (F.max_pool1d(x[:, 0], 3, 2, 1), torch.nn.MaxPool1d(2, ceil_mode=True)(x[0])),
        "take": lambda x: (x.take_along_dim(x[:, :1].argsort(2), 2), torch.take_along_dim(x, x.argmax()[None])),
        "distances": lambda x: torch.cdist(x[:, 0], x[:, 1] + 9),
        "grid": lambda x: (torch.linspace(-1, 0.3, x.shape[2]), torch.linspace(0, x.shape[2], steps=x.shape[0])),
    }
    check_images(functions, backend, low=4)


def test_windows(backend):
    functions = {
        "max": lambda x: (F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, 1, 1, 2, return_indices=True)),
        "average": lambda x: (F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool2d(x, 3, 1, 1, True)),
        "adaptive": lambda x: (F.adaptive_avg_pool2d(x, (3, 7)), F.adaptive_max_pool2d(x, (2, 5), True)),
        "pad": lambda x: (F.pad(x, (2, -1, 1, 3), "reflect"), F.pad(x, (2, 1, 1, 3), "circular")),
        "unfold": lambda x: (x.unfold(2, 3, 1), F.unfold(x, 2), x.diagonal(1, 1, 2)),
    }
    check_images(functions, backend, low=6)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_resizing(mode, backend):
    functions = {
        "double": lambda x: F.interpolate(x, scale_factor=2, mode=mode),
        "factor": lambda x: F.interpolate(x, scale_factor=(0.7, 1.3), mode=mode),
        "size": lambda x: F.interpolate(x, (7, x.shape[2] + 3), mode=mode),
    }
    if mode.startswith("bi"):
        functions["corners"] = lambda x: F.interpolate(x, (1, 13), mode=mode, align_corners=True)
        functions["antialias"] = lambda x: F.interpolate(x, (5, 7), mode=mode, antialias=True)
        functions["both"] = lambda x: F.interpolate(x, (1, 6), mode=mode, align_corners=True, antialias=True)
    check_images(functions, backend, low=4)


def test_an_image_that_keeps_its_size_is_copied(backend):
    functions = {"nearest": lambda x: F.interpolate(x, scale_factor=1.1)}
    check_all(functions, [torch.randn(1, 1, 7, 9)], backend)
    ranges, others = [{2: (4, 7, 40), 3: (4, 9, 40)}], [[torch.randn(1, 1, 23, 31)]]
    check_all(functions, [torch.randn(1, 1, 7, 9)], backend, ranges, others)


def test_a_long_cumulative_sum(backend):
    functions = {"rows": lambda x: x.cumsum(1), "columns": lambda x: x.t().float().cumsum(0)}
    first, *others = ([torch.randint(-9, 9, (2, length))] for length in (9000, 1, 2048, 50_000))
    check_all(functions, first, backend, [{1: (1, 9000, 50_000)}], others)


def test_a_tensor_that_is_empty_at_run_time(backend):
    functions = {
        "reduce": lambda x: (x.sum(0), x.mean(0), x.prod(0), x.sum(1), (x > 0).any(), (x > 0).all(0), x.amax(1)),
        "along": lambda x: (x.softmax(0), x.cumsum(0), x.flip(0), x.roll(1, 0), *x.sort(0), F.layer_norm(x, [4])),
        "grow": lambda x: (F.pad(x, (0, 0, 1, 1), value=2), torch.cat([x, x.new_ones(1, 4)]), x.t() @ x),
        "infer": lambda x: x.unflatten(1, (2, -1)),
        "search": lambda x: torch.searchsorted(x[:, 0].sort()[0], x.new_zeros(2)),
    }
    check_all(functions, [torch.randn(3, 4)], backend, [{0: (0, 3, 8)}], [[torch.randn(0, 4)], [torch.randn(5, 4)]])


def test_sizes_that_pass_through_floats(backend):
    functions = {
        "sym_int": lambda x: x.new_ones(torch.sym_int(x.shape[0] * 1.5)),
        "just under a whole number": lambda x: x.new_ones(math.floor(x.shape[0] * 0.7)),
        "ceil": lambda x: x.new_ones(math.ceil(x.shape[0] / 3)),
        "round": lambda x: x.new_ones(round(x.shape[0] / 2)),
        "root": lambda x: x.new_ones(math.trunc(x.shape[0] ** 0.5)),
        "scalar": lambda x: x / x.shape[0] ** 0.5 + 1 / x.shape[0],
        "arange": lambda x: torch.arange(0.5, x.shape[0], 0.75),
        "arange of integers": lambda x: torch.arange(-0.5, x.shape[0], 1.5, dtype=torch.int32),
    }
    others = [[torch.randn(size)] for size in (5, 7, 90, 170, 196, 200)]
    check_all(functions, [torch.randn(12)], backend, [{0: (5, 12, 200)}], others)


@given(st.integers(1, 400).map(lambda hundredths: hundredths / 100) | st.floats(0.05, 4))
def test_a_scaled_size_is_what_python_computes(factor):
    formula = scaled(Symbol("n", 1, 8, 400).size, factor)
    assert [evaluate(formula, {"n": n}) for n in range(1, 401)] == [int(n * factor) for n in range(1, 401)]


def test_a_size_with_no_exact_formula_is_refused():
    with pytest.raises(wb.ConversionError, match="no integer formula"):
        wb.convert(lambda x: x.new_ones(math.floor(x.shape[0] ** 1.5)), torch.ones(9), {"x": {0: (2, 9, 5000)}})


def test_a_size_as_an_exponent(backend):
    x, dynamic = torch.ones(3), {0: (1, 3, 9)}
    powers = {"float": lambda x: x * 2.0 ** x.shape[0], "square": lambda x: x * x.shape[0] ** 2}
    check_all(powers, [x], backend, [dynamic], [[torch.ones(7)]])
    with pytest.raises(wb.ConversionError, match="fixed exponent"):
        wb.convert(lambda x: x * 2 ** x.shape[0], x, {"x": dynamic})
