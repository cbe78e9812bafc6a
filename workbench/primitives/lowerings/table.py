"""Which rule lowers which op, and the type promotion that the rules share."""

from typing import Any

import torch

from workbench.converters.registry import Registry
from workbench.graph.program import HALVES
from workbench.graph.sizes import Size
from workbench.network.tensor import Tensor, result_type
from workbench.primitives.ops import cast
from workbench.primitives.value import Operand, Value, fill_const, is_float

RULES = Registry()
lowers = RULES.register


def promoted(*operands: Operand, to_float: bool = False) -> list[Value]:
    """Tensors of the dtype in which PyTorch combines these."""
    described = [Tensor("", x.dtype, x.shape) if isinstance(x, Value) else x for x in operands]
    dtype = result_type(*described, *[1.0] * to_float)
    if dtype.is_floating_point and not any(isinstance(x, Value) and is_float(x) for x in operands):
        dtype = torch.get_default_dtype()
    return [as_value(x, dtype) for x in operands]


def as_value(x: Any, dtype: torch.dtype) -> Value:
    if isinstance(x, Value):
        return cast(x, dtype)
    return fill_const((), int(x) if isinstance(x, float) and not dtype.is_floating_point else x, dtype)


def numbers(*operands: Operand, to_float: bool = False) -> list[Any]:
    """As `promoted`, for arithmetic: booleans count as integers, and beside a tensor a number stays one."""
    values = promoted(*operands, to_float=to_float)
    if values[0].dtype is torch.bool:
        return [cast(x, torch.int32) for x in values]
    if values[0].dtype in HALVES and any(isinstance(x, Size) for x in operands):  # it may be past a half's range
        return [as_value(x, torch.float32) for x in operands]
    has_tensor = any(isinstance(x, Value) for x in operands)
    return [x if has_tensor and not isinstance(x, Value) else value for x, value in zip(operands, values, strict=True)]
