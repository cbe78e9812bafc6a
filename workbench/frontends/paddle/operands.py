"""Hands each operand to a rule in the form that its annotation asks for: a tensor, a number or a list of numbers."""

from __future__ import annotations

import functools
import inspect
import typing
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeAlias

import torch
from torch import fx

from workbench.errors import Unsupported
from workbench.frontends.paddle.known import Known
from workbench.frontends.paddle.rules.table import Floats, Ints, Rule, Tensors, Unused
from workbench.graph.program import Spec, origin
from workbench.graph.sizes import Size


@dataclass(frozen=True)
class Operand:
    node: fx.Node
    type: Spec | None  # with a formula for every size; None if it is not a tensor
    known: Known | None = None
    is_setting: bool = False  # Paddle made it only to pass an axis, a size or a factor


Given: TypeAlias = Operand | list[Operand] | None


def fit(rule: Rule, operands: list[Given]) -> list[Any]:
    parameters = _parameters(rule)
    if len(operands) > len(parameters):
        raise Unsupported(f"it has {len(operands)} operands, and its rule takes {len(parameters)}")
    return [_fit(name, forms, operand) for (name, forms), operand in zip(parameters, operands, strict=False)]


def guess(operands: list[Given]) -> list[Any]:
    """For an op with no rule yet: what Paddle passes as a setting becomes numbers."""

    def plain(operand: Given) -> Any:
        if isinstance(operand, Operand) and (known := operand.known) and operand.is_setting:
            is_list = origin(operand.node).op == "pd_op.full_int_array" or len(known.elements) != 1
            return list(known.elements) if is_list else known.elements[0]
        return operand

    return [plain(each) for each in operands]


def result_count(rule: Rule) -> int:
    returned = rule.__annotations__.get("return")
    return len(typing.get_args(returned)) if typing.get_origin(returned) is tuple else 1


def _fit(name: str, forms: tuple[Any, ...], operand: Given) -> Any:
    if operand is None or forms == (Unused,):
        return None
    knowns = [each.known for each in (operand if isinstance(operand, list) else [operand])]
    if None not in knowns:
        numbers = [number for each in knowns if each for number in each.elements]
        if int in forms or Ints in forms:
            numbers = [number if isinstance(number, Size) else int(number) for number in numbers]
        if Ints in forms or Floats in forms:
            return numbers
        if (int in forms or float in forms) and len(numbers) == 1:
            return numbers[0]
    if torch.Tensor in forms or Tensors in forms:
        return operand
    raise Unsupported(f"its operand {name!r} is computed from a tensor's values, and must follow from sizes alone")


@functools.cache
def _parameters(rule: Rule) -> list[tuple[str, tuple[Any, ...]]]:
    positional = [
        each for each in inspect.signature(rule).parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    return [
        (each.name, typing.get_args(each.annotation) if isinstance(each.annotation, UnionType) else (each.annotation,))
        for each in positional
    ]
