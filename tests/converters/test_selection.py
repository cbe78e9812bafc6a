import pytest
import torch

import workbench as wb
from tests.support import check, moved, runner

SELECTIONS = {
    "nonzero": lambda x: x.relu().nonzero(),
    "nonzero of a scalar": lambda x: x.sum().relu().nonzero(),
    "one-argument where": lambda x: torch.where(x > 0),
    "mask": lambda x: x[x > 0].exp(),
    "first hit, if any": lambda x: torch.outer(x[x > 0][:1], x[0]),
    "mask of rows": lambda x: x[x[:, 0] > 0] @ x.t(),
    "mask of columns": lambda x: x[:, x[0] > 0].sum(1),
    "mask beside an index": lambda x: x[x[:, 0] > 0, torch.tensor([1])],
    "masked_select": lambda x: x.masked_select(x[0] > 0).cumsum(0),
    "two selections of one length": lambda x: x[x > 0] * (x + 1)[x > 0],
    "a selection of a selection": lambda x: (y := x[x > 0])[y < 1],
    "sorted and joined": lambda x: torch.cat([x[x > 0].sort().values, x[0]]),
    "counted": lambda x: x * x[x > 0].shape[0],
    "written back": lambda x: x.index_put((x > 0,), x[x > 0].cumsum(0)),
    "added up": lambda x: x[0].index_add(0, (x > 0).nonzero()[:, 1], x[x > 0]),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_results_grow_and_vanish_with_the_data(backend, name):
    others = [torch.rand(3, 4) + 0.5, -torch.rand(3, 4), torch.eye(3, 4).flip(1) * (torch.arange(4) == 3)]
    check(SELECTIONS[name], torch.randn(3, 4), backend, others=others)


def test_dynamic_inputs(backend):
    dynamic = {"x": {0: (1, 4, 300), 1: (1, 4, 9)}}
    check(lambda x: (x > 0).nonzero() + 1, torch.randn(3, 4), backend, dynamic, [torch.randn(300, 9), torch.ones(1, 1)])


def test_a_long_mask(backend):
    check(lambda x: (x.relu().nonzero(), x.masked_scatter(x > 0, x)), torch.randn(50_001), backend)


def test_independent_selections_share_one_split():
    conversion = wb.convert(lambda x: (x[x > 0] + 1, x[x < 0] * 2), torch.randn(8))
    assert len(conversion.build().pipeline.plans) == 2


def test_a_given_size_needs_no_split(backend):
    def model(x, counts):
        return x.relu().nonzero_static(size=5), x.repeat_interleave(counts, 0, output_size=6)

    inputs = torch.randn(3, 4), torch.tensor([2, 0, 4])
    others = [(-torch.ones(3, 4), torch.tensor([0, 6, 0])), (torch.ones(3, 4), torch.tensor([1, 5, 0]))]
    assert len(check(model, inputs, backend, others=others).build().pipeline.stages) == 1


ITEMS = {
    "shift": lambda x, n: x.roll(n.item() - 3, 1),
    "k": lambda x, n: tuple(x.topk(n.item())),
    "slice": lambda x, n: x[:, : n.item()] + 1,
    "length": lambda x, n: torch.arange(n.item(), device=x.device) * x[0, 0],
    "returned": lambda x, n: (n.item() * 2, x.max().item(), x[x > n].shape[0], (n > 1).item()),
}


@pytest.mark.parametrize("name", ITEMS)
def test_an_item_as_a_size(backend, name):
    x = torch.randn(3, 6)
    check(ITEMS[name], (x, torch.tensor(2)), backend, others=[(x, torch.tensor(n)) for n in (0, 1, 6)])


def test_an_item_in_arithmetic_needs_no_split(backend):
    inputs = torch.randn(4), torch.tensor([2**40 + 1])
    conversion = check(lambda x, n: (x / x.max().item(), n + n.item()), inputs, backend)
    assert len(conversion.build().pipeline.stages) == 1


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch.export refuses it")
def test_an_item_as_an_index_needs_no_split(backend):
    assert len(check(lambda x: x[x.argmax()], torch.randn(4), backend).build().pipeline.stages) == 1


def test_an_item_outside_its_range_is_refused(backend):
    run, device = runner(wb.convert(ITEMS["k"], (torch.randn(3, 6), torch.tensor(2))), backend)
    with pytest.raises(wb.InputError, match="read 7 from the data, outside its range of 0 to 6"):
        run(*moved((torch.randn(3, 6), torch.tensor(7)), device))
