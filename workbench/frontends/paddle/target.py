"""A Paddle op as a node's target."""

from __future__ import annotations

import logging
from typing import Any

from torch.utils import _pytree as pytree

from workbench.graph.program import SourceOp

_VIEWS = ("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "expand", "slice", "assign", "assign_value")
_FAKE_LOG = logging.getLogger("torch._subclasses.fake_tensor")  # it prints pages about an error that it also raises


class PaddleOp(SourceOp):
    @property
    def is_view(self) -> bool:
        """As on an ATen op: it only rearranges its operand, and so works in any precision."""
        return kind_of(self) in _VIEWS

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        """Several results come flat, even where one of them is a list."""
        was_disabled, _FAKE_LOG.disabled = _FAKE_LOG.disabled, True
        try:
            results = super().__call__(*operands, **attributes)
            return tuple(pytree.tree_leaves(results)) if isinstance(results, tuple) else results
        finally:
            _FAKE_LOG.disabled = was_disabled


def kind_of(op: SourceOp) -> str:
    """Its short name, the same for an in-place op and its twin."""
    return op.name.removeprefix("pd_op.").removesuffix("_")
