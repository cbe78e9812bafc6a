"""LSTM, GRU and plain recurrent layers."""

import torch
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends import recurrent
from workbench.frontends.paddle.rules.table import TRAINING, Tensors, Unused, rule


@rule("rnn")
def rnn(
    x: Tensor,
    state: Tensors,
    weights: Tensors,
    lengths: Tensor | None,
    random_state: Unused,
    *,
    mode: str,
    num_layers: int,
    is_bidirec: bool,
    dropout_prob: float,
    is_test: bool,
) -> tuple[Tensor, Tensor, Tensors]:
    """Paddle lists all the matrices and then all the biases, where PyTorch keeps each cell's together."""
    if lengths is not None:
        raise Unsupported("`sequence_length` is not converted; run sequences of one length together")
    if dropout_prob and not is_test:
        raise Unsupported(f"it is random: {TRAINING}")
    torch._check(state[0].shape[1] == x.shape[1])
    matrices = 2 * num_layers * (1 + is_bidirec)
    if len(weights) not in (matrices, 2 * matrices):
        raise Unsupported("it was saved with one bias turned off, and Paddle then loses the other")
    by_cell = [each for i in range(0, matrices, 2) for each in (*weights[i : i + 2], *weights[matrices + i :][:2])]
    start, has_biases = list(state) if mode == "LSTM" else state[0], len(weights) > matrices
    args = x, start, by_cell, has_biases, num_layers, 0.0, False, is_bidirec, False
    y, *last = recurrent.stand_in(getattr(torch, mode.lower()), args)(*args)
    return y, x.new_zeros(()), last  # nothing reads the random state that it passes on
