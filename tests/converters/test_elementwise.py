"""The values at which functions go wrong: NaN, infinities, both zeros, very small and very large numbers."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import special

import workbench as wb
from tests.converters.side_by_side import check_all
from tests.support import assert_same, runner

SIZES = [0.0, 1e-20, 1e-6, 0.1, 0.24, 0.5, 0.99, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 9.3, 30.0, 1e4, 1e20, math.inf]
EDGES = torch.tensor([*SIZES, *(-size for size in SIZES), math.nan])
UNARY = """abs neg sign signbit trunc frac floor ceil round reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p
sin cos asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv sigmoid isnan isinf isfinite nan_to_num relu
square angle"""
ACTIVATIONS = "relu6 hardtanh hardsigmoid hardswish leaky_relu elu selu celu softplus softsign logsigmoid silu mish"
BINARY = "maximum minimum fmax fmin atan2 hypot pow copysign logaddexp eq ne le ge logical_xor"


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def test_unary_functions(backend):
    functions = named(torch, UNARY) | named(F, ACTIVATIONS) | {"clamp": lambda x: x.clamp(-1, 2)}
    functions |= {f"pow {n}": lambda x, n=n: x**n for n in (0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5)}
    check_all(functions, [EDGES], backend, rtol=2e-5, atol=1e-12)


def test_float16_does_not_overflow_on_the_way(backend):
    functions = {
        "hypot": lambda x: torch.hypot(x, x / 2),
        "norm": lambda x: x.norm(dim=1),
        "mean": lambda x: x.abs().mean(1),
        "std": lambda x: x.std(1),
        "rms_norm": lambda x: F.rms_norm(x, [64]),
        "layer_norm": lambda x: F.layer_norm(x, [64]),
        "group_norm": lambda x: F.group_norm(x[None], 2),
        "logsumexp": lambda x: x.logsumexp(1),
        "log_softmax": lambda x: (x / 8).log_softmax(1),
        "avg_pool": lambda x: F.avg_pool2d(x.abs()[None] * 4, 4),
        "scalar": lambda x: x * 1e-8 * 1e5,
        "hardswish": lambda x: F.hardswish(x * 4),
        "softplus": F.softplus,
    }
    check_all(functions, [(torch.randn(4, 64) * 4000).half()], backend, rtol=4e-3, atol=2e-3)


def test_binary_functions(backend):
    functions = named(torch, BINARY) | {"clamp": lambda a, b: a.clamp(b, b + 1)}
    check_all(functions, [EDGES[:, None], EDGES], backend, rtol=2e-5, atol=1e-7)


def test_special_functions(backend):
    functions = named(torch, "lgamma digamma i0 erfc") | named(special, "erfcx i0e log_ndtr")
    functions |= {"ndtri": lambda x: special.ndtri((-x.abs() - 0.01).exp()), "erfinv": lambda x: torch.erfinv(x / 61)}
    poles = torch.tensor([0.0, -1.0, -7.0, -3e38, 1.0, 2.0, 1e-6, math.nan])
    check_all(functions, [torch.cat([torch.linspace(-8.97, 60, 997), poles])], backend, rtol=5e-5, atol=5e-6)


def test_float_remainders_are_exact(backend):
    functions = named(torch, "fmod remainder") | {f"% {n}": lambda a, b, n=n: a % n for n in (0.1, 1, -3, 0.25)}
    wide = [torch.randn(size) * 10 ** torch.randint(-7, 9, size).float() for size in ([37, 1], [37])]
    tame = EDGES.where((EDGES.abs() != 1e-20) & (EDGES.abs() != 1e20), 0.3)
    check_all(functions, [tame[:, None], tame], backend, others=[wide], rtol=0, atol=0)


def test_a_remainder_is_exact_however_large_the_quotient(backend):
    a, b = torch.tensor([[3e38], [-1.7e33], [1e20]]), torch.tensor([1e-20, 0.3, 7.0, 2e38])
    run, device = runner(wb.convert(lambda a, b: (a.fmod(b), a.fmod(0.5)), (a, b)), backend)
    exact = a.double().fmod(b.double()).float(), torch.zeros_like(a)
    assert_same(run(a.to(device), b.to(device)), exact, rtol=0, atol=0)


def test_a_logarithm_counts_digits(backend):
    x = torch.tensor([1, 9, 10, 999, 1000, 99_999, 100_000, 1e10, 1e-3, 1e-20])
    check_all({"digits": lambda x: x.log10().floor()}, [x], backend)


def test_a_learnt_exponent_stays_a_weight():
    exponent = torch.nn.Parameter(torch.tensor(2.71875))
    assert "2.71875" not in str(wb.convert(lambda x: x**exponent, torch.rand(3)).network.layers)


@pytest.mark.parametrize("default", [torch.float16, torch.bfloat16, torch.float64])
def test_the_default_dtype_does_not_reach_inside_an_op(default):
    functions = {
        "resize": lambda x: F.interpolate(x, scale_factor=1.7),
        "tables": lambda x: ((x * 30).exp2(), x % 0.1, x.log2()),
    }
    x = torch.randn(1, 1, 300)
    torch.set_default_dtype(default)
    try:
        check_all(functions, [x], "emulator")
    finally:
        torch.set_default_dtype(torch.float32)


def test_floor_division_of_floats(backend):
    functions = {"floor": torch.floor_divide, "trunc": lambda a, b: a.div(b, rounding_mode="trunc")}
    check_all(functions, [EDGES[:, None], EDGES[(EDGES.abs() > 1e-9) | (EDGES == 0)]], backend, rtol=2e-7, atol=0)


def test_powers_of_two_are_exact(backend):
    functions = {"log2": lambda k, x: x.log2(), "exp2": lambda k, x: k.exp2(), "pow": lambda k, x: 2**k}
    k = torch.arange(-100.0, 100)
    check_all(functions, [k, k.exp2()], backend, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_never_pass_through_floats(dtype, backend):
    top = torch.iinfo(dtype).max
    a = torch.tensor([top, -top, top - 2**20, 2**24 + 1, -(2**24) - 1, 0, 1, -1, 3, -12], dtype=dtype)
    b = torch.tensor([1, -1, 2, -3, 7, 19, 30, 2**24 + 3, top], dtype=dtype)
    functions = named(torch, "fmod remainder floor_divide pow maximum bitwise_and bitwise_or bitwise_xor le")
    functions |= {
        "left": lambda a, b: a << b,
        "right": lambda a, b: a >> b,
        "constants": lambda a, b: (a**5, a & 255, a & -8, a >> 3, a.clamp(-5, 2**24 + 1), ~a),
        "rounding": lambda a, b: (a.floor(), a.round(), a.trunc(), a.sign(), a.abs(), a.relu()),
        "reductions": lambda a, b: (a[3:].sum(), b[:8].prod(), b[:8].cumprod(0), a.amax(), a.median(), *a.cummax(0)),
        "pool": lambda a, b: F.max_pool2d((a + b * 0)[None], 2),
    }
    check_all(functions, [a[:, None], b], backend)


def test_nan_wins_every_maximum(backend):
    x = torch.randn(2, 3, 9, 9)
    x[0, 0, 0, 0] = x[0, 1, 4, 5] = x[1, 2, 8, 8] = x[1, 2, 8, 7] = math.nan
    x[1, 0], x[1, 1, 2, 2] = -math.inf, math.inf
    functions = {
        "amax": lambda x: (x.amax(-1), x.amin((2, 3)), x.max(), x.half().amax(2), x.norm(math.inf, -1)),
        "softmax": lambda x: (x.softmax(-1), x.log_softmax(-1), x.logsumexp(-1), x.logcumsumexp(-1)),
        "pool": lambda x: (F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 7, 2, 3, ceil_mode=True)),
        "indices": lambda x: (F.max_pool2d(x, 3, 2, 1, return_indices=True), F.adaptive_max_pool2d(x, 4, True)),
        "average": lambda x: (F.adaptive_avg_pool2d(x, 4), F.avg_pool2d(x, 2, ceil_mode=True)),
        "order": lambda x: (x.median(-1)[0], x.nanmedian(-1)[0], *x.cummax(-1), *x.cummin(-2), x.triu()),
    }
    check_all(functions, [x], backend)


@pytest.mark.parametrize("dynamic", [None, [{0: (1, 3, 9)}]])
def test_logic_with_a_constant_that_settles_it(dynamic, backend):
    functions = {
        "and": lambda x: ((x > 0) & False, (x > 0) & True, (x > 0) * torch.tensor([False])),
        "or": lambda x: (((x > 0) | True) + x, (x > 0) | False),
        "where": lambda x: torch.where(x > 0, True, True),
        "integers": lambda x: (x.long().isnan() & (x > 0), x.long().isfinite() | (x > 0), x.long() ^ 6),
    }
    check_all(functions, [torch.randn(3, 2) * 9], backend, dynamic)


def test_a_transposed_convolution_in_bfloat16(backend):
    inputs = [torch.randn(shape).bfloat16() for shape in ((1, 4, 5, 5), (4, 2, 2, 2))]
    functions = {
        "up": lambda x, w: F.conv_transpose2d(x, w, stride=2),
        "all settings": lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), (2, 0), (1, 2), 2, (1, 2)),
    }
    check_all(functions, inputs, backend, rtol=2e-2, atol=2e-2)


def test_constants_made_at_a_lower_precision_are_folded_at_it():
    def model(x):
        tenth = torch.full_like(x, 0.1)
        return tenth == 0.1, (tenth.t() * 3 + 2048).float()

    x = torch.ones(2, 2)
    assert_same(wb.convert(model, x, precision="fp16").emulate(x), model(x.half()))
