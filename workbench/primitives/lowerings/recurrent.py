"""LSTM, GRU and plain recurrent layers, written out step by step."""

from workbench.converters import recurrence
from workbench.primitives import ops
from workbench.primitives.compound import swap
from workbench.primitives.lowerings.layers import linear
from workbench.primitives.lowerings.shape import stack, unbind
from workbench.primitives.lowerings.table import lowers
from workbench.primitives.value import Value


def _unrolled(step: recurrence.Step, sequence: Value, state: list[Value], reverse: bool) -> tuple[Value, list[Value]]:
    items = unbind(sequence, 0)
    for time in range(len(items))[:: -1 if reverse else 1]:
        state = step(items[time], state)
        items[time] = state[0]
    return stack(items, 0), state


_IN_PRIMITIVES = recurrence.Operations(
    linear=linear,
    sigmoid=ops.sigmoid,
    tanh=ops.tanh,
    relu=ops.relu,
    transpose=swap,
    split=ops.split,
    unbind=unbind,
    concat=ops.concat,
    stack=stack,
    scan=_unrolled,
)
for _op, _cell in recurrence.CELLS.items():
    lowers(_op)(recurrence.rule(_IN_PRIMITIVES, _cell))
