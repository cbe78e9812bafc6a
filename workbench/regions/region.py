"""What a query gives: a region of each tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch

from workbench.regions import display, masks
from workbench.regions.dependence import Dependence, Masks, Named


class Region:
    """Some of one tensor's elements."""

    def __init__(self, tensor: Named, compact: masks.Mask) -> None:
        self.name, self.kind, self.dtype = tensor.name, tensor.kind, tensor.value.dtype
        self.tensor_shape, self.is_constant = tensor.shape, tensor.value.is_constant
        self.compact = compact  # broadcasts to the mask

    @property
    def mask(self) -> torch.Tensor:
        """Booleans of the tensor's shape."""
        return torch.from_numpy(np.array(np.broadcast_to(self.compact, self.tensor_shape), order="C"))

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.compact)) * math.prod(self.tensor_shape) // max(self.compact.size, 1)

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """The smallest tile that holds it all: `tensor[region.box]`."""
        spans = (self.positions(axis) for axis in range(len(self.tensor_shape)))
        return tuple(slice(int(each[0]), int(each[-1]) + 1) if self else slice(0, 0) for each in spans)

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return tuple(each.stop - each.start for each in self.box)

    @property
    def bytes(self) -> int:
        """Of the tile, in the tensor's dtype."""
        return math.prod(self.tile_shape) * self.dtype.itemsize if self else 0

    def positions(self, axis: int) -> masks.Integers:
        """The indices along one axis at which it has any element."""
        return masks.positions(self.compact, axis, self.tensor_shape[axis])

    def __bool__(self) -> bool:
        return self.count > 0

    def __repr__(self) -> str:
        return display.region_text(self)

    def _repr_html_(self) -> str:
        return display.region_html(self)


class Regions(Mapping[str, Region]):
    """Lists the tensors that have a region, in running order. Any other tensor's name gives an empty one.

    `notes` says where a region covers more than may be needed.
    """

    def __init__(
        self, title: str, dependence: Dependence, found: Masks, only: Sequence[str] | None, notes: list[str]
    ) -> None:
        self.title, self.notes, self._dependence = title, notes, dependence
        self._is_partial = only is not None
        tensors = dependence.tensors.values() if only is None else [dependence[name] for name in only]
        self._masks = {each.name: found.get(each.value) for each in tensors if self._is_partial or each.value in found}

    def __getitem__(self, name: str) -> Region:
        tensor = self._dependence[name]
        if self._is_partial and tensor.name not in self._masks:
            raise KeyError(f"{name!r} is not among the tensors that `only` asked for.")
        mask = self._masks.get(tensor.name)
        return Region(tensor, masks.everywhere(len(tensor.shape), False) if mask is None else mask)

    def __contains__(self, name: object) -> bool:
        try:
            return isinstance(name, str) and self._dependence[name].name in self._masks
        except ValueError:
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._masks)

    def __len__(self) -> int:
        return len(self._masks)

    def __repr__(self) -> str:
        return display.regions_text(self)

    def _repr_html_(self) -> str:
        return display.regions_html(self)
