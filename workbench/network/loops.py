"""TensorRT's loop as one layer, whose body is a small network of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from workbench.graph import sizes
from workbench.network import block, emulator, flavour
from workbench.network.layers import Layer, Network, Value
from workbench.network.tensor import Tensor, as_tensor


@dataclass(frozen=True, eq=False)
class Body:
    """The layer's inputs are the count, then one for each of these: the sequence, the states and whatever else."""

    network: Network  # its outputs are the new states
    inputs: tuple[Value, ...]

    def __repr__(self) -> str:
        names = {value.name: f"in{i}" for i, value in enumerate(self.inputs)}
        lines = []
        for layer in self.network.layers:
            given = [
                *(names[value.name] for value in layer.operands),
                *(f"{k}={v}" for k, v in layer.attributes.items()),
            ]
            names |= {value.name: f"t{len(names) + i}" for i, value in enumerate(layer.outputs)}
            lines.append(f"{names[layer.outputs[0].name]} = {layer.type}({', '.join(given)})")
        return "; ".join([*lines, ", ".join(names[value.name] for value in self.network.outputs.values())])


def scan(
    step: Callable[[Tensor, list[Tensor]], Sequence[Tensor]], sequence: Tensor, states: Sequence[Tensor], reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    """Repeats `states = step(item, states)` along the first axis. Gives every first state, and the last states."""
    outer = block.current()
    name = f"{outer.step}/{len(outer.layers)}"  # no step has a slash in its name
    inside = [Tensor(f"{name}:item", sequence.dtype, sequence.shape[1:])]
    inside += [Tensor(f"{name}:state{i}", each.dtype, each.shape) for i, each in enumerate(states)]
    sources = {symbol: outer.source(symbol) for each in inside for symbol in sizes.symbols(*each.shape)}
    with block.Block(name, sources, outer.accumulate_in_fp32).active() as inner:
        inner.code, inner.substep = outer.code, outer.substep
        results = {str(i): each for i, each in enumerate(step(inside[0], inside[1:]))}
    changing = {each.name for each in inside}
    body: list[Layer] = []
    for layer in inner.layers:  # weights and sizes are the same each time, so they stay outside
        is_inside = any(value.name in changing for value in layer.operands)
        changing.update(value.name for value in layer.outputs if is_inside)
        (body if is_inside else outer.layers).append(replace(layer, step=outer.step))
    network = Network(body, results)
    captured = [value for value in network.inputs.values() if value.name not in changing]
    count, first = as_tensor(sequence.shape[0], torch.int32), states[0]
    types = [(first.dtype, (sequence.shape[0], *first.shape)), *((each.dtype, each.shape) for each in states)]
    attributes = {"body": Body(network, (*inside, *captured)), "reverse": reverse}
    made = [*map(Tensor.of, outer.emit("Loop", [count, sequence, *states, *captured], types, attributes, fold=False))]
    return made[0], made[1:]


@emulator.meaning("Loop")
def _evaluate(count: torch.Tensor, sequence: torch.Tensor, *rest: torch.Tensor, body: Body, reverse: bool) -> Any:
    values, firsts = list(rest), {}
    for time in range(int(count))[:: -1 if reverse else 1]:
        given = {value.name: x for value, x in zip(body.inputs, [sequence[time], *values], strict=True)}
        states = list(emulator.run(body.network, given, sequence.device).values())
        values[: len(states)], firsts[time] = states, states[0]
    return torch.stack([firsts[time] for time in sorted(firsts)]), *values[: len(body.network.outputs)]


def add(replay: Any, layer: Layer, messages: Sequence[str]) -> None:
    """Gives the layer to TensorRT, in the network that `replay` is making."""
    trt, body, reverse = flavour.tensorrt(), layer.attributes["body"], layer.attributes["reverse"]
    count, sequence, *rest = (replay.tensors[value.name] for value in layer.operands)
    loop = replay.network.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    recurrences = [loop.add_recurrence(start) for start in rest[: len(body.network.outputs)]]
    carried = [each.get_output(0) for each in (loop.add_iterator(sequence, 0, reverse), *recurrences)]
    for value, tensor in zip(body.inputs, [*carried, *rest[len(recurrences) :]], strict=True):
        replay.tensors[value.name] = tensor
    for each in body.network.layers:
        replay.add(each, messages)
    states = [replay.tensors[value.name] for value in body.network.outputs.values()]
    for recurrence, state in zip(recurrences, states, strict=True):
        recurrence.set_input(1, state)
    firsts = loop.add_loop_output(states[0], trt.LoopOutput.REVERSE if reverse else trt.LoopOutput.CONCATENATE, 0)
    firsts.set_input(1, count)
    ends = [loop.add_loop_output(state, trt.LoopOutput.LAST_VALUE) for state in carried[1:]]
    for value, made in zip(layer.outputs, [firsts, *ends], strict=True):
        made.metadata, replay.tensors[value.name] = layer.step, made.get_output(0)
