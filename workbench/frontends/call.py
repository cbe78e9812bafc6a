"""An example call of the user's model, flattened into named tensors."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from workbench.errors import InputError, UnknownName
from workbench.frontends import caches, ranges
from workbench.graph.signature import as_tensor, instances, is_paddle_tensor


@dataclass
class Call:
    function: Callable[..., Any]
    arguments: dict[str, Any]  # in calling order
    positional: int  # how many of them go by position
    updated: tuple[str, ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], inputs: Any) -> Call:
        """`inputs` is a tensor, a tuple or list of arguments, or a mapping of keyword arguments."""
        if inputs is None:
            raise InputError("The model needs example inputs: a tensor, a tuple, or a dict of keyword arguments.")
        by_name = isinstance(inputs, Mapping)
        args = () if by_name else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        arguments = _name(function, args, dict(inputs) if by_name else {})
        call = cls(function, {name: as_tensors(name, value) for name, value in arguments.items()}, len(args))
        refuse_opaque({f"The input {name!r}": leaf for name, leaf in call.leaves().items()})
        return call

    @property
    def nestings(self) -> dict[str, pytree.TreeSpec]:
        return {name: pytree.tree_structure(value) for name, value in self.arguments.items()}

    def leaves(self) -> dict[str, Any]:
        """A leaf inside an argument is named after its path: `past_0_key`."""
        found: dict[str, Any] = {}
        for name, value in self.arguments.items():
            for path, leaf in pytree.tree_leaves_with_path(value):
                unique = re.sub(r"\W+", "_", name + pytree.keystr(path)).rstrip("_") if path else name
                while unique in found or (path and unique in self.arguments):
                    unique += "_"
                found[unique] = leaf
        return found

    def leaves_with(self, tensors: Sequence[Any]) -> list[Any]:
        """The example's leaves, with these in place of its tensors."""
        rest = iter(tensors)
        return [next(rest) if isinstance(x, torch.Tensor) else x for x in self.leaves().values()]

    def with_leaves(self, leaves: Sequence[Any]) -> Any:
        """Calls the model with these in place of the example's leaves, and notes which arguments it updates."""
        values = pytree.tree_structure(list(self.arguments.values())).unflatten(leaves)
        before = [pytree.tree_flatten(value) for value in values]
        keywords = dict(list(zip(self.arguments, values, strict=True))[self.positional :])
        returned = self.function(*values[: self.positional], **keywords)
        self.updated = tuple(
            name
            for name, value, old in zip(self.arguments, values, before, strict=True)
            if caches.is_cache(value) and _identity(*old) != _identity(*pytree.tree_flatten(value))
        )
        for name, value in zip(self.arguments, values, strict=True):
            if name in self.updated and [each is value for each in instances(type(value), returned)] != [True]:
                raise InputError(f"The model updates {name!r}, so it must return that cache, and no other of its type.")
        return returned

    def _spanning(self, others: Sequence[Call]) -> dict[str, Any]:
        """`dynamic` for the ranges from the smallest size to the largest in these calls."""
        found: dict[str, Any] = {}
        for name, leaf in self.leaves().items():
            shapes: list[Any] = [getattr(call.leaves().get(name), "shape", None) for call in (self, *others)]
            if isinstance(leaf, torch.Tensor):
                if any(shape is None or len(shape) != leaf.ndim for shape in shapes):
                    raise InputError(f"The additional inputs must all have {name!r}, with {leaf.ndim} axes.")
                found[name] = [(min(seen), max(seen)) for seen in zip(*shapes, strict=True)]
        return found

    def dynamic_axes(self, dynamic: Any) -> dict[str, dict[int, Any]]:
        """The entries of `dynamic` by leaf name and axis."""
        if isinstance(dynamic, torch.export.ShapesCollection):
            dynamic = {name: dynamic[leaf] for name, leaf in self.leaves().items() if isinstance(leaf, torch.Tensor)}
        elif isinstance(dynamic, torch.export.AdditionalInputs):
            named = [_name(self.function, args, kwargs or {}) for args, kwargs in dynamic._examples]
            dynamic = self._spanning([Call(self.function, arguments, 0) for arguments in named])
        if isinstance(dynamic, tuple | list) and len(dynamic) == len(self.arguments):
            dynamic = dict(zip(self.arguments, dynamic, strict=True))
        if not isinstance(dynamic, Mapping):
            raise InputError(
                f"`dynamic` must look like {{{next(iter(self.arguments), 'x')!r}: {{0: (min, opt, max)}}}}."
            )
        leaves = self.leaves()
        ranges.check_names(dynamic, [*self.arguments, *leaves])
        spread = [entry for name, value in self.arguments.items() for entry in _spread(name, value, dynamic.get(name))]
        return {
            name: ranges.axes(name, entry if name in self.arguments else dynamic.get(name, entry), leaf.ndim)
            for (name, leaf), entry in zip(leaves.items(), spread, strict=True)
            if isinstance(leaf, torch.Tensor)
        }


def refuse_opaque(leaves: Mapping[str, Any]) -> None:
    """Tensors inside an object that PyTorch cannot open would become constants."""
    for label, leaf in leaves.items():
        inside = pytree.tree_leaves(getattr(leaf, "__dict__", None))
        if not isinstance(leaf, torch.Tensor | torch.nn.Module) and any(isinstance(x, torch.Tensor) for x in inside):
            kind = type(leaf).__name__
            raise InputError(
                f"{label} is a {kind} that holds tensors. Use a tuple or dict, or register the class: "
                f"torch.export.register_dataclass({kind}) for a dataclass."
            )


def as_tensors(name: str, argument: Any) -> Any:
    """With PyTorch's tensors in place of NumPy's and Paddle's."""
    return pytree.tree_map_only(_is_foreign, lambda array: as_tensor(name, array), argument)


def _is_foreign(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_paddle_tensor(value)


def _identity(leaves: Sequence[Any], nesting: pytree.TreeSpec) -> Any:
    """Changes when an argument gets other tensors or settings, and not when its tensors change in place."""
    return nesting, [id(x) if isinstance(x, torch.Tensor) else x for x in leaves if not isinstance(x, torch.SymInt)]


def _spread(name: str, value: Any, entry: Any) -> Iterator[Any]:
    """One entry for each leaf of `value`. A mapping of axes on a nested argument goes for all its tensors."""
    nesting = pytree.tree_structure(value)
    if nesting.is_leaf() or entry is None or (isinstance(entry, Mapping) and all(isinstance(k, int) for k in entry)):
        yield from [entry] * nesting.num_leaves
        return
    children = pytree.tree_leaves(value, is_leaf=lambda child: child is not value)
    entries = [entry.get(key) for key in value] if isinstance(entry, Mapping) and isinstance(value, Mapping) else entry
    if not isinstance(entries, list | tuple) or len(entries) != len(children):
        raise InputError(f"`dynamic` for {name!r} is not nested like that input.")
    for child, inner in zip(children, entries, strict=True):
        yield from _spread(name, child, inner)


def _name(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # a builtin, such as torch.where
        return {f"input_{i}": value for i, value in enumerate(args)} | kwargs
    parameters = signature.parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name in kwargs.keys() - parameters.keys():
            raise UnknownName("input", name, parameters)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"The inputs do not fit the model's arguments ({', '.join(parameters)}): {error}.") from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}_{i}": each for i, each in enumerate(value)}
        else:
            named |= value if parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named
