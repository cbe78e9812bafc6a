"""What a model carries from call to call, and that opening it leaves it as it was."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn, randn

import workbench as wb
from tests import zoo
from tests.support import assert_same, check


def test_training_mode_is_refused():
    with pytest.raises(wb.InputError, match=r"model\.eval"):
        wb.open(nn.Dropout(), randn(2))


class Delay(nn.Module):
    def __init__(self, hold):
        super().__init__()
        self.last, self.table = hold(torch.zeros(2)), torch.arange(2.0).double()

    def forward(self, x):
        self.table = self.table.to(x)
        last, self.last = self.last, x + self.table
        return last


def test_a_replaced_buffer_is_state():
    model, x = nn.Sequential(Delay(nn.Buffer)), randn(2)
    program = wb.open(model, x).program
    assert [each.tolist() for each in program.run(program.examples)] == [[0, 0], (x + torch.arange(2)).tolist()]
    assert not model[0].last.any()


@pytest.mark.parametrize("start", [None, 0])
def test_state_that_leaves_no_mark_in_the_graph_is_refused(start):
    class Accumulate(nn.Module):
        def forward(self, x):
            self.total = x if self.total is None else self.total + 1
            return x * self.total

    model = Accumulate()
    model.total = start
    with pytest.raises(wb.InputError, match="reads 'total' and replaces it"):
        wb.open(model, randn(2))
    assert model.total == start


def test_an_attribute_that_is_only_written_is_no_state():
    check(nn.utils.spectral_norm(nn.Linear(2, 2)).eval(), randn(2), "emulator")


def test_state_outside_a_buffer_is_refused():
    with pytest.raises(wb.InputError, match=r"reads '0\.last' and replaces it"):
        wb.open(nn.Sequential(Delay(lambda x: x)), randn(2))


def test_training_mode_is_refused_in_any_module_that_is_called():
    parts = SimpleNamespace(norm=nn.BatchNorm1d(2))
    with pytest.raises(wb.InputError, match=r"BatchNorm1d\) updates its statistics"):
        wb.open(lambda x: parts.norm(x), randn(3, 2))
    assert parts.norm.num_batches_tracked == 0


class Stream(nn.Module):
    """Keeps a running total in the way that `method` does."""

    def __init__(self, method):
        super().__init__()
        self.method, self.position, self.plain = method, 0, torch.zeros(2)
        self.states, self.cache = [torch.zeros(2)], SimpleNamespace(layers=[SimpleNamespace(total=None)])
        self.rows, self.half_total = nn.Buffer(torch.zeros(4, 2)), nn.Buffer(torch.zeros(2).half())
        self.register_buffer("unset", None)

    def forward(self, x):
        return getattr(self, self.method)(x) * 1

    def by_position(self, x):
        self.rows[self.position] = x
        self.position += 1
        return self.rows.sum(0)

    def by_unset(self, x):
        self.unset = x if self.unset is None else self.unset + x
        return self.unset

    def by_fresh(self, x):
        self.fresh = getattr(self, "fresh", 0) + x
        return self.fresh

    def by_half_total(self, x):
        self.half_total = self.half_total + x
        return self.half_total

    def by_states(self, x):
        self.states[0] = self.states[0] + x
        return self.states[0]

    def by_cache(self, x):
        layer = self.cache.layers[0]
        layer.total = x if layer.total is None else layer.total + x
        return layer.total

    def by_plain(self, x):
        return self.plain.add_(x)

    def by_data(self, x):
        self.rows.data.add_(x)
        return self.rows


@pytest.mark.parametrize("name", ["position", "unset", "fresh", "half_total", "states", "cache", "plain"])
@pytest.mark.parametrize("in_a_function", [False, True])
def test_state_that_an_engine_cannot_keep_is_refused(name, in_a_function):
    model, x = Stream(f"by_{name}"), randn(2)
    with pytest.raises(wb.InputError, match=f"'(model.)?{name}.*for its next call"):
        wb.open((lambda x: model(x)) if in_a_function else model, x)
    assert_same(model(x), Stream(f"by_{name}")(x))


def test_a_function_keeps_the_names_and_buffers_of_its_modules():
    stream, x = Stream("by_data"), randn(2)
    program = wb.open(lambda x: stream(x), x).program
    assert {node.meta["origin"].module for node in program.ops} == {"stream"}
    assert [each.tolist() for each in program.run(program.examples)] == [[x.tolist()] * 4] * 2
    assert not stream.rows.any()


def test_what_a_call_remembers_is_not_left_in_the_model():
    class Remembers(nn.Module):
        def forward(self, x):
            self.seen.append(x)
            return x + self.tables.setdefault(len(x), torch.arange(len(x)))

    model = Remembers()
    seen, tables = model.seen, model.tables = [], {}
    conversion = wb.convert(model, torch.ones(3))
    assert model.seen is seen and model.tables is tables and not seen and not tables
    assert conversion.emulate().tolist() == [1, 2, 3]


def test_hidden_states_leave_no_hooks_behind():
    model, inputs, *_ = zoo.load("bert")
    model, inputs = copy.deepcopy(model), {**inputs, "output_hidden_states": True}
    ours = wb.convert(model, inputs).emulate().hidden_states
    assert_same(ours, model(**inputs).hidden_states, atol=1e-4, rtol=1e-4)


def test_a_model_may_hold_its_optimizer():
    model, x = nn.Linear(2, 2), randn(2)
    model.optimizer = torch.optim.Adam(model.parameters())
    model(x).sum().backward()
    model.optimizer.step()
    check(model, x, "emulator")


@pytest.mark.parametrize("tie", [lambda total: total, lambda total: total[1:]])
def test_a_change_to_tied_buffers_names_them(tie):
    class Tied(nn.Module):
        def forward(self, x):
            self.total[1:].add_(x)
            return self.twin * 2

    model = Tied()
    model.total = nn.Buffer(torch.zeros(3))
    model.register_buffer("twin", tie(model.total))
    with pytest.raises(wb.InputError, match=r"(?s)aten.add_.*'total' and 'twin' are tied.*self.total\[1:\].add_\(x\)"):
        wb.open(model, randn(2))


@pytest.mark.parametrize("source", [random, np.random])
def test_random_numbers_from_outside_pytorch_are_refused(source):
    def model(x):
        y = x.exp()
        noise = source.random()
        return y + noise

    with pytest.raises(wb.InputError, match=r"(?s)random numbers.*: noise = source.random\(\)"):
        wb.open(model, randn(2))


def test_a_draw_that_leaves_the_result_alone_converts():
    def model(x, training=False):
        return x if np.random.uniform() < 0.5 and training else x.exp()

    check(model, randn(2), "emulator")
