"""How a model is called: the nesting, types and size ranges of its arguments, and the nesting of its results."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.dlpack import from_dlpack

from workbench.errors import InputError, UnknownName
from workbench.graph.sizes import Dim, Shape, evaluate, linear


@dataclass(frozen=True)
class Input:
    """A tensor argument. `name` is its placeholder's."""

    name: str
    dtype: torch.dtype
    shape: Shape


@dataclass(frozen=True)
class Fixed:
    """An argument that is not a tensor, whose value is built into the graph."""

    name: str
    value: Any


@dataclass(frozen=True)
class Guard:
    """A condition on the dynamic sizes that the graph relies on."""

    holds: Dim
    text: str


class Bound(dict[str, torch.Tensor]):
    """A call's tensors by input name."""

    arguments: Mapping[str, Any]  # as they were passed


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, pytree.TreeSpec]  # each argument's nesting, in calling order
    leaves: tuple[Input | Fixed, ...]
    results: pytree.TreeSpec
    guards: tuple[Guard, ...] = ()
    # Inputs that the model changes in place. The graph's last outputs are their new values.
    mutated: tuple[str, ...] = ()
    # Buffers that it changes, also listed in `mutated`: inputs of the graph that the caller does not pass.
    state: dict[str, torch.Tensor] = field(default_factory=dict)
    # Arguments that are objects, such as a key-value cache, which the model updates and returns.
    updated: tuple[str, ...] = ()
    # An op such as `as_strided` reads memory, and the graph takes that of the inputs to be packed.
    reads_memory: bool = False

    @classmethod
    def flat(cls, inputs: Sequence[Input], results: int | None) -> Signature:
        """For a model that takes plain tensors, and returns a tuple of `results` tensors or, for None, one."""
        leaf = pytree.tree_structure(0)
        returned = leaf if results is None else pytree.tree_structure((0,) * results)
        return cls({each.name: leaf for each in inputs}, tuple(inputs), returned)

    @cached_property
    def inputs(self) -> list[Input]:
        """Every tensor that the graph is given."""
        state = [Input(name, value.dtype, tuple(value.shape)) for name, value in self.state.items()]
        return [leaf for leaf in self.leaves if isinstance(leaf, Input)] + state

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """A call's tensors by input name. Checks nesting and layout; `check` does the rest."""
        for name in kwargs.keys() - self.parameters.keys():
            raise UnknownName("input", name, self.parameters)
        try:
            given = self._python_signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"The model takes ({', '.join(self.parameters)}): {error}.") from None
        tensors = Bound()
        tensors.arguments = given
        leaves = iter(self.leaves)
        for name, nesting in self.parameters.items():
            expected = [next(leaves) for _ in range(nesting.num_leaves)]
            if name not in given:
                if any(isinstance(leaf, Input) for leaf in expected):
                    raise InputError(f"The model takes ({', '.join(self.parameters)}), and {name!r} is missing.")
                continue
            try:
                values = nesting.flatten_up_to(given[name])
            except ValueError as error:
                raise InputError(f"{name!r} is not nested like the example input: {error}") from None
            for leaf, value in zip(expected, values, strict=True):
                if isinstance(leaf, Input):
                    tensors[leaf.name] = as_tensor(leaf.name, value)
                elif isinstance(value, torch.Tensor | np.ndarray) or (value is not leaf.value and value != leaf.value):
                    raise InputError(f"{leaf.name!r} was fixed at {leaf.value!r} when the model was opened.")
        if self.reads_memory:
            _refuse_unpacked(tensors)
        return tensors

    def check(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, int]:
        """Refuses a wrong dtype or size, and gives the value of each symbol."""
        sizes: dict[str, int] = {}
        read_from: dict[Dim, str] = {}
        for each in self.inputs:
            tensor = tensors[each.name]
            if tensor.dtype != each.dtype:
                raise InputError(f"{each.name!r} must be {each.dtype}, and is {tensor.dtype}.")
            if tensor.ndim != len(each.shape):
                raise InputError(f"{each.name!r} must have shape {list(each.shape)}, and has {list(tensor.shape)}.")
            for axis, (dim, size) in enumerate(zip(each.shape, tensor.shape, strict=True)):
                if (line := linear(dim)) and line[0].name not in sizes:
                    symbol, scale, offset = line
                    low, high = symbol.low * scale + offset, symbol.high * scale + offset
                    if not low <= size <= high or (size - offset) % scale:
                        steps = f" in steps of {scale}" if scale != 1 else ""
                        place = f"Axis {axis} of {each.name!r}"
                        raise InputError(f"{place} has size {size}, outside its range of {low} to {high}{steps}.")
                    sizes[symbol.name] = (size - offset) // scale
                    read_from[dim] = f"axis {axis} of {each.name!r}"
        for each in self.inputs:
            for axis, (dim, size) in enumerate(zip(each.shape, tensors[each.name].shape, strict=True)):
                if size != (wanted := evaluate(dim, sizes)):
                    tie = f"The model ties it to {read_from.get(dim, dim)}."
                    why = "Pass `dynamic` to let it vary." if isinstance(dim, int) else tie
                    raise InputError(f"Axis {axis} of {each.name!r} has size {size}, and must be {wanted}. {why}")
        for guard in self.guards:
            if not evaluate(guard.holds, sizes):
                found = ", ".join(f"{dim} ({place}) is {evaluate(dim, sizes)}" for dim, place in read_from.items())
                raise InputError(f"The graph holds only where {guard.text}, and {found}.")
        return sizes

    def finish(self, outputs: Sequence[Any], tensors: Mapping[str, torch.Tensor]) -> Any:
        """Writes the graph's last outputs into the tensors that the model mutates, and nests the rest."""
        count = len(outputs) - len(self.mutated)
        if self.mutated:
            _refuse_overlap(self.mutated, tensors)
        for name, value in zip(self.mutated, outputs[count:], strict=True):
            tensors[name].detach().copy_(value)
        results = self.results.unflatten(outputs[:count])
        if isinstance(tensors, Bound):
            for passed in (tensors.arguments[name] for name in self.updated):
                [new] = instances(type(passed), results)
                passed.__dict__ = vars(new)
        return results

    @cached_property
    def _python_signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind, default=None) for name in self.parameters])


def _refuse_unpacked(tensors: Mapping[str, torch.Tensor]) -> None:
    for name, x in tensors.items():
        if not x.is_contiguous() or x.storage_offset():
            raise InputError(
                f"The model reads memory with as_strided or resize, so {name!r} must be packed. "
                f"Pass {name}.contiguous().clone()."
            )


def _refuse_overlap(changed: Sequence[str], tensors: Mapping[str, torch.Tensor]) -> None:
    """In PyTorch the other input would see the change at once. The graph reads its old value."""
    if len({x.untyped_storage().data_ptr() for x in tensors.values()}) == len(tensors):
        return
    extents = {name: _extent(x) for name, x in tensors.items()}
    for name, other in itertools.product(changed, tensors):
        if other != name and max(extents[name][0], extents[other][0]) < min(extents[name][1], extents[other][1]):
            raise InputError(f"The model changes {name!r} in place, and {other!r} shares its memory. Pass a copy.")


def _extent(x: torch.Tensor) -> tuple[int, int]:
    """The first address that it uses, and the one after its last."""
    length = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)) if x.numel() else 0
    return x.data_ptr(), x.data_ptr() + length * x.element_size()


def instances(kind: type, tree: Any) -> list[Any]:
    return [each for each in pytree.tree_leaves(tree, is_leaf=lambda each: type(each) is kind) if type(each) is kind]


def is_paddle_tensor(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "paddle" and hasattr(value, "__dlpack__")


def as_tensor(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, np.ndarray):
        try:
            return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), requirements=["C", "W"]))
        except TypeError:
            raise InputError(
                f"{name!r} must hold numbers of a type that PyTorch has, and holds {value.dtype}."
            ) from None
    if is_paddle_tensor(value):
        return from_dlpack(value.detach())
    if not isinstance(value, torch.Tensor):
        raise InputError(f"{name!r} must be a tensor, and is {type(value).__name__}.")
    return value
