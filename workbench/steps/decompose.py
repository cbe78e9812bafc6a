"""An op with no converter as a small graph of simpler ones, by PyTorch's decompositions or the op's own rule."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch._refs
from torch import fx
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from workbench.errors import Unsupported
from workbench.frontends import functional, layouts, recurrent
from workbench.graph.program import SourceOp, on_device
from workbench.graph.sizes import Shape, Size, Symbol
from workbench.graph.symbolic import Fakes
from workbench.network.tensor import Tensor

# Those whose own ATen form writes in place, or depends on strides.
_PRIMS: dict[Any, Callable[..., Any]] = {
    torch.ops.prims.convert_element_type.default: lambda x, dtype: x.to(dtype),
    torch.ops.prims.view_of.default: torch.ops.aten.alias.default,
}


@dataclass(frozen=True)
class _TensorType:
    dtype: torch.dtype
    shape: Shape


def find(target: Any) -> Callable[..., Any] | None:
    if isinstance(target, SourceOp):
        return target.rule
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if target.namespace == "prims":
        return _in_aten(target)
    return functools.partial(_composite, target) if target._can_decompose() else decomposition_table.get(target)


def _in_aten(prim: Any) -> Callable[..., Any]:
    """PyTorch's decompositions speak in "prims", each of which knows how ATen says it."""
    return _PRIMS.get(prim) or prim.impl_aten


class _WithoutPrims(TorchFunctionMode):
    """Keeps prims out of a traced graph, since PyTorch cannot rid one that has them of in-place ops."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_prim = getattr(function, "namespace", None) == "prims"
        return (_in_aten(function) if is_prim else function)(*args, **kwargs or {})


def _composite(op: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Any:
    """An op that PyTorch itself defines by others."""
    with torch._C.DisableTorchFunction():  # or the tracer would record this call, and not what it does
        return op.decompose(*args, **kwargs)


def trace(target: Any, args: Any, kwargs: Any) -> tuple[fx.GraphModule, list[Any]]:
    """The graph, and the values for its placeholders."""
    leaves, nesting = pytree.tree_flatten((args, kwargs))
    # The text is part of the key, since 1, 1.0 and True are equal, as are 0.0 and -0.0.
    described = tuple(("", _TensorType(x.dtype, x.shape)) if isinstance(x, Tensor) else (repr(x), x) for x in leaves)
    module, symbols = _trace(target, nesting, described)
    return module, [*(x for x in leaves if isinstance(x, Tensor | Size)), *(symbol.size for symbol in symbols)]


@functools.lru_cache(512)
def _trace(target: Any, nesting: pytree.TreeSpec, described: tuple[Any, ...]) -> tuple[fx.GraphModule, list[Symbol]]:
    function = target if isinstance(target, SourceOp) else find(target)
    assert function is not None
    leaves = [leaf for _, leaf in described]

    def run(*given: Any) -> Any:
        rest = iter(given)
        filled = [
            next(rest) if isinstance(x, _TensorType | Size) else on_device(x, torch.device("cpu")) for x in leaves
        ]
        args, kwargs = nesting.unflatten(filled)
        args = [list(each) if isinstance(each, list) else each for each in args]  # a graph's own are frozen
        with _WithoutPrims():
            result = function(*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported("there is no converter for these arguments, and PyTorch has no decomposition for them")
        return tuple(result) if isinstance(result, tuple) else result  # a named one would be traced as a call

    def attempt(function: Callable[..., Any], **options: Any) -> tuple[fx.GraphModule, list[Symbol]]:
        fakes = Fakes()
        stand_ins = [
            fakes.size(x) if isinstance(x, Size) else fakes.tensor(x.dtype, x.shape)
            for x in leaves
            if isinstance(x, _TensorType | Size)
        ]
        return fakes.trace(function, stand_ins, **options), fakes.symbols

    # Tracing before dispatch keeps whole ops, such as `linear`, that have converters of their own.
    module, symbols = attempt(run, pre_dispatch=True)
    if not functional.make_functional(module.graph):
        module, symbols = attempt(torch.func.functionalize(run))
        if not functional.make_functional(module.graph):
            raise Unsupported("its decomposition changes a tensor in place")
    recurrent.restore(module.graph)
    layouts.settle(module.graph)
    functional.prune(module.graph)
    for node in module.graph.nodes:
        node.meta = {"spec": node.meta["spec"]}
    return module, symbols
