import pytest
import torch
from torch import nn

import workbench as wb
from tests.support import check

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "projected lstm": lambda: nn.LSTM(3, 4, bias=False, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, 2, bidirectional=True),
    "tanh": lambda: nn.RNN(3, 4, bias=False),
    "relu": lambda: nn.RNN(3, 4, nonlinearity="relu", batch_first=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_dynamic_batch_and_length(backend, name):
    dynamic = {"input": {0: (1, 3, 5), 1: (1, 3, 5)}}
    others = [torch.randn(1, 5, 3), torch.randn(5, 1, 3)]
    conversion = check(LAYERS[name]().eval(), torch.randn(3, 4, 3), backend, dynamic, others)
    assert sum(step.op.endswith(".input") for step in conversion.steps) == 1


@pytest.mark.parametrize("batch_first", [False, True])
def test_many_layers_keep_their_loops_apart(backend, batch_first):
    layers = [nn.LSTM(4, 4, batch_first=batch_first).eval() for _ in range(12)]

    def model(x):
        for layer in layers:
            x = x + layer(x)[0]
        return x

    made = check(model, torch.randn(3, 3, 4), backend, rtol=1e-4, atol=1e-4).network.layers
    made = [*made, *(inner for each in made if each.type == "Loop" for inner in each.attributes["body"].network.layers)]
    assert len({layer.name for layer in made}) == len(made)


def test_a_given_state_and_no_batch(backend):
    check(nn.LSTM(3, 4).eval(), (torch.randn(6, 3), (torch.randn(1, 4), torch.randn(1, 4))), backend)


@pytest.mark.filterwarnings("ignore:dropout option")
def test_dropout_is_refused_only_between_layers():
    check(nn.GRU(3, 4, dropout=0.5), torch.randn(2, 2, 3), "emulator")
    with pytest.raises(wb.ConversionError, match="training mode"):
        wb.convert(nn.GRU(3, 4, 2, dropout=0.5), torch.randn(2, 2, 3))


def test_cells(backend):
    check(nn.LSTMCell(3, 4), torch.randn(2, 3), backend)
    check(nn.GRUCell(3, 4), (torch.randn(2, 3), torch.randn(2, 4)), backend)


def test_a_long_sequence_is_one_loop(backend):
    model, dynamic = nn.GRU(3, 4).eval(), {"input": {0: (1, 5, 100_000)}}
    conversion = check(model, torch.randn(5, 2, 3), backend, dynamic, [torch.randn(300, 2, 3)])
    assert [layer.type for layer in conversion.network.layers].count("Loop") == 1
