"""`wb.jvp` and `wb.vjp` against `torch.func`."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import workbench as wb
from tests.support import assert_same, runner
from workbench import primitives as P
from workbench.graph.program import origin

EXACT = {"rtol": 0, "atol": 1e-10}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


@pytest.fixture(autouse=True)
def _attention_with_a_forward_derivative():
    with sdpa_kernel(SDPBackend.MATH):
        yield


class LastState(nn.Module):
    def __init__(self, model, argument="pixel_values"):
        super().__init__()
        self.model, self.argument = model, argument

    def forward(self, x):
        return self.model(**{self.argument: x}).last_hidden_state


def resnet(widths=(64, 128, 256, 512), depths=(2, 2, 2, 2)):
    """By default ResNet-18."""
    config = transformers.ResNetConfig(
        embedding_size=widths[0], hidden_sizes=list(widths), depths=list(depths), layer_type="basic"
    )
    model = LastState(transformers.ResNetModel(config))
    model(torch.randn(2, 3, 64, 64))  # gives batch norm statistics of its own
    return model.eval(), torch.randn(2, 3, 40, 40)


def bert():
    return LastState(
        transformers.BertModel(transformers.BertConfig(vocab_size=9, **SMALL)), "inputs_embeds"
    ).eval(), torch.randn(2, 7, 32)


def vit():
    model = transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=4, **SMALL))
    return LastState(model).eval(), torch.randn(2, 3, 16, 16)


def tanh_network():
    return nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)), torch.randn(5, 3)


def raised(conversion, *inputs):
    """Runs the raised graph in PyTorch, in the inputs' own precision."""
    return tuple(conversion.program.run(conversion.program.signature.bind(inputs, {})))


def check_both_modes(conversion, function, x):
    dx, y = torch.randn_like(x), function(x)
    dy = torch.randn_like(y)
    assert_same(raised(wb.jvp(conversion), x, dx), torch.func.jvp(function, (x,), (dx,)), **EXACT)
    assert_same(raised(wb.vjp(conversion), x, dy), torch.func.vjp(function, x)[1](dy), **EXACT)


@pytest.mark.parametrize("build", [resnet, bert, vit])
def test_models_match_in_float64_at_another_batch(build):
    model, x = build()
    conversion = wb.open(model.double(), x.double(), {"x": {0: (1, 2, 4)}})
    x = torch.cat([x, x[:1] + 1]).double()
    check_both_modes(conversion, model, x)

    weights, dy = dict(model.named_parameters()), torch.randn_like(model(x))
    [expected] = torch.func.vjp(lambda weights: torch.func.functional_call(model, weights, x), weights)[1](dy)
    assert_same(raised(wb.vjp(conversion, model.parameters()), x, dy), tuple(expected.values()), **EXACT)


def test_a_paddle_model_matches_in_float64():
    paddle = pytest.importorskip("paddle")
    paddle.seed(0)
    layers = paddle.nn
    model = layers.Sequential(
        *(layers.Conv2D(3, 4, 3, padding=1), layers.BatchNorm2D(4), layers.ReLU(), layers.MaxPool2D(2)),
        *(layers.Flatten(), layers.Linear(64, 8), layers.LayerNorm(8), layers.GELU(), layers.Linear(8, 3)),
        layers.Softmax(),
    )
    model.to(dtype="float64").eval()
    x, dy = torch.randn(2, 3, 8, 8).double(), torch.randn(2, 3).double()
    conversion = wb.open(model, x)
    check_both_modes(conversion, lambda x: raised(conversion, x)[0], x)

    theirs = paddle.to_tensor(x.numpy(), stop_gradient=False)
    [expected] = paddle.grad(model(theirs), theirs, paddle.to_tensor(dy.numpy()))
    assert_same(raised(wb.vjp(conversion), x, dy), (torch.from_numpy(expected.numpy()),), **EXACT)


def test_second_and_third_derivatives():
    model, x = tanh_network()
    model, x = model.double(), x.double()
    ones, u, v = torch.ones(5, 1).double(), torch.randn_like(x), torch.randn_like(x)
    gradient = wb.vjp(wb.open(model, x))

    def hessian_times(x, v):
        return torch.func.jvp(torch.func.grad(lambda x: model(x).sum()), (x,), (v,))[1]

    second = wb.jvp(gradient, "input")
    assert_same(raised(second, x, ones, v)[1], hessian_times(x, v), **EXACT)
    assert_same(raised(wb.vjp(gradient, "input"), x, ones, v)[0], hessian_times(x, v), **EXACT)
    third = torch.func.jvp(lambda x: hessian_times(x, v), (x,), (u,))[1]
    assert_same(raised(wb.jvp(second, "input"), x, ones, v, u)[3], third, **EXACT)


def test_a_hessian_vector_product_in_the_weights():
    model, x = tanh_network()
    model, x, ones = model.double(), x.double(), torch.ones(5, 1).double()
    weights = list(model.parameters())
    directions = [torch.randn_like(each) for each in weights]
    slopes = torch.autograd.grad(model(x), weights, ones, create_graph=True)
    expected = torch.autograd.grad(slopes[:-1], weights, directions[:-1], materialize_grads=True)
    curvature = wb.jvp(wb.vjp(wb.open(model, x), weights), weights)
    assert_same(raised(curvature, x, ones, *directions)[len(weights) :], expected, **EXACT)


def laplacian_of(model, x):
    curvature = P.lower(wb.jvp(wb.vjp(wb.open(model, x, {"input": {0: (1, 5, 64)}})), "input"))

    def laplacian(x):
        ones, zeros = P.fill_const([x.shape[0], 1], 1, x.dtype), P.fill_const(x.shape, 0, x.dtype)
        along = [P.set_value(zeros, 1, [1], [i], [i + 1]) for i in range(3)]
        return P.reduce(sum(curvature(x, ones, e)[1] * e for e in along), 1)

    return wb.open(P.trace(laplacian, x, {"x": {0: (1, 5, 64)}}))


def hessian_traces(model, x):
    return torch.func.vmap(torch.func.hessian(lambda x: model(x)[0]))(x).diagonal(0, 1, 2).sum(1)


def test_the_laplacian_in_float64():
    model, x = tanh_network()
    assert_same(
        raised(laplacian_of(model.double(), x.double()), x.double()), (hessian_traces(model, x.double()),), **EXACT
    )


def test_the_laplacian_as_an_engine(backend):
    model, x = tanh_network()
    run, device = runner(laplacian_of(model, x), backend)
    x = torch.randn(33, 3)
    assert_same(run(x.to(device)), hessian_traces(model, x), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "dynamic"),
    [
        (lambda: resnet([8, 16], [1, 1]), {0: (1, 2, 4), 2: (32, 40, 48), 3: (32, 40, 48)}),
        (bert, {0: (1, 2, 4), 1: (2, 7, 16)}),
    ],
    ids=["resnet", "bert"],
)
def test_gradients_as_engines_at_other_sizes(backend, build, dynamic):
    model, x = build()
    weight = [each for each in model.parameters() if each.ndim > 1][-3]
    run, device = runner(wb.vjp(wb.open(model, x, {"x": dynamic}), ["x", weight]), backend)
    for change in (-1, 8):
        other = torch.randn(
            [min(size + change, dynamic[axis][2]) if axis in dynamic else size for axis, size in enumerate(x.shape)],
            requires_grad=True,
        )
        dy = torch.randn_like(y := model(other))
        expected = torch.autograd.grad(y, [other, weight], dy)
        assert_same(run(other.detach().to(device), dy.to(device)), expected, rtol=1e-3, atol=1e-4)


def test_half_precision_is_kept_and_norms_stay_in_float32(backend):
    """The squares of these inputs overflow float16."""
    model, x = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16)), 1000 * torch.randn(4, 16)
    gradient, dy = wb.vjp(wb.open(model, x, precision="fp16")), 100 * torch.randn(4, 16)
    run, device = runner(gradient, backend)
    [expected] = torch.func.vjp(model, x)[1](dy)
    error = (run(x.to(device), dy.to(device))[0].cpu() - expected).norm() / expected.norm()
    assert 1e-5 < error < 3e-3


@pytest.mark.parametrize("function", [torch.mean, torch.amax, lambda x: (x / x.shape[0]).sum()])
def test_a_count_past_the_range_of_a_half(function):
    x, dy = torch.ones(70_000).half(), torch.tensor(1000).half()
    gradient = wb.vjp(wb.open(lambda x: function(x), x, {"x": {0: (2, 70_000, 90_000)}}))
    assert_same(gradient.emulate(x, dy), (torch.full_like(x, 1000 / 70_000),))


def test_attention_is_scaled_before_a_half_overflows():
    def attend(q):
        return nn.functional.scaled_dot_product_attention(q, q, q)

    q, dy = (torch.randn(1, 1, 4, 64) * 50).half(), torch.randn(1, 1, 4, 64).half()
    assert_same(wb.vjp(wb.open(attend, q)).emulate(q, dy), torch.func.vjp(attend, q)[1](dy), rtol=1e-2, atol=1e-2)


def test_signatures_cover_the_floats_only():
    def model(x, index, scale):
        return {"picked": x[index] * scale, "best": x.argmax(), "same": x}

    x, index, scale = torch.randn(4), torch.tensor([1, 1, 3]), torch.tensor(2.0)
    conversion = wb.open(model, (x, index, scale))
    forward, backward = wb.jvp(conversion), wb.vjp(conversion, keep_outputs=True)
    assert not forward.steps
    assert list(forward.program.examples) == ["x", "index", "scale", "d_x", "d_scale"]
    outputs, dx = tuple(model(x, index, scale).values()), torch.randn(4)
    assert_same(forward.emulate(x, index, scale, dx, torch.tensor(1.0)), (*outputs, dx[index] * 2 + x[index], dx))
    gradients = torch.tensor([0.0, 4, 0, 2]) + dx, x[index].sum()
    assert_same(backward.emulate(x, index, scale, torch.ones(3), dx), (*outputs, *gradients))


def test_a_tied_weight_goes_by_either_name():
    model = nn.Sequential(nn.Embedding(5, 3, padding_idx=0), nn.Linear(3, 5))
    model[1].weight, tokens, dy = model[0].weight, torch.tensor([0, 2, 2]), torch.randn(3, 5)
    conversion = wb.open(model, tokens)
    expected = torch.autograd.grad(model(tokens), model[0].weight, dy)
    for name in ("0.weight", "1.weight"):
        assert_same(wb.vjp(conversion, name).emulate(tokens, dy), expected)
    with pytest.raises(wb.InputError, match="no floating-point input"):
        wb.vjp(conversion)
    with pytest.raises(wb.InputError, match="only floating-point"):
        wb.vjp(conversion, "input")
    with pytest.raises(wb.InputError, match=r"Did you mean '1\.bias'"):
        wb.vjp(conversion, "1.bais")


def test_derived_ops_remember_their_origin():
    model, x = tanh_network()
    conversion = wb.open(model, x)
    origins = [origin(node) for node in wb.vjp(conversion).program.ops]
    assert {each.phase for each in origins if each.derived_from == "tanh"} == {"forward", "backward"}
    for each in origins:
        source = origin(conversion.program.nodes[each.derived_from])
        assert (each.module, each.source) == (source.module, source.source)


def test_an_op_with_no_derivative_is_named_only_where_one_must_pass():
    def model(x, y):
        return torch.linalg.inv(x) @ y + torch.linalg.inv(y).detach()

    x, y, dy = torch.randn(3, 3, 3)
    conversion = wb.open(model, (x, y))
    with pytest.raises(
        wb.ConversionError, match=r"(?s)linalg_inv = aten.linalg_inv.*test_derivatives.py.*inv\(x\)"
    ) as caught:
        wb.vjp(conversion)
    assert caught.value.step == "linalg_inv"
    assert_same(raised(wb.vjp(conversion, "y"), x, y, dy), (x.inverse().T @ dy,))


@torch.library.custom_op("derivatives_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)


def test_a_lowering_rule_gives_a_custom_op_its_derivative():
    x = torch.randn(3)
    conversion = wb.open(lambda x: cube(x), x)
    with pytest.raises(wb.ConversionError, match=r'lowers\("derivatives_test.cube.default"\)'):
        wb.vjp(conversion)
    P.lowers("derivatives_test.cube")(lambda x: x * x * x)
    assert_same(wb.vjp(conversion).emulate(x, torch.ones(3)), (3 * x**2,))


def without_gradient(x):
    with torch.no_grad():
        scale = x.sin()
        with torch.enable_grad():
            growth = x.exp()
    return scale * growth * x.sin()


def checkpointed(x):
    return checkpoint(without_gradient, x, use_reentrant=True) + checkpoint(torch.cos, x, use_reentrant=False)


def distances(x):
    """Each point is at distance 0 from itself, where a square root has no slope."""
    return (x[:, None] - x).norm(dim=-1)


def masked(x):
    return (x[x > 0].sqrt() * 2).sum()


def first_few(x):
    return x[: (x[:, 0] > 0).sum().item()].sin().sum()


@pytest.mark.parametrize("function", [without_gradient, checkpointed, distances, masked, first_few])
def test_gradients_follow_autograd(function):
    x = torch.randn(6, 3, requires_grad=True)
    dy = torch.randn_like(y := function(x))
    y.backward(dy)
    assert_same(wb.vjp(wb.open(function, x)).emulate(x, dy), (x.grad,))


@pytest.mark.parametrize("in_inference_mode", [False, True])
@pytest.mark.parametrize("forward", [lambda x: x, torch.round, lambda x: (x > 0).float()])
def test_a_function_with_its_own_backward_is_refused(forward, in_inference_mode):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return forward(x)

        @staticmethod
        def backward(context, gradient):
            return -gradient

    with torch.inference_mode(in_inference_mode):
        c = wb.open(lambda x: Reversed.apply(x) * 2, torch.randn(3))
    # Where `forward` returns its input, the only op comes after it has ended, so the source line names the function.
    with pytest.raises(wb.ConversionError, match=r"Reversed, which has its own backward|own backward.\n.*Reversed"):
        wb.vjp(c)


@pytest.mark.parametrize("opened", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x)])
@pytest.mark.parametrize(
    ("name", "hook"),
    [
        (r"1 \(Identity\)", lambda m: m[1].register_full_backward_hook(lambda _, into, out: (-into[0],))),
        (r"1 \(Identity\)", lambda m: m[1].register_full_backward_pre_hook(lambda _, out: (-out[0],))),
        ("0.weight", lambda m: m[0].weight.register_hook(torch.neg)),
    ],
)
def test_a_backward_hook_is_refused_until_it_is_removed(opened, name, hook):
    model, x, dy = nn.Sequential(nn.Linear(3, 2), nn.Identity()), torch.randn(4, 3), torch.randn(4, 2)
    handle = hook(model)
    c = wb.open(opened(model), x)
    for derivative in (wb.vjp, wb.jvp):
        with pytest.raises(wb.ConversionError, match=f"{name} has a backward hook"):
            derivative(c)
    handle.remove()
    assert_same(wb.vjp(c).emulate(x, dy), (dy @ model[0].weight.detach(),))


def test_a_derivative_follows_its_weights_until_a_settled_branch_changes():
    model, x = nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    model.forward = lambda x: x * x * model.weight.clamp(max=2)
    c = wb.open(model, x)
    first = wb.vjp(c)
    second = wb.vjp(first, wrt="x")
    model.load_state_dict({"weight": x * 1.5})
    assert first.emulate(x, x)[0].item() == second.emulate(x, x, x)[0].item() == 3
    model.load_state_dict({"weight": x * 5})
    for stale in (first, second):
        with pytest.raises(wb.InputError, match="has changed since"):
            stale.emulate()
    assert wb.vjp(c).emulate(x, x)[0].item() == 4


def test_a_derivative_is_refused_once_its_settled_index_changes():
    model, x = nn.Module(), torch.tensor([1.0, 2, 3])
    model.register_buffer("index", torch.tensor([0, 0, 1]))
    model.forward = lambda x: x.index_select(0, model.index)
    gradient = wb.vjp(wb.open(model, x))
    model.load_state_dict(model.state_dict())
    assert gradient.emulate(x, x)[0].tolist() == [3, 3, 0]
    model.index.fill_(2)
    with pytest.raises(wb.InputError, match="has changed since"):
        gradient.emulate(x, x)


def test_what_cannot_be_differentiated_is_refused():
    with pytest.raises(wb.InputError, match="takes a conversion"):
        wb.vjp(nn.Tanh())
    with pytest.raises(wb.InputError, match="changes 'x' in place"):
        wb.vjp(wb.open(lambda x: x.mul_(2), torch.randn(3)))
    with pytest.raises(wb.ConversionError, match="complex"):
        wb.vjp(wb.open(lambda x: torch.fft.rfft(x).abs(), torch.randn(4)))


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.LSTM, {"bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"proj_size": 2, "bias": False}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_recurrent_layers_match_in_float64(layer, options):
    model, x = layer(3, 4, 2, **options).double(), torch.randn(3, 2, 3).double().requires_grad_()
    y, states = model(x)
    states = states if layer is nn.LSTM else [states]
    cotangents = [torch.randn_like(each) for each in (y, *states)]
    expected = torch.autograd.grad([y, *states], x, cotangents)
    assert_same(raised(wb.vjp(wb.open(model, x)), x, *cotangents), expected, **EXACT)


@pytest.mark.parametrize(
    ("mode", "shape", "dynamic"),
    [
        ("nearest", (1, 2, 6, 7), False),
        ("nearest", (1, 2, 6, 7), True),
        ("nearest", (1, 2, 6), False),
        ("nearest", (1, 1, 3, 4, 5), False),
        ("linear", (1, 2, 6), True),
        ("bilinear", (1, 2, 6, 30), False),
        ("trilinear", (1, 1, 3, 4, 12), False),
        ("bicubic", (1, 2, 6, 7), False),
    ],
)
def test_resizing_that_keeps_a_size(mode, shape, dynamic):
    """Against the model's own Jacobian. Autograd's is another for bicubic, and for nearest outside 2-D."""

    def model(x):
        return nn.functional.interpolate(x, scale_factor=1.125, mode=mode)

    ranges = {"x": dict.fromkeys(range(2, len(shape)), (2, 6, 20))} if dynamic else None
    conversion = wb.open(model, torch.randn(shape), ranges)
    forward, backward = wb.jvp(conversion), wb.vjp(conversion)
    for x in [torch.randn(shape), *[torch.randn(1, 2, *[17] * (len(shape) - 2))] * dynamic]:
        dx, dy = torch.randn_like(x), torch.randn_like(model(x))
        gradient = torch.stack([(model(each.view_as(x)) * dy).sum() for each in torch.eye(x.numel())]).view_as(x)
        assert_same(backward.emulate(x, dy), (gradient,), atol=1e-5, rtol=1e-5)
        assert_same(forward.emulate(x, dx)[-1], model(dx), atol=1e-5, rtol=1e-5)


def test_the_gradient_of_hypot_at_the_largest_float():
    x, y = torch.tensor([3e38, 1.0]), torch.tensor([1.0, 3e38])
    gradients = wb.vjp(wb.open(lambda x, y: torch.hypot(x, y), (x, y))).emulate(x, y, torch.full([2], 4.0))
    assert_same(gradients, (torch.tensor([4.0, 0]), torch.tensor([0, 4.0])))


def test_the_gradient_of_clamp_at_its_bounds_is_autograds():
    def clamped(x, low, high):
        return x.clamp(1, 2) + 2 * x.clamp(low, high) + 4 * x.clamp_min(low) + 8 * x.clamp_max(2)

    inputs = tuple(torch.tensor(each, requires_grad=True) for each in ([1.0, 2], [1.0, 1], [2.0, 2]))
    expected = torch.autograd.grad(clamped(*inputs), inputs, dy := torch.ones(2))
    assert_same(wb.vjp(wb.open(clamped, inputs)).emulate(*inputs, dy), expected)
