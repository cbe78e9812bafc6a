"""Reads the guards of a .pt2 file, which holds them as Python text."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from workbench.errors import InputError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": torch.sym_max,
    "min": torch.sym_min,
    "abs": abs,
    "round": round,
    "math.trunc": math.trunc,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "torch.sym_float": torch.sym_float,
    "torch._sym_sqrt": torch.sym_sqrt,
}


def parse(code: str, arguments: Mapping[str, Any]) -> sympy.Basic:
    """A guard as a saved program holds it, such as `L['x'].size()[0] % 2 == 0`. It is read, and never run."""

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(number):
                return number
            case ast.Name("L"):
                return arguments
            case ast.Subscript(holder, key):
                return value(holder)[value(key)]
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return value(tensor).shape
            case ast.Attribute(holder, name) if not name.startswith("_"):
                return getattr(value(holder), name)
            case ast.Call(function, operands):
                return _FUNCTIONS[ast.unparse(function)](*map(value, operands))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BoolOp(op, operands):
                return functools.reduce(_OPERATORS[type(op)], map(value, operands))
        raise KeyError(ast.unparse(node))

    try:
        holds = value(ast.parse(code, mode="eval").body)
    except (LookupError, AttributeError, TypeError, SyntaxError) as error:
        raise InputError(f"The exported program holds only where {code}, which an engine cannot check.") from error
    return holds.node.expr if isinstance(holds, torch.SymBool) else sympy.sympify(bool(holds))
