"""LSTM, GRU and plain recurrent layers, as loops in the engine."""

from collections.abc import Callable, Sequence

from workbench.converters.linear import linear
from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.network import loops, ops
from workbench.network.tensor import Tensor

# From the input's and the state's share of the gates, and the old state, to the new state.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def lstm_cell(from_input: Tensor, from_state: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, reveal = _gates(from_input + from_state, 4)
    memory = keep.activation("SIGMOID") * state[1] + admit.activation("SIGMOID") * candidate.activation("TANH")
    return [reveal.activation("SIGMOID") * memory.activation("TANH"), memory]


def gru_cell(from_input: Tensor, from_state: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    ours, theirs = _gates(from_input, 3), _gates(from_state, 3)
    reset, keep = ((ours[i] + theirs[i]).activation("SIGMOID") for i in range(2))
    candidate = (ours[2] + reset * theirs[2]).activation("TANH")
    return [candidate + keep * (state[0] - candidate)]


def _recurrent(op: str, cell: Cell) -> None:
    @converter(f"aten.{op}.input")
    def recurrent(
        x: Tensor,
        start: Tensor | Sequence[Tensor],
        weights: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Tensor]:
        """Each layer reads the outputs of the one below, of both directions side by side."""
        x, ways = x.transpose(0, 1) if batch_first else x, 1 + bidirectional
        if train and dropout:
            raise Unsupported("dropout between its layers is random in training mode; call model.eval() first")
        starts, each, ends = [start] if isinstance(start, Tensor) else start, len(weights) // (layers * ways), []
        for layer in range(layers):
            runs = [
                _run(cell, x, [s[i] for s in starts], weights[i * each : (i + 1) * each], has_biases, i % ways == 1)
                for i in range(layer * ways, (layer + 1) * ways)
            ]
            x = ops.concat([outputs for outputs, _ in runs], 2)
            ends += [state for _, state in runs]
        return [x.transpose(0, 1) if batch_first else x, *(ops.stack(parts) for parts in zip(*ends, strict=True))]


_recurrent("lstm", lstm_cell)
_recurrent("gru", gru_cell)
_recurrent("rnn_tanh", lambda a, b, _: [(a + b).activation("TANH")])
_recurrent("rnn_relu", lambda a, b, _: [(a + b).activation("RELU")])


def _run(
    cell: Cell, x: Tensor, state: list[Tensor], weights: Sequence[Tensor], has_biases: bool, backwards: bool
) -> tuple[Tensor, list[Tensor]]:
    """One direction of one layer. The inputs' share of the gates is one large product, before the loop."""
    input_weight, state_weight, *rest = weights
    input_bias, state_bias = rest[:2] if has_biases else (None, None)
    projection = rest[2 * has_biases :]

    def step(from_input: Tensor, state: list[Tensor]) -> list[Tensor]:
        hidden, *memory = cell(from_input, linear(state[0], state_weight, state_bias), state)
        return [linear(hidden, projection[0], None) if projection else hidden, *memory]

    return loops.scan(step, linear(x, input_weight, input_bias), state, backwards)


def _gates(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[1] // count
    return [x.narrow(1, i * size, size) for i in range(count)]
