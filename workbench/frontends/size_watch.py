"""What a model's code decides by its dynamic sizes while it is traced, and export does not record."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from workbench.frontends import source_lines
from workbench.graph.program import SourceLine


@dataclass
class SizeWatch:
    # Export takes every dynamic size to be at least 2, so it keeps no guard for `if x.shape[0] == 1`.
    branches: dict[sympy.Basic, SourceLine | None] = field(default_factory=dict)
    fixed_at: SourceLine | None = None  # the first line that made a dynamic size a constant

    @contextmanager
    def active(self) -> Iterator[None]:
        set_replacement = ShapeEnv._set_replacement

        def note_constant(env: ShapeEnv, symbol: Any, value: Any, *rest: Any) -> None:
            if value.is_number:
                self.fixed_at = self.fixed_at or source_lines.innermost()
            set_replacement(env, symbol, value, *rest)

        with (
            self._noting(torch.SymBool, "__bool__"),
            self._noting(torch.SymBool, "__int__"),
            self._noting(torch.SymInt, "__int__"),
            self._noting(torch.SymInt, "__index__"),
            mock.patch.object(ShapeEnv, "_set_replacement", note_constant),
            # PyTorch 2.11 branches on this division's remainder, which would tie pooling to even or to odd sizes.
            mock.patch("torch._meta_registrations.div_rtn", operator.floordiv),
        ):
            yield

    def _noting(self, kind: type, method: str) -> Any:
        """Patches a method that turns a symbolic value into a plain one, to note what the user's code was told."""
        decide: Callable[[Any], int] = getattr(kind, method)

        def noted(value: Any) -> int:
            formula, line, outcome = value.node.expr, source_lines.caller(), decide(value)
            if line and kind is torch.SymInt:
                self.branches.setdefault(sympy.Eq(formula, outcome), line)
            elif line:
                self.branches.setdefault(formula if outcome else sympy.Not(formula), line)
            return outcome

        return mock.patch.object(kind, method, noted)
