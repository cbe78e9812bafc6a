"""What converting one op leaves behind."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import fx

from workbench.converters.registry import Converter
from workbench.graph.program import SourceLine, origin
from workbench.graph.sizes import Symbol
from workbench.network.block import SizeSource
from workbench.network.layers import Layer, Value


@dataclass(frozen=True)
class Substep:
    """One of the ATen ops that a decomposed op stands for."""

    op: str
    converter: Callable[..., Any] | None


@dataclass(eq=False, repr=False)
class Step:
    node: fx.Node
    state: Literal["converted", "folded", "fallback"]
    converter: Callable[..., Any] | None  # or the rule or decomposition that gave the substeps
    layers: list[Layer]
    substeps: list[Substep]
    # What later steps are given: tensors named after the node ("topk[1]"), sizes, or a list of them.
    result: Any
    aliases: dict[str, Value]  # the layer output, or earlier result, behind each of those names
    arguments: list[Any]  # the results of `node.all_input_nodes`
    looked_up: dict[str, Converter | None]  # by op; the step is stale once one of them changes
    size_sources: dict[Symbol, SizeSource]  # sizes that its data decides
    precision: str | None = None  # "fp32" where it is kept in that
    note: str | None = None
    previous_layers: list[Layer] | None = None  # before its converter was replaced
    conversion: Any = field(default=None, kw_only=True)  # a function that gives it, set by the conversion

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op(self) -> str:
        return origin(self.node).op

    @property
    def module(self) -> str:
        return origin(self.node).module

    @property
    def source(self) -> SourceLine | None:
        return origin(self.node).source

    def check(self) -> Any:
        """Compares this step's layers with its op, alone."""
        return self.conversion().check(self.name)

    def repro(self, path: Any) -> Any:
        """Writes a script that runs this step's layers with only TensorRT and PyTorch."""
        return self.conversion().repro(self.name, path)

    def _repr_html_(self) -> str:
        return str(self.conversion().step_html(self))

    def __repr__(self) -> str:
        head = f"{self.name} = {self.op} -> {self.result} ({self.state})"
        return "\n  ".join([head, *([str(self.source)] if self.source else []), *map(repr, self.layers)])


@dataclass(frozen=True)
class Blocker:
    """An op that cannot be converted."""

    name: str
    op: str
    reason: str
    source: SourceLine | None
    call: str  # with its arguments and their shapes
    converter: Callable[..., Any] | None = field(default=None, repr=False)
    line: int | None = field(default=None, repr=False)  # where in that converter it failed

    def __str__(self) -> str:
        return f"Cannot convert {self.name} = {self.call}: {self.reason}" + (
            f"\n  at {self.source}" if self.source else ""
        )
