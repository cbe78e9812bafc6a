"""What LSTM, GRU and plain recurrent layers compute, in layers or in primitives alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.errors import Unsupported

Array = Any  # a converter's Tensor, or a primitive's Value
Step = Callable[[Array, list[Array]], list[Array]]


@dataclass(frozen=True)
class Operations:
    """All that a recurrent layer needs beyond `+`, `-` and `*`."""

    linear: Callable[[Array, Array, Array], Array]
    sigmoid: Callable[[Array], Array]
    tanh: Callable[[Array], Array]
    relu: Callable[[Array], Array]
    transpose: Callable[[Array, int, int], Array]
    split: Callable[[Array, int, int], list[Array]]  # into a number of equal pieces, along an axis
    unbind: Callable[[Array, int], list[Array]]
    concat: Callable[[list[Array], int], Array]
    stack: Callable[[list[Array], int], Array]
    scan: Callable[[Step, Array, list[Array], bool], tuple[Array, list[Array]]]  # as `loops.scan`


# From the input's and the state's share of the gates, and the old state, to the new state.
Cell = Callable[[Operations, Array, Array, list[Array]], list[Array]]


def lstm_cell(ops: Operations, from_input: Array, from_state: Array, state: list[Array]) -> list[Array]:
    admit, keep, candidate, reveal = ops.split(from_input + from_state, 4, 1)
    memory = ops.sigmoid(keep) * state[1] + ops.sigmoid(admit) * ops.tanh(candidate)
    return [ops.sigmoid(reveal) * ops.tanh(memory), memory]


def gru_cell(ops: Operations, from_input: Array, from_state: Array, state: list[Array]) -> list[Array]:
    ours, theirs = ops.split(from_input, 3, 1), ops.split(from_state, 3, 1)
    reset, keep = (ops.sigmoid(ours[i] + theirs[i]) for i in range(2))
    candidate = ops.tanh(ours[2] + reset * theirs[2])
    return [candidate + keep * (state[0] - candidate)]


CELLS: dict[str, Cell] = {
    "aten.lstm.input": lstm_cell,
    "aten.gru.input": gru_cell,
    "aten.rnn_tanh.input": lambda ops, a, b, _: [ops.tanh(a + b)],
    "aten.rnn_relu.input": lambda ops, a, b, _: [ops.relu(a + b)],
}


def rule(ops: Operations, cell: Cell) -> Callable[..., list[Array]]:
    def recurrent(
        x: Array,
        start: Array | Sequence[Array],
        weights: Sequence[Array],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Array]:
        """Each layer reads the outputs of the one below, of both directions side by side."""
        if train and dropout and layers > 1:
            raise Unsupported("dropout between its layers is random in training mode; call model.eval() first")
        x, ways = ops.transpose(x, 0, 1) if batch_first else x, 1 + bidirectional
        starts = [ops.unbind(part, 0) for part in (start if isinstance(start, Sequence) else [start])]
        each, ends = len(weights) // (layers * ways), []
        for layer in range(layers):
            outputs = []
            for i in range(layer * ways, (layer + 1) * ways):
                own, state = weights[i * each : (i + 1) * each], [part[i] for part in starts]
                output, end = _run(ops, cell, x, state, own, has_biases, backwards=i % ways == 1)
                outputs.append(output)
                ends.append(end)
            x = ops.concat(outputs, 2)
        last = [ops.stack(list(parts), 0) for parts in zip(*ends, strict=True)]
        return [ops.transpose(x, 0, 1) if batch_first else x, *last]

    return recurrent


def _run(
    ops: Operations, cell: Cell, x: Array, state: list[Array], weights: Sequence[Array], biased: bool, backwards: bool
) -> tuple[Array, list[Array]]:
    """One direction of one layer. The inputs' share of the gates is one large product, before the loop."""
    input_weight, state_weight, *rest = weights
    input_bias, state_bias = rest[:2] if biased else (None, None)
    projection = rest[2 * biased :]

    def step(from_input: Array, state: list[Array]) -> list[Array]:
        hidden, *memory = cell(ops, from_input, ops.linear(state[0], state_weight, state_bias), state)
        return [ops.linear(hidden, projection[0], None) if projection else hidden, *memory]

    return ops.scan(step, ops.linear(x, input_weight, input_bias), state, backwards)
