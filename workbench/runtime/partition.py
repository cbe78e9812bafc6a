"""Cuts a network at its host layers, into as few engines as their order allows."""

from __future__ import annotations

from workbench.network.layers import HOST_LAYERS, Layer, Network, Value


def partition(network: Network) -> list[Network | Layer]:
    """Engines and host layers in running order. An engine's outputs go by their values' own names."""
    rounds = _host_rounds(network)
    available = set(network.inputs)
    local: set[str] = set()  # sizes and constants, which each engine computes for itself
    for layer in network.layers:
        if layer.type not in HOST_LAYERS and (layer.is_shape or all(each.name in local for each in layer.operands)):
            local.update(value.name for value in layer.outputs)

    stages: list[Network | Layer] = []
    for hosts in [*rounds, None]:
        wanted = network.outputs.values() if hosts is None else [v for layer in hosts for v in layer.operands]
        made_here = {value.name for layer in hosts or () for value in layer.outputs}
        missing = {value.name: value for value in wanted if value.name not in available and value.name not in made_here}
        if missing:
            engine = network.computing(missing, given=lambda value: value.name in available)
            stages.append(engine)
            available.update(engine.makers.keys() - local)
        stages += hosts or ()
        available.update(made_here)

    needed = {value.name for value in network.outputs.values()}
    for index, stage in reversed(list(enumerate(stages))):
        if isinstance(stage, Network):
            made: dict[str, Value] = {value.name: value for layer in stage.layers for value in layer.outputs}
            stages[index] = Network(stage.layers, {name: value for name, value in made.items() if name in needed})
            needed = (needed - made.keys()) | stage.inputs.keys()
        else:
            needed |= {value.name for value in stage.operands}
    return stages


def _host_rounds(network: Network) -> list[list[Layer]]:
    """Host layers by the number of engines that must run before them."""
    engines_before: dict[str, int] = {}  # a value can feed a host layer
    first_engine: dict[str, int] = {}  # that can read a value
    rounds: dict[int, list[Layer]] = {}
    for layer in network.layers:
        is_host = layer.type in HOST_LAYERS
        turn = max(((engines_before if is_host else first_engine).get(v.name, 0) for v in layer.operands), default=0)
        if is_host:
            rounds.setdefault(turn, []).append(layer)
        for value in layer.outputs:
            first_engine[value.name], engines_before[value.name] = turn, turn + (not is_host)
    return [rounds[turn] for turn in sorted(rounds)]
