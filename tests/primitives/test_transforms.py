import pytest
import torch
import torch.nn.functional as F

import workbench as wb
from tests.primitives import opinfo
from tests.support import assert_same
from workbench import primitives as P
from workbench.graph.program import op_name

# One for each lowering rule with logic of its own, and some that go through PyTorch's decompositions.
OPS = """
abs acos amax atan2 cat cdist clamp constant_pad_nd cumsum diagonal div.floor_rounding fmax hypot index_add index_put
kthvalue linalg.vector_norm log_softmax logaddexp masked_fill masked_scatter matmul max.reduction_with_dim pow prod
remainder repeat roll scatter_add scatter_reduce.amax scatter_reduce.mean select_scatter sort std topk tril unfold
diagonal_scatter var_mean __getitem__
"""
LAYERS = """
adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d batch_norm bilinear conv2d conv_transpose2d cross_entropy elu gelu
group_norm hardswish interpolate.bilinear layer_norm logsigmoid max_pool2d pad.circular pad.reflect pad.replicate
softplus
"""
ENTRIES = OPS.split() + [f"nn.functional.{name}" for name in LAYERS.split()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("entry", ENTRIES)
def test_lowered_ops_have_autograds_gradient(entry):
    assert opinfo.compare(entry) > 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "entry",
    [
        *("abs", "amax", "clamp_min", "linalg.vector_norm", "pow", "sinc", "special.xlog1py", "std_mean", "xlogy"),
        *(f"nn.functional.{name}" for name in ("binary_cross_entropy", "hardswish", "normalize", "relu6")),
    ],
)
def test_zeros_and_ties_have_autograds_gradient(entry):
    assert opinfo.compare(entry, at_corners=True) > 0


def primitives(graph):
    return [op.primitive for op in graph.ops]


def targets(graph):
    return [op_name(node.target) for node in P.raise_to_aten(graph).ops]


def test_lowering_gives_each_node_a_value_of_its_own():
    conversion = wb.open(lambda x: (x.clone().reshape(-1, 3) + 1).topk(2), torch.randn(2, 3), {"x": {0: (1, 2, 9)}})
    graph = P.lower(conversion, concrete=True)
    evaluator = P.Evaluator(graph, graph.examples)
    for node, value in conversion.program.walk(graph.examples):
        if isinstance(value, torch.Tensor):
            assert (graph.results[node.name].name, graph.results[node.name].shape) == (node.name, value.shape)
            assert_same(evaluator[graph.results[node.name]], value)
    assert str(P.lower(conversion).outputs[0].spec) == "float32[s0, 2]"


def test_a_causal_mask_stays_a_constant():
    graph = P.lower(wb.open(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), torch.randn(1, 4, 2)))
    mask = next(op for op in graph.ops if op.primitive == "select").inputs[0]
    assert mask.is_constant
    assert_same(P.Evaluator(graph)[mask], torch.ones(1, 4, 4, dtype=torch.bool).tril())


def test_zeros_are_symbolic_and_dead_ops_go():
    graph = P.trace(lambda x, y: P.exp(x) * P.sin(y) + P.tanh(y), (torch.randn(3), torch.randn(3)))
    forward = P.linearize(graph, "x")
    assert [op.primitive for op in forward.ops if op.origin.phase == "tangent"] == ["mul", "mul"]
    assert primitives(P.linear_transpose(forward)) == ["exp", "sin", "mul", "mul"]


def test_a_linear_graph_of_ones_own_transposes():
    x, matrix, dy = torch.randn(2, 3), torch.randn(3, 4), torch.randn(4)
    graph = P.trace(lambda x, matrix: P.reduce(P.matmul(x, P.exp(matrix)), 0), (x, matrix))
    assert_same(P.linear_transpose(graph, "x")(matrix, dy), ((matrix.exp() @ dy).expand(2, 3),))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x, "multiplies two variables"),
        (lambda x: x + 1, "nor known to be zero"),
        (lambda x: 1 / x, "divides by a variable"),
        (P.tanh, "linearize the graph first"),
        (lambda x: P.reduce(x, op="max"), "takes the max"),
    ],
)
def test_a_graph_that_is_not_linear_is_refused(function, reason):
    with pytest.raises(wb.ConversionError, match=reason):
        P.linear_transpose(P.trace(function, torch.randn(3)))


def test_raising_makes_no_copies_for_broadcasts():
    graph = P.lower(wb.open(torch.nn.LayerNorm(4), torch.randn(2, 3, 4)))
    assert "broadcast" in primitives(graph)
    assert "aten.expand.default" not in targets(P.linear_transpose(P.linearize(graph)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: x.max(-1).values,
        lambda x: x.topk(2).values,
        lambda x: x[:, :, [0, 0, 2]],
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    ],
)
def test_structure_spares_the_adding_scatter(function):
    x = torch.randn(1, 2, 5, 5)
    gradient = P.linear_transpose(P.linearize(P.lower(wb.open(function, x))))
    assert not {"aten.scatter_add.default", "aten.index_add.default"} & set(targets(gradient))
    dy = torch.randn_like(function(x))
    assert_same(wb.open(gradient).emulate(x, dy), torch.func.vjp(function, x)[1](dy))
