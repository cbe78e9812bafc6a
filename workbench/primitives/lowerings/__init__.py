"""ATen ops in primitives. A rule takes the op's own arguments, and its result is cast to the op's dtype."""

from workbench.primitives.lowerings import (
    arithmetic,
    creation,
    functions,
    indexing,
    layers,
    recurrent,
    reduction,
    resizing,
    shape,
    size,
    windows,
)
from workbench.primitives.lowerings.table import RULES, lowers

__all__ = [
    "RULES",
    "arithmetic",
    "creation",
    "functions",
    "indexing",
    "layers",
    "lowers",
    "recurrent",
    "reduction",
    "resizing",
    "shape",
    "size",
    "windows",
]
