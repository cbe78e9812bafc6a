"""LSTMs, written out step by step. PyTorch's decomposition serves for the other recurrent layers."""

from collections.abc import Sequence

from workbench.errors import Unsupported
from workbench.primitives.compound import swap
from workbench.primitives.lowerings.layers import linear
from workbench.primitives.lowerings.shape import stack, unbind
from workbench.primitives.lowerings.table import lowers
from workbench.primitives.ops import concat, sigmoid, split, tanh
from workbench.primitives.value import Value


@lowers("aten.lstm.input")
def lstm(
    x: Value,
    start: Sequence[Value],
    weights: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if train and dropout and layers > 1:
        raise Unsupported("dropout is random in training mode; call model.eval() first")
    x, directions = swap(x, 0, 1) if batch_first else x, 1 + bidirectional
    hidden, cells = (unbind(each, 0) for each in start)
    count = len(weights) // len(hidden)
    for layer in range(layers):
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            from_x, from_hidden, *rest = weights[i * count : (i + 1) * count]
            bias, projection = (rest[0] + rest[1], rest[2:]) if has_biases else (None, rest)
            steps, order = unbind(linear(x, from_x, bias), 0), -1 if i % directions else 1
            for t in range(len(steps))[::order]:
                write, keep, news, show = split(steps[t] + linear(hidden[i], from_hidden, None), 4, 1)
                cells[i] = sigmoid(keep) * cells[i] + sigmoid(write) * tanh(news)
                shown = sigmoid(show) * tanh(cells[i])
                steps[t] = hidden[i] = linear(shown, projection[0], None) if projection else shown
            outputs.append(stack(steps, 0))
        x = concat(outputs, 2)
    return [swap(x, 0, 1) if batch_first else x, stack(hidden, 0), stack(cells, 0)]
