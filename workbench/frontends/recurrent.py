"""Export finds a recurrent layer's shapes by running every step, which is slow and fixes the length.

So it is given stand-ins that only know their shapes, and the real ops are put back afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._guards import active_fake_mode

_library = torch.library.Library("workbench", "FRAGMENT")
_STAND_INS: dict[Any, Any] = {}
_REAL: dict[Any, Any] = {}


def _shapes(x: torch.Tensor, start: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    states = [start] if isinstance(start, torch.Tensor) else start
    bidirectional = settings[-2]
    outputs = x.new_empty(*x.shape[:2], states[0].shape[2] * (1 + bidirectional))
    return outputs, *(each.new_empty(each.shape) for each in states)


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _op = getattr(torch.ops.aten, _name).input
    _library.define(str(_op._schema).removeprefix("aten::").replace(".input(", "("))
    _library.impl(_name, _op, "CompositeExplicitAutograd")
    torch.library.register_fake(f"workbench::{_name}", _shapes, lib=_library)
    _STAND_INS[getattr(torch, _name)] = getattr(torch.ops.workbench, _name).default
    _REAL[_STAND_INS[getattr(torch, _name)]] = _op


def stand_in(function: Callable[..., Any], args: Any) -> Callable[..., Any]:
    """What to trace for this call. Packed sequences, autocast's casts and real tensors need the real op."""
    if function not in _STAND_INS or len(args) != 9 or not isinstance(args[3], bool) or not active_fake_mode():
        return function
    return function if torch.is_autocast_enabled(args[0].device.type) else _STAND_INS[function]


def restore(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if node.op == "call_function":
            node.target = _REAL.get(node.target, node.target)
