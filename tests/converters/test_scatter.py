import math

import pytest
import torch
import torch.nn.functional as F

import workbench as wb
from tests.support import check, moved, runner

REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def assigned(x, key, values):
    x = x.clone()
    x[key] = values
    return x


@pytest.mark.parametrize("edges", [9, 5000], ids=["compared", "sorted"])
def test_scatter_reduce(backend, edges):
    kinds = [(how, own) for i, how in enumerate(REDUCTIONS) for own in (True, False) if edges < 99 or own == i % 2]

    def model(x, index, source):
        return [x.scatter_reduce(1, index, source, how, include_self=own) for how, own in kinds]

    source = 1 + torch.randn(3, edges + 1) / 9
    source[0, 2] = math.nan
    check(model, (torch.randn(3, 600), torch.randint(edges // 9 + 2, (2, edges)), source), backend)


def test_integers_and_booleans_add_exactly(backend):
    def model(x, index, source):
        mean = x.scatter_reduce(0, index, source, "mean")
        return x.index_add(0, index, source, alpha=3), mean, (x > 0).index_put((index,), source > 0, accumulate=True)

    inputs = torch.randint(-9, 9, (2000,)), torch.randint(1500, (3000,)), torch.randint(-(2**40), 2**40, (3000,))
    check(model, inputs, backend)


def test_a_million_edges_keep_small_rows_accurate_and_nan_in_its_row(backend):
    index, source = torch.randint(50_000, (1_000_000,)), torch.rand(1_000_000, 1)
    index[:300_000] = 7
    source *= torch.where(index % 2 == 1, 1e8, 1e-8).unsqueeze(1)
    source[-1], source[-2] = math.nan, math.inf
    inputs = torch.zeros(50_000, 1), index, source
    conversion = wb.convert(lambda x, index, source: x.index_add(0, index, source), inputs)
    run, device = runner(conversion, backend)
    exact = inputs[0].double().index_add(0, index, source.double())
    torch.testing.assert_close(run(*moved(inputs, device)).cpu().double(), exact, rtol=1e-6, atol=0, equal_nan=True)
    assert max(math.prod(value.shape) for layer in conversion.network.layers for value in layer.outputs) < 1_100_000


def test_a_graph_of_any_size(backend):
    def propagate(x, edges):
        messages = x[edges[0]]
        return torch.zeros_like(x).scatter_add(0, edges[1].unsqueeze(1).expand_as(messages), messages)

    def graph(nodes, edges):
        return torch.randn(nodes, 4), torch.randint(nodes, (2, edges))

    dynamic = {"x": {0: (1, 100, 2000)}, "edges": {1: (0, 500, 20_000)}}
    check(propagate, graph(9, 30), backend, dynamic, [graph(1, 1), graph(5, 0), graph(2000, 20_000), graph(700, 4097)])


def test_halves_are_rounded_once(backend):
    inputs = torch.zeros(2).half(), torch.zeros(5000, dtype=torch.int64), torch.ones(5000).half()
    run, device = runner(wb.convert(lambda x, index, source: x.index_add(0, index, source), inputs), backend)
    assert run(*moved(inputs, device)).tolist() == [5000, 0]


def test_overwriting(backend):
    def model(x, index, source):
        return (
            x.scatter(-1, index, source),
            x.scatter(1, index, 2.5),
            (x > 0).scatter(1, index, True),
            x.index_copy(1, index[0], source[:, :2]),
            x.index_fill(1, index[1] - 5, -1),
            x.put(index + torch.tensor([[0], [-15]]), source[:2, :2]),
        )

    check(model, (torch.randn(3, 5), torch.tensor([[4, 1], [0, 3]]), torch.randn(3, 4)), backend)


@pytest.mark.parametrize("accumulate", [False, True])
def test_index_put_layouts(backend, accumulate):
    def model(x, a, b):
        def put(indices, *shape):
            values = x.flatten()[: math.prod(shape)].reshape(shape)
            return torch.ops.aten.index_put(x, indices, values, accumulate)

        return put([a, None, b], 2, 3, 4), put([None, a, b], 3, 1, 3), put([None, None, b], 1), put([a[:, 0]], 1, 1, 5)

    check(
        model, (torch.randn(3, 4, 5), torch.tensor([[-1], [0]]), torch.tensor([4, 0 if accumulate else 2, -5])), backend
    )


def test_assigning_through_a_mask_keeps_one_engine(backend):
    def model(x, values):
        rows = x[:, 0] > 0
        return assigned(x, x > 0, 0.5), assigned(x, rows, values[:2]), x.masked_scatter(rows[:, None], values)

    conversion = check(model, (torch.randn(4, 2), torch.randn(8)), backend, others=[(-torch.ones(4, 2), torch.ones(8))])
    assert len(conversion.build().pipeline.stages) == 1


def test_writing_through_views(backend):
    def model(x, row):
        x = x * 2
        x[1] = row
        x[:, 1::2] += 1
        x[-2:, :3].mul_(row[:3])
        x = x.diagonal_scatter(row[:4], 1)
        x.t()[0] -= 3
        return x

    check(model, (torch.randn(4, 5), torch.randn(5)), backend)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(backend, mode):
    def model(weight, index, offsets, shares):
        return (
            F.embedding_bag(index, weight, offsets, mode=mode, padding_idx=-1),
            F.embedding_bag(index, weight, offsets, mode=mode, include_last_offset=True),
            F.embedding_bag(index.reshape(-1, 3), weight, mode=mode),
            F.embedding_bag(index, weight, offsets, mode="sum", per_sample_weights=shares),
        )

    offsets = torch.cat([torch.tensor([0, 0]), torch.randint(3000, (400,)).sort().values, torch.tensor([3000])])
    check(model, (torch.randn(9, 4), torch.randint(9, (3000,)), offsets, torch.randn(3000)), backend)
