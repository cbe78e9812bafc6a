"""What a model does while it is traced, and export does not record."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import sympy
import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import source_lines
from workbench.graph.program import Program, SourceLine, origin


@dataclass
class Watch:
    # Export takes every dynamic size to be at least 2, so it keeps no guard for `if x.shape[0] == 1`.
    branches: dict[sympy.Basic, SourceLine] = field(default_factory=dict)
    fixed_at: SourceLine | None = None  # the first line that made a dynamic size a constant
    replaced: list[str] = field(default_factory=list)  # tensor attributes with new values that cannot be kept

    @contextmanager
    def sizes(self) -> Iterator[None]:
        """Notes the conditions on sizes that the user's own code decides by."""
        decide, settle = torch.SymBool.__bool__, ShapeEnv._set_replacement

        def deciding(condition: torch.SymBool) -> bool:
            formula, line = condition.node.expr, source_lines.caller()
            outcome: bool = decide(condition)
            if line:
                self.branches.setdefault(formula if outcome else sympy.Not(formula), line)
            return outcome

        def settling(env: ShapeEnv, symbol: Any, value: Any, *rest: Any) -> None:
            if value.is_number:
                self.fixed_at = self.fixed_at or source_lines.innermost()
            settle(env, symbol, value, *rest)

        with (
            mock.patch.object(torch.SymBool, "__bool__", deciding),
            mock.patch.object(ShapeEnv, "_set_replacement", settling),
        ):
            yield

    def keep_state(self, before: dict[str, tuple[dict[str, Any], str, torch.Tensor]], results: list[Any]) -> list[Any]:
        """Turns `self.buffer = new` into a write in place, which export records. `before` is from `attributes`."""
        writes = []
        for path, (holder, name, old) in before.items():
            new = holder.get(name)
            if new is old or (isinstance(new, torch.Tensor) and _is_cast(old, new)):
                continue
            is_buffer = "_buffers" not in holder
            if is_buffer and isinstance(new, torch.Tensor) and (new.dtype, new.shape) == (old.dtype, old.shape):
                writes.append((old, new.clone()))
                holder[name] = old
            else:
                self.replaced.append(path)
        if writes:
            results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
        for old, new in writes:
            old.copy_(new)
        return results

    def refuse_lost_state(self, program: Program) -> None:
        for name in program.weights:
            if (path := origin(program.nodes[name]).op) in self.replaced:
                raise InputError(
                    f"The model reads {path!r} and replaces it for its next call. An engine keeps such state only in "
                    "a buffer of fixed shape: use register_buffer, or pass it in and return it."
                )


def attributes(model: Any) -> dict[str, tuple[dict[str, Any], str, torch.Tensor]]:
    """Each buffer and plain tensor attribute by its path: the dict that holds it, its name there, and its value."""
    return {
        f"{path}.{name}".lstrip("."): (holder, name, value)
        for path, module in (model.named_modules() if isinstance(model, nn.Module) else ())
        for holder in (vars(module), module._buffers)
        for name, value in holder.items()
        if isinstance(value, torch.Tensor)
    }


@contextmanager
def unchanged(model: Any) -> Iterator[None]:
    """Puts back the attributes that a call replaces."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    saved = [(holder, dict(holder)) for module in modules for holder in (vars(module), module._buffers)]
    try:
        yield
    finally:
        for holder, contents in saved:
            holder.clear()
            holder.update(contents)


def _is_cast(old: torch.Tensor, new: torch.Tensor) -> bool:
    """As in `self.table = self.table.to(x)`, which changes nothing from the second call on."""
    if old.shape != new.shape:
        return False
    same_memory = torch._C._is_alias_of(old, new) and old.stride() == new.stride()
    is_other_float = old.dtype != new.dtype and old.is_floating_point() and new.is_floating_point()
    return same_memory or old.device != new.device or is_other_float
