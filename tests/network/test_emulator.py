"""Holds the emulator to real engines, layer type by layer type."""

import math

import pytest
import torch

from tests.support import assert_same
from workbench.errors import EngineError
from workbench.graph.sizes import Symbol
from workbench.network import emulator, flavour, loops, ops, replay
from workbench.network.block import Block, size_sources
from workbench.network.layers import Network
from workbench.network.tensor import Tensor, elementwise, emit
from workbench.runtime.pipeline import Pipeline

N = Symbol("n", 1, 5, 9).size
SHAPES = {"rows": (N, 6)}  # the one input with a dynamic size


def inputs():
    return {
        "x": torch.randn(2, 4, 5, 6),
        "y": torch.randn(2, 1, 5, 6),
        "h": torch.randn(2, 4, 5, 6).half(),
        "unit": torch.rand(3, 7) * 0.9 + 0.05,
        "odd": torch.tensor([math.nan, math.inf, -math.inf, -0.0, 0.5, 1.5, -2.5, 1e-42, 3e9]),
        "big": torch.tensor([[2**53 + 1, -(2**40) - 1, 7, -7, 7, 2**24 + 1]]),
        "i": torch.tensor([[2, -2, 2, 2, -3, 5]], dtype=torch.int32),
        "at": torch.tensor([[3, 0, 2]]),
        "p": torch.tensor([[True, True, False, False]]),
        "q": torch.tensor([[True, False, True, False]]),
        "w": torch.randn(4, 2, 2, 3),
        "grid": torch.rand(2, 7, 3, 2) * 3 - 1.5,
        "rows": torch.randn(3, 6),
    }


def activations(x, odd, **_):
    shaped = "LEAKY_RELU ELU SELU SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH THRESHOLDED_RELU"
    return [
        *(x.activation(kind) for kind in emulator._ACTIVATIONS),
        *(x.activation(kind, alpha=0.3, beta=0.6) for kind in shaped.split()),
        *(odd.activation(kind) for kind in ("RELU", "SIGMOID", "TANH")),
    ]


def unaries(unit, odd, big, p, **_):
    smooth = "EXP LOG SQRT RECIP SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ATANH ERF"
    return [
        *(unit.unary(op) for op in smooth.split()),
        (unit + 1).unary("ACOSH"),
        *(odd.unary(op) for op in ("ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "ISNAN", "ISINF")),
        *(big.unary(op) for op in ("ABS", "NEG")),
        p.unary("NOT"),
    ]


def elementwises(x, y, odd, big, i, p, q, **_):
    numeric = ("SUM", "SUB", "PROD", "DIV", "FLOOR_DIV", "MAX", "MIN", "EQUAL", "GREATER", "LESS")
    return [
        *(elementwise(op, a, b) for op in numeric for a, b in ((x, y), (big, i))),
        *(elementwise(op, p, q) for op in ("AND", "OR", "XOR")),
        *(elementwise(op, odd, 0.0) for op in ("PROD", "EQUAL", "GREATER", "LESS")),
        elementwise("POW", x, i.widen()),
    ]


def slices(x, big, p, rows, **_):
    modes = ("wrap", "clamp", "reflect", "fill")
    return [
        *(x.slice([0, 1, -3, 4], [2, 2, 9, 5], [1, 2, 1, -2], mode, fill=7) for mode in modes),
        *(each.slice([0, -2], [3, 8], [0, 1], mode, fill=1) for mode in modes for each in (big, p)),
        *(rows.slice([-2, 0], [N + 4, 6], mode=mode) for mode in modes),
    ]


def grid_samples(x, grid, **_):
    return [
        emit("GridSample", [x, grid], x.dtype, (2, 4, 7, 3), interpolation_mode=how, sample_mode=edge, align_corners=on)
        for how in ("NEAREST", "LINEAR", "CUBIC")
        for edge in ("FILL", "CLAMP", "REFLECT")
        for on in (False, True)
    ]


def resizes(x, **_):
    settings = "HALF_PIXEL", "ALIGN_CORNERS"
    return [ops.resize(x, size, each) for each in settings for size in ((2, 4, 10, 24), (2, 4, 3, 7))]


def scatters(big, at, **_):
    return [big.scatter(1, at, at), emit("Scatter", [big[0], at[0, :, None], at[0]], big.dtype, (6,), mode="ND")]


CASES = {
    "Activation": activations,
    "Cast": lambda x, odd, big, p, **_: [
        x.to(torch.float16).widen(),
        x.to(torch.bfloat16),
        odd.to(torch.int32),
        x.to(torch.int64),
        big.to(torch.int32),
        p.widen(),
    ],
    "Concatenation": lambda x, y, p, q, rows, **_: [ops.concat([x, y], 1), ops.concat([p, q]), ops.concat([rows] * 2)],
    "Constant": lambda big, h, p, **_: [big + 2**40, h * 0.5, p & ops.as_tensor([True, False, False, True])],
    "Convolution": lambda x, w, **_: [ops.convolution(x, w, w[:, 0, 0, 0], [2, 1], [1, 0], [2, 1], [1, 2], 2)],
    "Cumulative": lambda x, big, **_: [x.cumsum(2), big.cumsum(1), big.cumsum(1, exclusive=True, reverse=True)],
    "Deconvolution": lambda x, w, **_: [
        ops.deconvolution(x, w, None, a, [1, 0], [0, 1], b, 2) for a, b in (([2, 1], [1, 1]), ([1, 1], [1, 2]))
    ],
    "ElementWise": elementwises,
    "Fill": lambda rows, **_: [ops.arange(N), ops.arange(N + 1, torch.int32)],
    "Gather": lambda x, big, at, **_: [x.take(2, at), big.gather(1, at)],
    "GridSample": grid_samples,
    "MatrixMultiply": lambda x, y, h, **_: [x @ y.transpose(2, 3), ops.matmul(h, h, transpose_b=True).to(h.dtype)],
    "Normalization": lambda x, y, h, **_: [ops.normalize(each, 2, y[0, 0], y[1, 0], 0.1) for each in (x, h)],
    "Pooling": lambda x, **_: [ops.pool(kind, x, [3, 2], [2, 1], [1, 1]) for kind in ("MAX", "AVERAGE")],
    "Reduce": lambda x, big, i, **_: [
        *(x.reduce(op, [1, 3], keepdim=op == "SUM") for op in ("SUM", "PROD", "MAX", "MIN", "AVG")),
        *(big.reduce(op, 1) for op in ("SUM", "MAX", "MIN")),
        i.reduce("PROD"),
    ],
    "Resize": resizes,
    "Scatter": scatters,
    "Select": lambda x, y, odd, p, q, **_: [ops.where(x > 0, x, y), ops.where(odd < 0, 0, odd), ops.where(p, q, ~q)],
    "Shape": lambda rows, **_: [rows + ops.as_tensor(N * 3 // 2)],
    "Shuffle": lambda x, rows, **_: [x.permute([2, 0, 3, 1]).flatten(1), rows.reshape([2, N, 3]), rows.flatten()],
    "Slice": slices,
    "SoftMax": lambda unit, h, odd, **_: [
        unit.softmax(1),
        h.flatten(2).softmax(-1),
        odd.softmax(0),
        odd[2:].softmax(0),
    ],
    "TopK": lambda x, big, rows, **_: [
        *ops.top_k(x, 2, 1, largest=True),
        *ops.top_k(big, 6, 1, largest=False),
        *ops.top_k(rows, N, 0, largest=True),
    ],
    "Unary": unaries,
}


def running_sums(rows, odd, **_):
    def step(row, states):
        return [states[0] + row, states[1] * row.activation("TANH")]

    (forwards, last), (backwards, _) = (loops.scan(step, rows, [rows[0], odd[3:]], back) for back in (False, True))
    return [forwards, backwards, *last]


CASES["Loop"] = running_sums


def recorded(kind):
    given = inputs()
    tensors = {name: Tensor(name, x.dtype, SHAPES.get(name, tuple(x.shape))) for name, x in given.items()}
    with Block("case", size_sources(tensors["rows"])).active() as block:
        outputs = {str(position): each for position, each in enumerate(CASES[kind](**tensors))}
    return Network(block.layers).computing(outputs), given


def test_no_layer_type_is_left_out():
    assert CASES.keys() == emulator.MEANINGS.keys() == {"Constant", "Loop", *replay._MAKERS}


def test_activations_have_tensorrts_names_and_defaults():
    trt, x = flavour.tensorrt(), torch.linspace(-3, 3, 13)
    network = flavour.new_network(flavour.builder())
    given = network.add_input("x", trt.float32, x.shape)
    for name, kind in trt.ActivationType.__members__.items():
        layer = network.add_activation(given, kind)
        spelt_out = emulator.evaluate("Activation", [x], {"type": name, "alpha": layer.alpha, "beta": layer.beta})
        assert_same(emulator.evaluate("Activation", [x], {"type": name}), spelt_out)


POOL = {"window_size_nd": (2, 2), "stride_nd": (1, 1), "padding_nd": (0, 0), "average_count_excludes_padding": False}


@pytest.mark.parametrize(
    ("kind", "count", "settings"),
    [
        ("Resize", 1, {"resize_mode": "CUBIC", "coordinate_transformation": "HALF_PIXEL", "shape": (2, 4, 9, 9)}),
        ("MatrixMultiply", 2, {"op0": "VECTOR", "op1": "VECTOR"}),
        ("Normalization", 3, {"axes": (1,), "epsilon": 0.1}),
        ("Pooling", 1, POOL | {"type": "MAX_AVERAGE_BLEND"}),
        ("Pooling", 1, POOL | {"type": "MAX", "post_padding": (1, 1)}),
    ],
)
def test_the_emulator_does_not_guess_at_a_setting(kind, count, settings):
    x = Tensor("x", torch.float32, (2, 4, 4, 4))
    with Block("case", {}).active() as block:
        result = emit(kind, [x] * count, x.dtype, x.shape, **settings)
    with pytest.raises(EngineError, match="does not know"):
        emulator.run(Network(block.layers, {"result": result}), {"x": torch.randn(x.shape)})


@pytest.mark.parametrize("kind", CASES)
def test_tensorrt_and_the_emulator_agree_on_types(kind):
    network, given = recorded(kind)
    assert kind in {layer.type for layer in network.layers}
    replay.check(network.layers)
    for layer, results in emulator.walk(network, given, "cpu"):
        for value, result in zip(layer.outputs, results, strict=True):
            assert (result.dtype, result.ndim) == (value.dtype, len(value.shape))
            assert all(a == b for a, b in zip(value.shape, result.shape, strict=True) if isinstance(a, int))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", CASES)
def test_the_emulator_means_what_the_gpu_does(kind):
    network, given = recorded(kind)
    actual = Pipeline.build(network, kind)({name: x.cuda() for name, x in given.items()}, torch.device("cuda", 0))
    for name, expected in emulator.run(network, given).items():
        tolerance = 4e-3 if expected.dtype is torch.float16 else 1e-5
        assert_same({name: actual[name]}, {name: expected}, atol=tolerance, rtol=tolerance, msg=f"{name}: {{}}".format)
