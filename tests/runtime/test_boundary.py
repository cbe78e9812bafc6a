"""What goes into an engine and what comes out."""

import copy
from collections import namedtuple

import pytest
import torch
from torch import nn, randn

import workbench as wb
from tests.support import assert_same, check, moved, runner

Pair = namedtuple("Pair", "low high")


def through_a_view(x, y):
    x.t()[1].mul_(y[0, 0])
    x.view(-1)[::2] += 1
    return x.sum(0)


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def reads_before_writing(x, y):
    z = x + y
    seen = z.flatten()
    before = z * 2
    z.relu_()
    return before, seen


PROGRAMS = {
    "inputs as results": lambda x, y: (y, x.float(), x + 1, x),
    "one result twice": lambda x, y: [z := x.tanh(), z, z.view(2, 3)],
    "constant results": lambda x, y: (torch.arange(3), x + y, None, 7, "text", x.shape[0]),
    "only constants": lambda x, y: torch.eye(2),
    "empty results": lambda x, y: (x[:0], x[:, 3:].sum(1), y.new_ones(0, 4)),
    "an unused input": lambda x, y: -y,
    "nested results": lambda x, y: {"pair": Pair(x.min(), y.max()), "rest": [(x,), {}]},
    "a write through views": through_a_view,
    "a returned input that was changed": lambda x, y: x.add_(y),
    "a swap": swap,
    "a view that sees a later write": reads_before_writing,
    "an in-place op that keeps its dtype": lambda x, y: x.half().add_(y),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_boundary(backend, name):
    strided = randn(2, 9)[:, 1::3], randn(1, 3).expand(2, 3) if name != "a swap" else randn(3, 2).t()
    check(PROGRAMS[name], (randn(2, 3), randn(2, 3)), backend, others=[strided] * (name != "a write through views"))


def test_transposed_and_offset_inputs(backend):
    check(lambda x, y: x @ y, (randn(3, 2).t(), randn(13)[1:].view(3, 4)), backend, others=[(randn(2, 3), randn(3, 4))])


def test_one_tensor_as_two_examples(backend):
    x = randn(3)
    check(lambda x, y: x - 2 * y, (x, x), backend, others=[(randn(3), randn(3))])


def test_results_share_no_memory(backend):
    run, device = runner(wb.convert(lambda x: (x, y := x + 1, y, torch.ones(3)), randn(3)), backend)
    x = torch.zeros(3, device=device)
    for result in run(x):
        result += 5
    assert [each.tolist() for each in (x, *run(x))] == [[0] * 3] * 2 + [[1] * 3] * 3


def test_an_input_changed_at_repeated_dynamic_indices(backend):
    def model(total, rows, values):
        return total.index_add_(0, rows, values) - 1

    def make(count):
        return randn(5, 2), torch.randint(3, (count,)), randn(count, 2)

    check(model, make(4), backend, {"rows": {0: (1, 20)}, "values": {0: (1, 20)}}, [make(1), make(20)])


def test_a_changed_input_that_overlaps_another_is_refused(backend):
    run, device = runner(wb.convert(lambda x, y: x.add_(1) + y, (randn(3), randn(3))), backend)
    x = torch.zeros(6, device=device)
    assert run(x[:3], x[3:]).tolist() == [1, 1, 1]
    with pytest.raises(wb.InputError, match="changes 'x' in place, and 'y' shares its memory"):
        run(x[:3], x[2:5])


class Averager(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.total += x
        self.calls = self.calls + 1
        return self.total / self.calls


def test_buffers_change_in_the_engine_and_not_in_the_model(backend):
    model = Averager()
    twin, conversion = copy.deepcopy(model), wb.convert(model, randn(3))
    run, device = runner(conversion, backend)
    for _ in range(3 if backend == "gpu" else 1):  # the emulator starts from the model's state each time
        x = randn(3)
        assert_same(run(moved(x, device)), twin(x))
    assert model.calls == 0
    assert len(conversion.program.signature.state) == 2
    assert all(not value.any() for value in conversion.build().state.values())
