"""What a model does while it is traced, and export does not record."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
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
from workbench.frontends import guards, source_lines
from workbench.graph.program import Program, SourceLine, origin


@dataclass
class Watch:
    # Export takes every dynamic size to be at least 2, so it keeps no guard for `if x.shape[0] == 1`.
    branches: dict[sympy.Basic, SourceLine] = field(default_factory=dict)
    fixed_at: SourceLine | None = None  # the first line that made a dynamic size a constant
    replaced: list[str] = field(default_factory=list)  # tensor attributes with new values that cannot be kept
    assigned: list[str] = field(default_factory=list)  # attributes of any kind with new values

    @contextmanager
    def assignments(self, model: Any) -> Iterator[None]:
        before = [(path, module, dict(vars(module))) for path, module in _modules(model)]
        yield
        self.assigned = [
            f"{path}.{name}".lstrip(".")
            for path, module, old in before
            for name, value in vars(module).items()
            if name in old and old[name] is not value and not name.startswith("_flat_weight")
        ]

    @contextmanager
    def sizes(self) -> Iterator[None]:
        """Notes the conditions on sizes that the user's own code decides by."""
        decide, settle = torch.SymBool.__bool__, ShapeEnv._set_replacement

        def deciding(condition: torch.SymBool) -> bool:
            formula, line = condition.node.expr, source_lines.caller()
            outcome: bool = decide(condition)  # type: ignore[no-untyped-call]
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
            # PyTorch 2.11 branches on this division's remainder, which would tie pooling to even or to odd sizes.
            mock.patch("torch._meta_registrations.div_rtn", operator.floordiv),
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

    def refuse_lost_state(self, program: Program, model: Any, call: Callable[[], Any]) -> None:
        """A counter, or a tensor that starts as None, leaves no mark in the graph. Two calls of the model show it."""
        lost = [path for name in program.weights if (path := origin(program.nodes[name]).op) in self.replaced]
        if self.assigned and not lost and not program.signature.state:
            with unchanged(model), torch.no_grad():
                results = []
                for _ in range(2):
                    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
                        results.append(pytree.tree_leaves(call()))
            lost = [] if guards.same(*results) else self.assigned
        if lost:
            raise InputError(
                f"The model reads {lost[0]!r} and replaces it for its next call. An engine keeps such state only in "
                "a buffer of fixed shape: use register_buffer, or pass it in and return it."
            )


def attributes(model: Any) -> dict[str, tuple[dict[str, Any], str, torch.Tensor]]:
    """Each buffer and plain tensor attribute by its path: the dict that holds it, its name there, and its value."""
    return {
        f"{path}.{name}".lstrip("."): (holder, name, value)
        for path, module in _modules(model)
        for holder in (vars(module), module._buffers)
        for name, value in holder.items()
        if isinstance(value, torch.Tensor)
    }


@contextmanager
def unchanged(model: Any) -> Iterator[None]:
    """Puts back the attributes that a call replaces."""
    saved = [(holder, dict(holder)) for _, module in _modules(model) for holder in (vars(module), module._buffers)]
    try:
        yield
    finally:
        for holder, contents in saved:
            holder.clear()
            holder.update(contents)


def _modules(model: Any) -> Iterable[tuple[str, nn.Module]]:
    return model.named_modules() if isinstance(model, nn.Module) else ()


def _is_cast(old: torch.Tensor, new: torch.Tensor) -> bool:
    """As in `self.table = self.table.to(x)`, which changes nothing from the second call on."""
    if old.shape != new.shape:
        return False
    same_memory = old.untyped_storage()._cdata == new.untyped_storage()._cdata and old.stride() == new.stride()
    is_other_float = old.dtype != new.dtype and old.is_floating_point() and new.is_floating_point()
    return same_memory or old.device != new.device or is_other_float
