"""For each primitive, a strategy that draws a function of it and that function's inputs."""

import torch
from hypothesis import strategies as st

from workbench import primitives as P
from workbench.primitives.meanings import BINARY, COMPARISONS, REDUCTIONS, UNARY

CASES = {}
SIZES = st.integers(1, 4)


def case(*names):
    def add(function):
        CASES.update({name: st.composite(function)(name) for name in names})

    return add


def shapes(min_rank=0, max_rank=4):
    return st.lists(SIZES, min_size=min_rank, max_size=max_rank)


def tensor(draw, shape, tied=False):
    """Tied values are a few whole numbers, so that corners and equal elements are common."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    x = torch.randn(shape, dtype=torch.float64, generator=generator)
    return x.round() if tied else x


def smaller(draw, shape):
    """A shape that broadcasts to `shape`."""
    return [draw(st.sampled_from([size, size, 1])) for size in shape[draw(st.integers(0, len(shape))) // 2 :]]


def axis_of(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def axes_of(draw, shape):
    return draw(st.lists(st.sampled_from(range(len(shape))), unique=True, min_size=1))


def resized(shape, axis, size):
    return [size if i == axis % len(shape) else each for i, each in enumerate(shape)]


@case(*UNARY)
def unary(draw, name):
    x = tensor(draw, draw(shapes()), tied=name == "relu")
    return getattr(P, name), [x.abs() + 0.1 if name in ("sqrt", "log") else x]


@case(*BINARY)
def binary(draw, name):
    shape = draw(shapes())
    a, b = (tensor(draw, smaller(draw, shape), tied=name in ("maximum", "minimum")) for _ in range(2))
    a, b = a.abs() + 0.1 if name == "pow" else a, b + 5 if name == "div" else b
    function, number = getattr(P, name), draw(st.sampled_from([1, 2, 0.5, 3.0] + [0, -0.5] * (name in ("add", "mul"))))
    forms = [(function, [a, b]), (lambda a: function(a, number), [a]), (lambda b: function(number, b), [b])]
    return draw(st.sampled_from(forms))


@case("compare", "select")
def select(draw, name):
    shape, op = draw(shapes()), draw(st.sampled_from(COMPARISONS))
    inputs = [tensor(draw, smaller(draw, shape), tied=True) for _ in range(3)]
    return (lambda a, b, c: P.select(P.compare(a, b, op), a * c, b) + P.select(P.compare(1, c, op), 2, a)), inputs


@case("cast", "stop_gradient", "fill_const", "iota")
def with_constants(draw, name):
    def function(x):
        ramp = P.cast(P.iota(x.shape[-1]), x.dtype) + P.fill_const(x.shape[1:], 2.5, x.dtype)
        return x * ramp * P.stop_gradient(x) + P.cast(P.cast(x, torch.int32), x.dtype)

    return function, [tensor(draw, draw(shapes(1))) * 3]


@case("reshape")
def reshape(draw, name):
    shape = draw(shapes())
    target = draw(st.permutations([*shape, 1]))
    target = resized(target, axis_of(draw, target), -1) if draw(st.booleans()) else target
    return (lambda x: P.reshape(x, target)), [tensor(draw, shape)]


@case("broadcast")
def broadcast(draw, name):
    shape = draw(shapes())
    return (lambda x: P.broadcast(x, shape)), [tensor(draw, smaller(draw, shape))]


@case("transpose", "flip", "roll", "cumsum")
def along_axes(draw, name):
    shape = draw(shapes(1))
    arguments = {
        "transpose": [draw(st.permutations(range(len(shape))))],
        "flip": [axes_of(draw, shape)],
        "roll": [draw(st.integers(-6, 6)), axis_of(draw, shape)],
        "cumsum": [axis_of(draw, shape)],
    }[name]
    return (lambda x: getattr(P, name)(x, *arguments)), [tensor(draw, shape)]


@case("split")
def split(draw, name):
    shape, sizes = draw(shapes(1)), draw(st.lists(st.integers(0, 3), min_size=2, max_size=3).filter(all))
    axis, by_count = axis_of(draw, shape), draw(st.booleans())
    x = tensor(draw, resized(shape, axis, len(sizes) * sizes[0] if by_count else sum(sizes)))
    return (lambda x: P.split(x, len(sizes) if by_count else sizes, axis)[1:]), [x]


@case("concat")
def concat(draw, name):
    shape = draw(shapes(1))
    axis = axis_of(draw, shape)
    return (lambda a, b: P.concat([a, b, a], axis)), [tensor(draw, resized(shape, axis, draw(SIZES))) for _ in range(2)]


@case("slice_select", "slice_assign", "set_value")
def slices(draw, name):
    shape = [size + 2 for size in draw(shapes(1, 3))]
    axes = axes_of(draw, shape)
    where = [axes] + [
        [draw(st.sampled_from(options)) for _ in axes] for options in ([0, 1, -3, None], [-1, 3, 99, None], [1, 2, 3])
    ]
    x = tensor(draw, shape)
    part = list(P.slice_select(x, *where).shape)
    if name == "slice_select":
        return (lambda x: P.slice_select(x, *where)), [x]
    if name == "slice_assign":
        return (lambda x, y: P.slice_assign(x, y, *where)), [x, tensor(draw, part)]
    return (lambda x, y: [P.set_value(x, y, *where), P.set_value(x, 7, *where)]), [x, tensor(draw, smaller(draw, part))]


@case("gather", "scatter_add")
def indexed(draw, name):
    shape = draw(shapes(1))
    axis, count = axis_of(draw, shape), draw(st.integers(1, 6))
    spread = resized([draw(st.sampled_from([size, 1])) for size in shape], axis, count)
    index = (tensor(draw, draw(st.sampled_from([[count], spread]))) * 100).long() % shape[axis]
    inputs = [tensor(draw, shape), *[tensor(draw, resized(shape, axis, count))] * (name == "scatter_add")]
    if draw(st.booleans()):  # a constant index has a rule of its own
        return (lambda *inputs: getattr(P, name)(*inputs, index, axis)), inputs
    return (lambda *inputs: getattr(P, name)(*inputs, axis)), [*inputs, index]


@case("reduce")
def reduce(draw, name):
    shape = draw(shapes(1))
    arguments = axes_of(draw, shape), draw(st.booleans()), draw(st.sampled_from(list(REDUCTIONS)))
    return (lambda x: P.reduce(x, *arguments)), [tensor(draw, shape, tied=True)]


@case("matmul")
def matmul(draw, name):
    batch, (m, k, n) = draw(shapes(0, 2)), draw(shapes(3, 3))
    return P.matmul, [tensor(draw, [*smaller(draw, batch), *matrix]) for matrix in ((m, k), (k, n))]


def _windows(draw):
    count = draw(st.integers(1, 3))
    window, stride, dilation = ([draw(st.integers(1, most)) for _ in range(count)] for most in (3, 3, 2))
    spatial = [(taps - 1) * gap + draw(SIZES) for taps, gap in zip(window, dilation, strict=True)]
    return spatial, window, stride, [draw(st.integers(0, taps // 2)) for taps in window], dilation


@case("convolution", "convolution_transpose")
def convolution(draw, name):
    spatial, window, stride, padding, dilation = _windows(draw)
    groups, reads, writes = (draw(st.sampled_from(counts)) for counts in ([1, 1, 2], [1, 2, 5], [1, 2, 5]))
    arguments, channels = [stride, padding, dilation, groups], [writes * groups, reads]
    if name == "convolution_transpose":
        arguments.append([draw(st.integers(0, step - 1)) for step in stride])
        channels = [reads * groups, writes]
    inputs = [tensor(draw, [2, reads * groups, *spatial]), tensor(draw, [*channels, *window])]
    return (lambda x, weight: getattr(P, name)(x, weight, *arguments)), inputs


@case("max_pool")
def max_pool(draw, name):
    spatial, *arguments = _windows(draw)
    return (lambda x: P.max_pool(x, *arguments)), [tensor(draw, [2, 2, *spatial], tied=True)]
