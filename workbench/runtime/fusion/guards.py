"""Puts a guard on each operand that a rule names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import torch

from workbench.errors import ConversionError
from workbench.graph.sizes import Size, Symbol
from workbench.network import flavour, ops
from workbench.network.block import Block, size_sources
from workbench.network.layers import Layer, Network, Value
from workbench.network.tensor import Tensor
from workbench.runtime.fusion import failures, listing, products, races, reductions, results

# From a network and the names of its constants, the operands of each layer that need a guard.
Rule = Callable[[Network, Set[str]], Mapping[Layer, Set[str]]]
Guard = Callable[[Tensor], Tensor]


def add(network: Network) -> Network:
    rules: list[tuple[Rule, Guard]] = []
    if flavour.is_rtx():
        rules += [(products.short_residuals, _fence), (products.broadcast_operands, _fence)]
        rules += [(products.second_casts, _fence), (reductions.rereads, _gather), (reductions.broadcasts, _gather)]
        rules += [(failures.shared_gathers, _fence), (failures.scalar_biases, _fence)]
    if flavour.reads_early():
        rules += [(products.slow_activations, _fence), (races.early_reads, _fence)]
    for rule, guard in rules:
        network = _apply(rule, guard, network, frozenset())
    return with_own_results(network, results.views(network), "result") if flavour.is_rtx() else network


def mended(network: Network, serialize: Callable[[Network], Any]) -> Any:
    """The network's plan. Where that shows a fault, it is built again with further guards."""
    plan = serialize(network)
    if not flavour.is_rtx():
        return plan
    are_merged, steps = listing.merges_results(plan), listing.dropped_biases(plan)
    if not are_merged and not steps:
        return plan

    def dropped_biases(network: Network, _: Set[str]) -> dict[Layer, set[str]]:
        made = {each.outputs[0].name for each in network.layers if each.type == "MatrixMultiply" and each.step in steps}
        return {reader: made for name in made for reader in network.readers.get(name, ())}

    network = _apply(dropped_biases, _fence, network, frozenset())
    plan = serialize(with_own_results(network, network.outputs if are_merged else (), "apart"))
    if listing.merges_results(plan):
        raise ConversionError(
            "TensorRT finds a result equal to an input or another result, and would leave it unwritten. "
            "Return that tensor only once."
        )
    if steps := listing.dropped_biases(plan):
        raise ConversionError("TensorRT would leave out the bias of a matrix product.", min(steps))
    return plan


def with_own_results(network: Network, names: Iterable[str], label: str) -> Network:
    """A gather ahead of each of these results makes TensorRT write it."""
    layers, outputs = list(network.layers), dict(network.outputs)
    for name in names:
        maker = network.makers.get(outputs[name].name)
        made, outputs[name] = _guarded(_gather, outputs[name], f"{name}/{label}")
        layers += [replace(each, step=maker.step if maker else "") for each in made]
    return Network(layers, outputs)


def _fence(x: Tensor) -> Tensor:
    """NaN in place of NaN. TensorRT neither sees through that nor fuses it onto a product."""
    return ops.where(x.isnan(), math.nan, x)


def _gather(x: Tensor) -> Tensor:
    """Every position of an axis, in order. A kernel then computes `x` afresh at each. Outer axes cost least."""
    if not x.rank:
        return _gather(x.unsqueeze(0)).squeeze(0)
    axis = next((axis for axis, size in enumerate(x.shape) if size != 1), 0)
    return x.take(axis, ops.arange(x.shape[axis], torch.int32))


def _apply(rule: Rule, guard: Guard, network: Network, outer_constants: Set[str]) -> Network:
    constants = set(outer_constants)
    for layer in network.layers:
        if all(value.name in constants for value in layer.operands):
            constants.update(value.name for value in layer.outputs)
    wanted = rule(network, constants)
    layers: list[Layer] = []
    for layer in network.layers:
        if names := wanted.get(layer):
            inputs = list(layer.inputs)
            for position, value in enumerate(inputs):
                if value is not None and value.name in names:
                    made, inputs[position] = _guarded(guard, value, f"{layer.name}/{rule.__name__}{position}")
                    layers += [replace(each, step=layer.step) for each in made]
            layer = replace(layer, inputs=tuple(inputs))
        if layer.type == "Loop":
            body = layer.attributes["body"]
            body = replace(body, network=_apply(rule, guard, body.network, constants))
            layer = replace(layer, attributes=layer.attributes | {"body": body})
        layers.append(layer)
    # An unchanged network keeps its indices for the next rule.
    return network if layers == network.layers else Network(layers, network.outputs)


def _guarded(guard: Guard, value: Value, name: str) -> tuple[list[Layer], Value]:
    """Dynamic sizes are read from `value` itself, whatever their formulas."""
    shape = [Symbol(f"axis{i}", 1, 1, 2).size if isinstance(size, Size) else size for i, size in enumerate(value.shape)]
    x = Tensor(value.name, value.dtype, tuple(shape))
    with Block(name, size_sources(x)).active() as block:
        result = x if 0 in shape else guard(x)
    return block.layers, replace(value, name=result.name)
