"""Derivatives of a conversion, as conversions of their own."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import nn

from workbench.conversion import Conversion
from workbench.errors import ConversionError, InputError
from workbench.graph.program import op_name, origin
from workbench.primitives import Graph, linear_transpose, linearize, lower, raise_to_aten
from workbench.primitives.meanings import BINARY, UNARY
from workbench.primitives.rewriting import Wrt
from workbench.steps.precision import Precision

_ARITHMETIC = (*UNARY, *BINARY, "reduce", "pointwise")
_PRODUCTS = ("aten.matmul", "aten.linear", "aten.conv")


def jvp(conversion: Conversion, wrt: Wrt = None) -> Conversion:
    """Forward mode, at step 0: `(*inputs, *tangents) -> (*outputs, *tangents of the floating-point outputs)`.

    `wrt` lists the inputs or weights that have tangents, by name or as the model's own parameters. The default is
    every floating-point input.
    """
    lowered = _lower(conversion, "jvp")
    return _open(linearize(lowered, wrt), lowered, conversion)


def vjp(conversion: Conversion, wrt: Wrt = None, keep_outputs: bool = False) -> Conversion:
    """Reverse mode, at step 0: `(*inputs, *cotangents of the floating-point outputs) -> a tuple of gradients`.

    `wrt` is as for `jvp`. With `keep_outputs`, the model's own outputs come before the gradients.
    """
    lowered = _lower(conversion, "vjp")
    return _open(linear_transpose(linearize(lowered, wrt), keep_outputs=keep_outputs), lowered, conversion)


def _lower(conversion: Conversion, caller: str) -> Graph:
    if not isinstance(conversion, Conversion):
        given = type(conversion).__name__
        raise InputError(f"{caller} takes a conversion and not {given}, as in wb.{caller}(wb.open(model, inputs)).")
    if hooked := next(_hooked(conversion.program.eager), None):
        raise ConversionError(
            f"Cannot differentiate {conversion.program.name}: {hooked} has a backward hook, which may change gradients "
            f"and is no part of the graph. Remove it with its handle's remove(), and call wb.{caller} again."
        )
    return lower(conversion)


def _hooked(model: Any) -> Iterator[str]:
    """The modules and parameters with a backward hook, in the model or in one that a function refers to by name."""
    roots = {"model": getattr(model, "__self__", model)}
    with contextlib.suppress(TypeError, ValueError):  # it is no function, or a variable of it was deleted
        variables = inspect.getclosurevars(model)
        roots = {**variables.globals, **variables.nonlocals, **roots}
    for name, root in roots.items():
        if isinstance(root, nn.Module):
            for path, module in root.named_modules(prefix=name):
                if any(module._get_backward_hooks()) or module._get_backward_pre_hooks():
                    yield f"{path} ({type(module).__name__})"
            yield from (path for path, each in root.named_parameters(name) if each._backward_hooks)


def _open(derivative: Graph, lowered: Graph, source: Conversion) -> Conversion:
    program, settings = raise_to_aten(derivative), source.settings
    asked = settings.precision.keep_fp32
    fused = _fused(lowered) if settings.precision.name in ("fp16", "bf16") else set()
    keep_fp32 = [
        node.name
        for node in program.ops
        if origin(node).derived_from in (asked if op_name(node.target).startswith(_PRODUCTS) else asked | fused)
    ]
    precision = Precision(program, settings.precision.name, keep_fp32)
    return Conversion(
        program, dataclasses.replace(settings, precision=precision, converters=settings.converters.copy())
    )


def _fused(lowered: Graph) -> set[str | None]:
    """Ops such as norms and softmax, inside which PyTorch computes in float32 whatever their inputs are."""
    arithmetic = (op for op in lowered.ops if op.primitive in _ARITHMETIC and not op.output.is_constant)
    return {name for name, count in Counter(op.origin.derived_from for op in arithmetic).items() if count > 2}
