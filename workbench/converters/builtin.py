"""Importing this registers the converters that come with the workbench."""

from workbench.converters import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    convolution,
    creation,
    indexing,
    linear,
    logic,
    normalization,
    ordering,
    pooling,
    reduction,
    shape,
    size,
    unary,
)
from workbench.converters.registry import converter

__all__ = ["converter"]
