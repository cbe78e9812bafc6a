"""Small Paddle programs that between them use every rule: a name, a function and its operands."""

import math
from functools import partial

import numpy as np
import torch

from tests.frontends.paddle.oracle import Axis, H, N, W, b, distinct, f, given, i, paddle

F, C, V = paddle.nn.functional, paddle._C_ops, paddle.vision.ops
NAN, INF = math.nan, math.inf
IMAGE, LAST = f(N, 4, H, W), f(N, H, W, 4)
VOLUME = f(N, 2, 4, H, W)
CASES = {}


def case(name, function, *operands):
    assert name not in CASES
    CASES[name] = function, operands


def each(home, names):
    return lambda *operands: [getattr(home, name)(*operands) for name in names.split()]


def weight(*shape):
    return paddle.assign(np.random.default_rng(0).normal(size=shape).astype("float32") / 2)


def assigned(x, index, value):
    return paddle.static.setitem(x * 1, index, value)


# Ordering and selection
for name in ("argmax", "argmin"):
    op = getattr(paddle, name)
    case(name, lambda x, op=op: [op(x, 1), op(x, -1, keepdim=True), op(x, 0, dtype="int32")], f(N, H, W))
    case(f"{name} flat", lambda x, op=op: [op(x), op(x, keepdim=True), op(x, dtype="int32")], f(N, H, W))
    case(f"{name} ties", lambda x, op=op: [op(x, 1), op(x[0], 0), op(x[0, 0])], i(N, H, low=0, high=2))
    case(
        f"{name} nan",
        lambda x, op=op: [op(x, 1), op(x)],
        given([[1, NAN, 3, 0], [NAN] * 4, [NAN, -INF, -INF, NAN], [NAN, INF, INF, NAN], [-INF, 2, INF, 2]]),
    )
case(
    "argmax of a scalar",
    lambda x: [
        op(x, axis, keep) for op in (paddle.argmax, paddle.argmin) for axis in (None, 0) for keep in (False, True)
    ],
    f(),
)
case("argmax axis operand", lambda x: paddle.argmax(x, paddle.assign(np.array([1]))), f(N, H))
case(
    "argsort", lambda x: [C.argsort(x, axis, down, False) for axis in (0, -1) for down in (False, True)], distinct(N, H)
)
case("argsort stable", lambda x: [C.argsort(x, 1, down, True) for down in (False, True)], i(N, H, low=0, high=3))
case("argsort vector", lambda x: [C.argsort(x, 0, down, True) for down in (False, True)], f(H))
case(
    "argsort nan", lambda x: [paddle.argsort(x, 0, down, True) for down in (False, True)], given([1, NAN, INF, -INF, 0])
)
case("argsort long", lambda x: C.argsort(x, -1, True, True), i(Axis((4000, 5000, 100)), low=0, high=900))
case("topk", lambda x: [paddle.topk(x, 3), paddle.topk(x, 2, 1, largest=False)], distinct(N, H, W))
case("topk vector", lambda x: paddle.topk(x, 4), distinct(H))
case("topk integers", lambda x: paddle.topk(x + 2**40, 3, largest=False), distinct(N, H, dtype=torch.int64))
case("topk nan", lambda x: [paddle.topk(x, 3), paddle.topk(x, 3, largest=False)], given([1, NAN, INF, -INF, 0]))
case("topk k from data", lambda x, k: [2 * each for each in paddle.topk(x, k)], distinct(N, H), i(1, low=1, high=6))
case("topk k from a size", lambda x: paddle.topk(x, paddle.shape(x)[1] // 2), distinct(N, H))
case("nonzero", lambda x, mask: [paddle.nonzero(x), paddle.nonzero(mask)], i(N, H, low=0, high=2), b(W))
case("nonzero none", paddle.nonzero, given([[0.0, 0.0]]))
case("nonzero then gather", lambda x: paddle.gather_nd(x, paddle.nonzero(x > 0)) * 2 + 1, f(N, H))
case("nonzero as tuple", lambda x: paddle.nonzero(x > 0, as_tuple=True), f(N, H))
case("where", paddle.where, b(N, H), f(N, H), f(N, H))
case("where broadcast", paddle.where, b(N, 1), f(1, H), f(H))
case(
    "where scalars", lambda mask, x: [paddle.where(mask, x, paddle.zeros_like(x)), paddle.where(mask)], b(N, H), i(N, H)
)
case("index_select", lambda x, at: [paddle.index_select(x, at, axis) for axis in (1, -1)], f(N, H, W), i(4, high=5))
case("index_select column", partial(paddle.index_select, axis=-1), f(N, H), i(W, 1, high=5, dtype=torch.int32))

# Element by element
case("signs", each(paddle, "abs sign ceil floor trunc round square reciprocal erf exp expm1"), f(N, 5))
case("halves", lambda x: [paddle.round(x), paddle.round(x / 4, 1)], given([0.5, 1.5, 2.5, -0.5, -1.5, 3.7]))
case("logarithms", each(paddle, "sqrt rsqrt log log2 log10 log1p acosh"), f(N, 5, low=1.1))
case("angles", each(paddle, "sin cos tan asin acos atan sinh cosh tanh asinh atanh"), f(N, 5, low=-0.9, high=0.9))
case("sign of nan", paddle.sign, given([NAN, -INF, 0, 2]))
case("nearly equal", each(paddle, "equal not_equal"), given([1e-20, 1e-9, INF, NAN]), given([0, 0, INF, NAN]))
case("kinds of number", each(paddle, "isnan isinf isfinite"), given([1, NAN, INF, -INF]))
case("arithmetic", each(paddle, "add subtract multiply divide maximum minimum remainder floor_divide"), f(N, H), f(H))
case("atan2", paddle.atan2, f(N, 5), f(N, 5))
case("integers", each(C, "add divide remainder floor_divide"), i(N, 5, low=-20, high=20), given([-7, -2, 1, 3, 4]))
case("powers", lambda x, y: [x**y, x**2, C.pow(x, -0.5)], f(N, 5, low=0.1), f(5))
case("comparisons", each(paddle, "equal not_equal less_than less_equal greater_than greater_equal"), i(N, H), i(H))
case("logic", each(paddle, "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor"), b(N, H), b(H))
case("bits", each(paddle, "bitwise_and bitwise_or"), i(N, 3, dtype=torch.int32), i(3, dtype=torch.int32))
case("negation", lambda x, y: [paddle.logical_not(x), ~x, ~y], b(N, 4), i(N, 4))
case(
    "scale",
    lambda x, s: [paddle.scale(x, 2.5, 1.5, after) for after in (True, False)] + [paddle.scale(x, s)],
    f(N, 4),
    f(1),
)
case("scale integers", lambda x: [paddle.scale(x, 2.5, 1.5), x * 3 - 1, x**2], i(N, 4))
case("clip", lambda x, y, top: [x.clip(-1, 2), x.clip(min=0), y.clip(max=2), x.clip(max=top)], f(N, 4), i(N, 4), f(1))
case("cast", lambda x: [x.astype(to) for to in ("int32", "int64", "bool", "float16")], f(N, 4))
case("lerp", lambda x, y: paddle.lerp(x, y, 0.3), f(N, 4), f(4))
case("add_n", lambda x, y: paddle.add_n([x, y, x]), f(N, 4), f(N, 4))
case("masked_fill", lambda x, mask: paddle.masked_fill(x, mask, -2.5), f(N, H), b(H))
case("in place", lambda x: [C.relu_(y := C.add_(x * 2, x)) + 1, y * 1], f(N, 4))
case("assign", lambda x: [paddle.assign(x + 1, y := x * 2) + y, C.share_data(x * 3)], f(N, 4))

# Activations
case(
    "activations",
    each(F, "relu relu6 sigmoid silu swish hardswish mish softsign log_sigmoid tanhshrink"),
    f(N, 9, high=8),
)
case("defaults", each(F, "leaky_relu elu celu selu gelu hardsigmoid hardtanh softplus hardshrink softshrink"), f(N, 9))
case(
    "settings",
    lambda x: [
        *(F.leaky_relu(x, 0.3), F.elu(x, 0.5), F.celu(x, 2.0), F.selu(x, 1.2, 0.7), F.gelu(x, True)),
        *(F.hardsigmoid(x, 0.2, 0.4), F.softplus(x, 2, 3), F.thresholded_relu(x, 0.5, -1.0), paddle.stanh(x, 0.5, 2)),
    ],
    f(N, 9),
)
case("on the threshold", each(F, "hardshrink softshrink thresholded_relu"), given([-1, -0.5, 0.25, 0.5, 1]))
case("prelu", lambda x: [F.prelu(x, weight(1)), F.prelu(x, weight(4))], IMAGE)
case("prelu last", lambda x: F.prelu(x, weight(4), "NHWC"), LAST)
case("prelu element", lambda x: C.prelu(x, weight(1, 2, 3), "NCHW", "element"), f(N, 2, 3))
case("softmax", lambda x: [F.softmax(x), F.softmax(x, 1), F.log_softmax(x, 0)], f(N, H, 4))

# Making tensors
case("full", lambda x: [x + paddle.full([4], 2.5), paddle.full([2], -INF), paddle.full([2], 7, "int64")], f(N, 4))
case(
    "full like",
    lambda x, v: [paddle.ones_like(x), paddle.full_like(x, 3, "int32"), paddle.full(paddle.shape(x), v)],
    f(N, H),
    f(1),
)
case("full batch", lambda x: C.full_batch_size_like(x, [2, -1], paddle.float32, 1.5, 0, 1, paddle.CPUPlace()), f(N, 4))
case(
    "literals",
    lambda x: [x + paddle.assign(np.float32([1.5, 1e-30, -2])), paddle.assign(np.array([2**40, -1]))],
    f(N, 3),
)
case("int array", lambda x: x + C.full_int_array([1, 2], paddle.int64, paddle.CPUPlace()), i(N, 2))
case(
    "arange",
    lambda x: [paddle.arange(n := paddle.shape(x)[1]), paddle.arange(1, n, 2, "float32"), paddle.arange(0, 1, 0.25)],
    f(N, H),
)
case("arange rounds", lambda x: [paddle.arange(0, 2.1, by, "float32") + x for by in (0.3, 0.7, 0.4)], f(1))
case("linspace", lambda x: [paddle.linspace(-1, 1, paddle.shape(x)[1]), x[:, :3] @ paddle.eye(3, 4)], f(N, H))
case(
    "empty",
    lambda x: [assigned(each, np.s_[:], x) for each in (paddle.empty_like(x), paddle.empty(paddle.shape(x)))],
    f(N, 2),
)
case("one_hot", lambda x: F.one_hot(x, 6), i(N, 3, low=0))
case(
    "sizes as data",
    lambda x: [paddle.shape(x), C.shape(x), paddle.numel(x), x / paddle.shape(x)[1].astype("float32")],
    f(N, H),
)

# Shapes
case("reshape", lambda x: [x.reshape([0, -1]), x.reshape([0, 2, 0, -1]), x.flatten(1, 2), x.flatten()], IMAGE)
case("reshape nothing", lambda x: [x.reshape(s) for s in ([0, 3], [0, 0], [0, -1], [2, 0, 2], [3, -1])], f(3, 0))
case("reshape an axis that can be empty", lambda x: [x.reshape([0, -1]), x.reshape([-1, 3])], f(6, Axis((5, 0, 4))))
case(
    "reshape to a computed 0",
    lambda x: [
        *(x[:, 3:].reshape([paddle.shape(x)[1] - 3, rest]) for rest in (6, -1)),
        x[:, 3:].reshape([0, -1]),
        x.reshape([paddle.shape(x)[1] - 3, -1]),
    ],
    f(6, Axis((5, 3, 4))),
)
case(
    "full at the end of float16",
    lambda x: [x * 2, *(paddle.full([2], value, "float16") for value in (65505.0, 65519.0, 65520.0, -65510.0, -7e4))],
    f(2),
)
case("reshape by sizes", lambda x: x.reshape([(s := paddle.shape(x))[0] * 2, s[2] * s[3], s[1] // 2]), IMAGE)
case(
    "reshape by a vector",
    lambda x: x.reshape(paddle.concat([(s := paddle.shape(x))[2:].flip(0), s[:2].prod(keepdim=True)])),
    IMAGE,
)
case(
    "squeeze",
    lambda x: [x.squeeze(1), x.squeeze([1, 2]), x.unsqueeze([0, -1]), x.unsqueeze([2, 1]), x[0].squeeze()],
    f(N, 1, 4),
)
case("transpose", lambda x: [x.transpose([2, 0, 1]), x.flip([0, -1]), x.roll([1, -2], [0, 1]), x.roll(3)], f(N, H, 4))
case(
    "expand",
    lambda x, y: [x.expand([2, -1, 3]), x.expand_as(y), x.expand(paddle.shape(y)), x.tile([2]), x.tile([2, 1, 3])],
    f(N, 1),
    f(N, H),
)
case("grids", lambda x, y: [paddle.meshgrid(x, y), paddle.broadcast_tensors([x[:, None], y[None]])], f(H), f(W))
case("triangles", lambda x: [paddle.tril(x, 1), paddle.triu(x, -1), x.repeat_interleave(2, 1)], f(H, W))
case("join", lambda x, y: [paddle.concat([x, y], -1), paddle.stack([x, x * 2], 1)], f(N, H), f(N, W))
case(
    "split", lambda x: [paddle.split(x, 2, 1), paddle.split(x, [1, -1, 2], 2), x.unbind(1), paddle.unstack(x, 1)], IMAGE
)
case("pad", lambda x: F.pad(x, [1, 0, 2, 3], value=1.5), f(N, H))
for mode in ("constant", "reflect", "replicate", "circular"):
    case(f"pad {mode}", partial(F.pad, pad=[1, 2, 3, 0], mode=mode, value=0.5), IMAGE)
case("pad last", partial(F.pad, pad=[1, 2, 0, 1], mode="reflect", data_format="NHWC"), LAST)
case(
    "shuffles",
    lambda x: [F.channel_shuffle(x, 2), C.shuffle_channel(x, 3), F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)],
    f(N, 12, 4, 6),
)
case(
    "shuffles last",
    lambda x: [op(x, 2, "NHWC") for op in (F.channel_shuffle, F.pixel_shuffle, F.pixel_unshuffle)],
    f(N, 4, 6, 8),
)
case(
    "temporal_shift",
    lambda x: [F.temporal_shift(x, 3, 0.25), F.temporal_shift(x, 2, 0.3, data_format="NHWC")],
    f(6, 8, H, 10),
)

# Windows and indices
case("slice", lambda x: [x[0], x[:, 1:-1], x[..., -1], x[:, 2:100, :7], x[-1, -3:, 1], x[:, 4:2]], f(N, H, W))
case("slice by sizes", lambda x: [x[:, : (n := paddle.shape(x)[1] // 2)], x[:, n:], x[:, n]], f(N, H))
case("slice by data", lambda x, at: [x[:, at[0]], x[:, : at[1]] * 2, x[:, at[0] :]], f(N, H), i(2, low=0, high=5))
case(
    "strided_slice",
    lambda x: [x[:, ::2], x[:, ::-1], x[:, 4:0:-2, 1::3], x[:, -2::-3], x[:, 7:-1:-1], x[:, 3:-30:-1]],
    f(N, H, W),
)
case(
    "set_value",
    lambda x: [assigned(x, at, 1.5) for at in (0, np.s_[:, 1:3], np.s_[..., ::2], np.s_[-1, ::-2, 1])],
    f(N, H, W),
)
case(
    "set_value tensor",
    lambda x, v: [assigned(x, at, v) for at in (np.s_[:, 1, :3], np.s_[0, None, 1:3, 4:1:-1])],
    f(N, H, W),
    f(3),
)
case("set_value none", lambda x, v: assigned(x, np.s_[0, 1:3, None, :3], v), f(N, H, W), f(2, 1, 3))
case("gather", lambda x, at: [paddle.gather(x, at, 1), paddle.gather(x, at[0], 1)], f(N, H), i(W, low=0, high=5))
case(
    "gather_nd", lambda x, at: [paddle.gather_nd(x, at), paddle.gather_nd(x, at[0, 0])], f(H, W, 2), i(N, 3, 2, high=5)
)
case(
    "along an axis",
    lambda x, at: [paddle.take_along_axis(x, at, 1, False), paddle.index_sample(x, at.abs())],
    f(N, H),
    i(N, 3, low=-4, high=5),
)
case(
    "embedding",
    lambda at: [F.embedding(at, weight(6, 3)), F.embedding(at, weight(6, 3), padding_idx=2)],
    i(N, H, low=0),
)
case("masked_select", paddle.masked_select, f(N, H), b(N, H))
case(
    "index_put",
    lambda x, at, v: [paddle.index_put(x, [at], v, add) for add in (False, True)],
    f(H, 3),
    given([3, -1, 0]),
    f(3, 3),
)
case("index_put repeats", lambda x, at, v: paddle.index_put(x, [at, at], v, True), f(H, W), i(N, low=0, high=3), f(N))
case("index_put mask", lambda x: [assigned(x, x > 0, 0.5), assigned(x, x[:, 0] > 0, 2.0)], f(N, H))
case(
    "put_along_axis",
    lambda x, at, v: [C.put_along_axis(x, at, v, 1, *how) for how in [("assign", True), ("add", True), ("add", False)]],
    *(f(2, H), given([[0, 3], [-1, 1]]), f(2, 2)),
)
case("scatter_nd_add", paddle.scatter_nd_add, f(H, 3), i(N, 1, low=0, high=3), f(N, 3))
case("index_add", lambda x, at, v: paddle.index_add(x, at, 1, v), f(N, H), given([1, -1, 1]), f(N, 3))
case("scatter", paddle.scatter, f(H, 2), given([3, 0]), f(2, 2))
case("scatter sums", partial(paddle.scatter, overwrite=False), f(H, 2), given([3, 0, 3]), f(3, 2))

# Reductions and products
for name in ("sum", "mean", "max", "min", "amax", "amin", "prod", "logsumexp"):
    op = getattr(paddle, name)
    case(name, lambda x, op=op: [op(x), op(x, -1), op(x, [0, 2], keepdim=True)], f(N, H, 3, low=0.8, high=1.2))
case(
    "sum of integers",
    lambda x, y: [x.sum(1), y.sum(), x.sum(0, "float32"), x.cumsum(1), x.max(0)],
    i(N, H, dtype=torch.int32),
    b(N),
)
case("sum of bytes", lambda x: x.sum(1), i(N, H, low=0, high=10, dtype=torch.uint8))
case("spread", lambda x: [x.var(1), x.std(1, False, True), F.normalize(x)], f(N, H))
case("all and any", lambda x: [x.all(), x.all(1), x.any([0, 1], True), x.any(-1)], b(N, 2, 2))
case(
    "p_norm",
    lambda x: (
        [paddle.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, 3, INF, -INF)]
        + [paddle.linalg.vector_norm(x, keepdim=True)]
    ),
    f(N, H),
)
case(
    "cumsum",
    lambda x: [
        x.cumsum(),
        x.cumsum(0),
        *(C.cumsum(x, -1, False, *how) for how in [(True, False), (True, True), (False, True)]),
    ],
    f(N, H),
)
case(
    "matmul",
    lambda x, y, v: [x @ y, paddle.matmul(y, x, True, True), paddle.bmm(x, y), x @ v, paddle.matmul(v, y, True)],
    f(N, H, 4),
    f(N, 4, W),
    f(4),
)
case(
    "linear",
    lambda x: [
        F.linear(x, weight(4, 3), weight(3)),
        C.linear_v2(x, weight(4, 3), weight(3), False),
        paddle.addmm(x, x, weight(4, 4), 0.5, 2),
        paddle.dot(x, x),
    ],
    f(N, 4),
)
case(
    "einsum", lambda x, y: [paddle.einsum("bik,bkj->bji", x, y), paddle.einsum("...k->...", x)], f(N, H, 4), f(N, 4, W)
)
case("attention", lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True, training=False), f(N, H, 2, 4))

# Convolutions
for padding in (1, [2, 0], [1, 0, 0, 2], "SAME", "VALID"):
    case(
        f"conv {padding}", lambda x, p=padding: F.conv2d(x, weight(6, 2, 3, 2), weight(6), [2, 1], p, [1, 2], 2), IMAGE
    )
    case(
        f"deconv {padding}",
        lambda x, p=padding: F.conv2d_transpose(x, weight(4, 3, 3, 2), None, [2, 1], p, groups=2),
        IMAGE,
    )
case("conv last", lambda x: F.conv2d(x, weight(3, 4, 3, 3), padding=1, data_format="NHWC"), LAST)
case("conv 1d", lambda x: F.conv1d(x, weight(3, 4, 3), padding=1), f(N, 4, H))
case(
    "conv 3d",
    lambda x: [
        F.conv3d(x, weight(3, 2, 2, 3, 3), padding=1),
        F.conv3d_transpose(x, weight(2, 3, 2, 3, 3), stride=2, padding=1),
    ],
    VOLUME,
)
case(
    "deconv 3d sized",
    lambda x: F.conv3d_transpose(x, weight(2, 1, 3, 3, 3), stride=2, output_size=[6, 7, 8]),
    f(N, 2, 2, 3, 3),
)
case(
    "depthwise",
    lambda x: [
        C.depthwise_conv2d(x, weight(4, 1, 3, 3), [1, 1], [1, 1], "EXPLICIT", 4, [1, 1], "NCHW"),
        C.depthwise_conv2d_transpose(x, weight(4, 1, 3, 3), [2, 2], [1, 1], [], [], "EXPLICIT", 4, [1, 1], "NCHW"),
    ],
    IMAGE,
)
case(
    "deconv longer",
    lambda x: F.conv2d_transpose(x, weight(4, 2, 3, 3), None, 2, 1, output_padding=1, dilation=2),
    IMAGE,
)
case(
    "deconv sized", lambda x: F.conv2d_transpose(x, weight(4, 2, 3, 3), None, 2, 1, output_size=[10, 11]), f(N, 4, 5, 6)
)
case("unfold", lambda x: F.unfold(x, [2, 3], [2, 1], [1, 0, 2, 1], [1, 2]), f(N, 2, 7, 8))
case(
    "deformable",
    lambda x, offset, mask: [
        V.deform_conv2d(x, offset, weight(6, 2, 3, 3), None, 1, 1, 1, 2, 2, m) for m in (mask, None)
    ],
    IMAGE,
    f(N, 36, H, W),
    f(N, 18, H, W),
)


def recurrent(x, start, mode, layers, ways):
    gates = {"LSTM": 4, "GRU": 3}.get(mode, 1) * 2
    widths = [3 if layer == 0 else 2 * ways for layer in range(layers) for _ in range(ways)]
    matrices = [weight(gates, size) * (n + 1) / 2 for n, width in enumerate(widths) for size in (width, 2)]
    biases = [weight(gates) + n / 8 for n in range(len(matrices))]
    state = [start, start * 0.5] if mode == "LSTM" else [start]
    unused = paddle.zeros([1], "uint8")
    y, _, last = C.rnn(x, state, matrices + biases, None, unused, 0.0, ways == 2, 3, 2, layers, mode, 0, True)
    return y, last


for mode, layers, ways in [("LSTM", 2, 2), ("GRU", 1, 2), ("RNN_TANH", 2, 1), ("RNN_RELU", 1, 1)]:
    case(mode, partial(recurrent, mode=mode, layers=layers, ways=ways), f(H, N, 3), f(layers * ways, N, 2))

# Pooling
for name, settings in {
    "plain": {"kernel_size": 3, "stride": 2, "padding": 1},
    "ceil": {"kernel_size": [3, 2], "stride": 2, "padding": [1, 0], "ceil_mode": True},
    "same": {"kernel_size": 3, "stride": 2, "padding": "SAME"},
    "uneven": {"kernel_size": 3, "stride": 1, "padding": [0, 2, 1, 0]},
}.items():
    case(
        f"pool {name}",
        lambda x, s=settings: [F.max_pool2d(x, **s), *(F.avg_pool2d(x, **s, exclusive=e) for e in (True, False))],
        IMAGE,
    )
case("pool past the end", lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True), f(N, 2, 5, 7))
case(
    "pool a short axis",
    lambda x: [F.max_pool2d(x, 3, 2), *(F.avg_pool2d(x, [3, 2], exclusive=e) for e in (True, False))],
    f(N, 2, 2, W),
)
case(
    "pool a dynamic axis shorter than the window",
    lambda x: [
        F.max_pool2d(x, 3, 2),
        F.avg_pool2d(x, 3, 2),
        F.max_pool2d(x, 2, 1),
        F.max_pool2d(x, 4, 2, ceil_mode=True),
    ],
    f(1, 2, Axis((7, 1, 2)), 5),
)
case(
    "pool windows wholly past the edge",
    lambda x: [
        F.avg_pool2d(x, *window, ceil_mode=True, exclusive=e)
        for window in [(1, 3, 0), (2, 3, 1)]
        for e in (True, False)
    ],
    f(1, 2, H, 4),
)
case("pool last", lambda x: [F.max_pool2d(x, 2, data_format="NHWC"), F.adaptive_avg_pool2d(x, 1, "NHWC")], LAST)
case("pool 3d", lambda x: [F.max_pool3d(x, 2), F.avg_pool3d(x, 3, 2, 1), F.adaptive_avg_pool3d(x, 1)], VOLUME)
case("pool adaptive", lambda x: [F.adaptive_avg_pool2d(x, [3, 2]), F.adaptive_max_pool2d(x, [3, 2])], f(N, 2, 7, 8))
case("pool adaptive sizes", lambda x: [F.adaptive_avg_pool2d(x, [3, 2]), F.adaptive_max_pool2d(x, 1)], IMAGE)
case(
    "pool global",
    lambda x: C.pool2d(x, [2, 2], [1, 1], [0, 0], False, True, "NCHW", "max", True, False, "EXPLICIT"),
    IMAGE,
)

# Normalization
case("batch_norm", lambda x: F.batch_norm(x, weight(4), weight(4).abs() + 1, weight(4), weight(4), epsilon=0.01), IMAGE)
case("batch_norm last", lambda x: F.batch_norm(x, weight(4), weight(4).abs() + 1, data_format="NHWC"), LAST)
case(
    "layer_norm",
    lambda x: [F.layer_norm(x, [3, 4], weight(12), weight(12), epsilon=0.001), F.layer_norm(x, 4)],
    f(N, 3, 4),
)
case(
    "group_norm",
    lambda x: [
        F.group_norm(x, 2, weight=weight(4), bias=weight(4)),
        F.instance_norm(x),
        F.instance_norm(x, weight=weight(4), bias=weight(4)),
    ],
    IMAGE,
)
case("group_norm last", lambda x: F.group_norm(x, 2, weight=weight(4), data_format="NHWC"), LAST)
case(
    "affine_channel",
    lambda x: [C.affine_channel(x, weight(4), weight(4), layout) for layout in ("NCHW", "NHWC")],
    f(N, 4, H, 4),
)
case(
    "dropout",
    lambda x: [F.dropout(x, 0.3, training=False, mode=m) for m in ("upscale_in_train", "downscale_in_infer")],
    f(N, 4),
)

# Resizing
for name, settings in {
    "nearest": {"mode": "nearest"},
    "centres": {"mode": "bilinear"},
    "corners": {"mode": "bilinear", "align_corners": True},
    "asymmetric": {"mode": "bilinear", "align_mode": 1},
    "cubic": {"mode": "bicubic"},
}.items():
    case(
        f"resize {name}",
        lambda x, s=settings: [F.interpolate(x, size, **s) for size in ([13, 4], [1, 7])],
        f(2, 2, H, W),
    )
    case(
        f"rescale {name}",
        lambda x, s=settings: [F.interpolate(x, scale_factor=by, **s) for by in (2, [1.5, 0.75])],
        f(2, 2, H, W),
    )
case(
    "resize nearest corners",
    lambda x: C.nearest_interp(x, None, None, None, "NCHW", -1, 13, 4, [], "nearest", True, 1),
    IMAGE,
)
case(
    "resize by sizes",
    lambda x, y: [F.interpolate(x, size, mode="bilinear") for size in (paddle.shape(y), [paddle.shape(y)[0] * 2, 3])],
    f(N, 2, 4, 5),
    f(H, W),
)
for mode in ("bilinear", "bicubic"):
    case(
        f"resize {mode} to one",
        lambda x, y, m=mode: F.interpolate(x, [paddle.shape(y)[0], 3], mode=m),
        f(1, 2, 4, 5),
        f(N),
    )
for mode in ("nearest", "bilinear", "bicubic"):  # which adds a pixel at some of the sizes tried, and not at others
    case(f"rescale {mode} by little", partial(F.interpolate, scale_factor=1.125, mode=mode), f(1, 2, H, W))
    case(f"rescale {mode} by too little", partial(F.interpolate, scale_factor=1.1, mode=mode), f(1, 2, 5, 6))
case("resize last", partial(F.interpolate, scale_factor=2, data_format="NHWC"), LAST)
case(
    "resize 1d",
    lambda x: [F.interpolate(x, [n], mode="linear", align_mode=m, data_format="NCW") for m in (0, 1) for n in (7, 1)],
    f(N, 2, H),
)
case(
    "resize 3d",
    lambda x: [F.interpolate(x, size, mode="trilinear", data_format="NCDHW") for size in ([3, 7, 4], [1, 7, 1])],
    VOLUME,
)
for mode, padding, corners in [
    ("bilinear", "zeros", True),
    ("bilinear", "reflection", False),
    ("nearest", "border", False),
]:
    case(
        f"grid_sample {padding}",
        partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=corners),
        IMAGE,
        f(N, 3, 5, 2, low=-1.5, high=1.5),
    )

# Detection
case(
    "anchor_generator",
    lambda x: C.anchor_generator(x, [32.0, 64.0], [0.5, 1.0, 2.0], [0.1, 0.1, 0.2, 0.2], [16.0, 8.0], 0.5),
    IMAGE,
)
case(
    "yolo_box",
    lambda x, size: V.yolo_box(x, size, [10, 13, 16, 30], 2, 0.3, 32, scale_x_y=1.05),
    f(N, 14, H, W, low=-1.5, high=1.5),
    i(N, 2, low=20, high=40, dtype=torch.int32),
)
case(
    "yolo_box iou",
    lambda x, size: V.yolo_box(x, size, [10, 13, 16, 30], 2, 0.3, 32, False, iou_aware=True, iou_aware_factor=0.4),
    f(N, 16, 4, 4),
    i(N, 2, low=20, high=40, dtype=torch.int32),
)
BOXES = given([[1.3, 0.6, 9.1, 7.2], [-9, -8.1, 40.3, 33], [2.2, 2.1, 2.6, 2.9], [3.1, 0.2, 15.7, 19.4]])
for samples, aligned in [(2, True), (-1, True), (-1, False)]:
    case(
        f"roi_align {samples} {aligned}",
        partial(V.roi_align, output_size=(2, 3), spatial_scale=0.5, sampling_ratio=samples, aligned=aligned),
        f(2, 3, H, W),
        BOXES,
        given([1, 3], torch.int32),
    )
