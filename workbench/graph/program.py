"""A model as every front end hands it over: one functional `torch.fx` graph, its weights and its boundary."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import torch
from torch import fx

from workbench.errors import Unsupported
from workbench.graph.signature import Signature
from workbench.graph.sizes import Dim

HALVES = (torch.float16, torch.bfloat16)
SMALL_INTEGERS = (torch.uint8, torch.int8, torch.int16)
_READING_STRIDES = ("view", "unsafe_view", "as_strided", "unflatten", "resize")


def file_name(path: str) -> str:
    """A source file as messages and traces name it: with no folder, and "cell" for a notebook's."""
    name = PureWindowsPath(path).name  # knows both separators
    return "cell" if re.fullmatch(r"\d+\.py|<ipython-input.*", name) else name


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{file_name(self.file)}:{self.line}: {self.text}"


@dataclass(frozen=True)
class Origin:
    """Where a node came from, as the user knows it. Kept in `node.meta["origin"]`."""

    op: str  # "aten.roll.default", "pd_op.topk"; for a weight, its name in the model
    module: str = ""
    module_type: str = ""
    source: SourceLine | None = None
    derived_from: str | None = None  # in a derivative: the forward op's name
    phase: str | None = None  # in a derivative: "forward", "tangent" or "backward"
    gradient: str | None = None  # "no_grad", or another reason why autograd would not follow this op


@dataclass(frozen=True)
class Spec:
    """A tensor's type. `node.meta["spec"]` is one, a list of them, or None for anything else or unknown."""

    dtype: torch.dtype
    shape: tuple[Dim | None, ...]  # None where the front end has no formula for a size

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{dtype_name(self.dtype)}[{sizes}]"


@dataclass(frozen=True)
class SourceOp:
    """Another framework's op as a node's target. Its rule says it in PyTorch, and takes the attributes it names."""

    name: str
    rule: Callable[..., Any] | None

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        if self.rule is None:
            raise Unsupported(f"there is no rule for {self.name}; add one with @c.converter({self.name!r})")
        parameters = inspect.signature(self.rule).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            attributes = {name: value for name, value in attributes.items() if name in parameters}
        return self.rule(*operands, **attributes)


def on_device(argument: Any, device: torch.device) -> Any:
    """A graph names the device that it was traced on, and may run on another."""
    return device if isinstance(argument, torch.device) else argument


def without_autocast() -> Any:
    """A graph has its casts written out, so a block of `torch.autocast` around the user's call must add none."""
    return torch._C._DisableAutocast()


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def origin(node: fx.Node) -> Origin:
    found: Origin = node.meta["origin"]
    return found


def specs(node: fx.Node) -> list[Spec]:
    """The types of the tensors that `node` gives."""
    spec = node.meta.get("spec")
    return [each for each in (spec if isinstance(spec, list) else [spec]) if each is not None]


@dataclass(eq=False)
class Program:
    """The graph has placeholders, `call_function` nodes and one output node that holds a flat list.

    No node changes a tensor in place. A target is an ATen overload, `operator.getitem`, a Python operator on sizes,
    or a `SourceOp`, which is converted by tracing its rule into ATen sub-steps.
    Dynamic sizes enter through `aten.sym_size.int`, never as constants.
    """

    name: str
    graph: fx.Graph
    weights: dict[str, torch.Tensor]  # by placeholder name
    signature: Signature
    examples: dict[str, torch.Tensor]  # by placeholder name
    eager: Callable[..., Any] | None = field(default=None, repr=False)  # the user's own model, where we have it

    @cached_property
    def nodes(self) -> dict[str, fx.Node]:
        return {node.name: node for node in self.graph.nodes}

    @cached_property
    def ops(self) -> list[fx.Node]:
        return [node for node in self.graph.nodes if node.op == "call_function"]

    @cached_property
    def outputs(self) -> Sequence[Any]:
        """Nodes and constants: the model's results, then a new value for each of `signature.mutated`."""
        results: Sequence[Any] = self.graph.output_node().args[0]  # type: ignore[assignment]
        return results

    def weight_versions(self) -> list[int]:
        """Changes when the user changes a weight in place, as `load_state_dict` and optimizers do."""
        return [0 if each.is_inference() else each._version for each in self.weights.values()]

    def walk(
        self,
        inputs: Mapping[str, torch.Tensor],
        call: Callable[[fx.Node, tuple[Any, ...], dict[str, Any]], Any] | None = None,
    ) -> Iterator[tuple[fx.Node, Any]]:
        """Runs the graph in PyTorch, yielding each node with its value and dropping values after their last use.

        It runs on the inputs' device. `inputs` may also override weights. `call` replaces the call of a node's target.
        """
        device = next((each.device for each in inputs.values()), torch.device("cpu"))
        values: dict[fx.Node, Any] = {}
        uses = {node: len(node.users) for node in self.graph.nodes}
        for node in self.graph.nodes:
            args, kwargs = fx.node.map_aggregate(
                (node.args, node.kwargs), lambda a: values[a] if isinstance(a, fx.Node) else on_device(a, device)
            )
            if node.op == "placeholder":
                value: Any = inputs[node.name] if node.name in inputs else self.weights[node.name].to(device)
            elif node.op == "output":
                value = list(args[0])
            else:
                with without_autocast():
                    value = call(node, args, dict(kwargs)) if call else run_op(node.target, args, kwargs)
            values[node] = value
            yield node, value
            for used in node.all_input_nodes:
                uses[used] -= 1
                if not uses[used]:
                    del values[used]

    def run(self, inputs: Mapping[str, torch.Tensor]) -> list[Any]:
        """The flat outputs, computed by PyTorch."""
        return next(value for node, value in self.walk(inputs) if node.op == "output")  # type: ignore[no-any-return]


@functools.lru_cache(4096)
def op_name(target: Any) -> str:
    """ "aten.roll.default", "pd_op.topk" or "operator.getitem"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, SourceOp):
        return target.name
    return f"{getattr(target, 'namespace', None) or target.__module__.lstrip('_')}.{target.__name__}"


@functools.lru_cache(4096)
def op_kind(target: Any) -> str:
    """ "roll" for aten.roll.default."""
    return op_name(target).split(".")[1]


def run_op(target: Any, args: Any, kwargs: Any) -> Any:
    """Packs the arguments of an op that reads their layout, which need not be the one that tracing predicted."""
    if isinstance(target, SourceOp) or op_kind(target).lstrip("_").startswith(_READING_STRIDES):
        args, kwargs = fx.node.map_aggregate((args, kwargs), _packed)
    return target(*args, **kwargs)


def _packed(x: Any) -> Any:
    is_loose = isinstance(x, torch.Tensor) and (x.storage_offset() or not x.is_contiguous())
    return x.clone(memory_format=torch.contiguous_format) if is_loose else x


def is_random(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
