"""LSTM, GRU and plain recurrent layers, as loops in the engine."""

from workbench.converters import activation, recurrence, shape
from workbench.converters.linear import linear
from workbench.converters.registry import converter
from workbench.network import loops, ops

_IN_LAYERS = recurrence.Operations(
    linear=linear,
    sigmoid=activation.sigmoid,
    tanh=activation.tanh,
    relu=activation.relu,
    transpose=shape.transpose,
    split=shape.chunk,
    unbind=shape.unbind,
    concat=ops.concat,
    stack=ops.stack,
    scan=loops.scan,
)
for _op, _cell in recurrence.CELLS.items():
    converter(_op)(recurrence.rule(_IN_LAYERS, _cell))
