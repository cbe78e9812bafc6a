"""Spares export the work whose results nobody reads here. The graph is the same with and without."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx import traceback as fx_traceback


@contextmanager
def taken() -> Iterator[Callable[[], None]]:
    """Around `torch.export.export`. Call what it gives once the model has returned.

    The program that comes out has no Python code, so `recompile` it before it runs.
    """
    with ExitStack() as stack:

        def skip(target: str) -> None:
            stack.enter_context(mock.patch(target, _nothing, create=True))

        def after_the_model() -> None:
            """Until then it may compile graphs of its own, as torch.cond does."""
            skip("torch.fx.GraphModule.recompile")  # six times over, for code that is never called
            skip("torch._export.verifier.Verifier.check")  # that it could be saved
            mode: Any = torch._guards.TracingContext.get().fake_mode
            if not mode.shape_env.var_to_range:
                skip("torch.export._trace._replace_unbacked_bindings")  # a search for symbols, where there are none

        skip("torch.fx.experimental.proxy_tensor._extract_tensor_metadata")  # repeats each node's fake value
        # With a stack trace at hand, export takes none for each weight.
        stack.enter_context(fx_traceback.preserve_node_meta())
        fx_traceback.set_stack_trace(["unknown"])
        yield after_the_model


def _nothing(*args: Any) -> None:
    return None
