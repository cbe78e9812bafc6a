"""Ops that make a tensor."""

import math

import numpy as np
import torch
from torch import Tensor

from workbench.errors import Unsupported
from workbench.frontends.paddle.rules.table import Floats, Ints, rule


def _filled(shape: Ints, value: float | Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        return value.reshape(()).to(dtype).expand(shape)
    if dtype.is_floating_point and type(value) in (int, float) and abs(value) > (limits := torch.finfo(dtype)).max:
        # Paddle rounds to the nearest, where PyTorch refuses all that is past the largest.
        last_step = limits.max / (2 - limits.eps) * limits.eps
        value = math.copysign(limits.max if abs(value) - limits.max < last_step / 2 else math.inf, value)
    return torch.full(shape, value, dtype=dtype, device=device)


@rule("full")
def full(*, shape: Ints, value: float, dtype: torch.dtype, place: torch.device) -> Tensor:
    """The value is saved as a double, which rounds the largest int64 up and out of range."""
    if dtype is torch.int64:
        value = min(int(value), 2**63 - 1)
    return _filled(shape, value, dtype, place)


@rule("full_int_array")
def full_int_array(*, value: Ints, dtype: torch.dtype, place: torch.device) -> Tensor:
    return torch.tensor(value, dtype=dtype, device=place)


@rule("full_with_tensor")
def full_with_tensor(value: Tensor, shape: Ints, *, dtype: torch.dtype) -> Tensor:
    return _filled(shape, value, dtype, value.device)


@rule("full_like")
def full_like(x: Tensor, value: float | Tensor, *, dtype: torch.dtype | None) -> Tensor:
    return _filled(x.shape, value, dtype or x.dtype, x.device)


@rule("empty")
def empty(shape: Ints, *, dtype: torch.dtype, place: torch.device) -> Tensor:
    return _filled(shape, 0, dtype, place)


@rule("full_batch_size_like")
def full_batch_size_like(
    x: Tensor, *, shape: Ints, dtype: torch.dtype, value: float, input_dim_idx: int, output_dim_idx: int
) -> Tensor:
    sizes = [x.shape[input_dim_idx] if axis == output_dim_idx else size for axis, size in enumerate(shape)]
    return _filled(sizes, value, dtype, x.device)


@rule("assign_value")
def assign_value(values: Tensor) -> Tensor:
    """The values come as an operand, so that they count as a weight and stay out of traces."""
    return values.clone()


@rule("assign", "share_data", "assign_out")
def assign(x: Tensor, output: Tensor | None = None) -> Tensor:
    return x.clone()


@rule("arange")
def arange(start: float, end: float, step: float, *, dtype: torch.dtype, place: torch.device) -> Tensor:
    """Paddle counts the steps in the result's dtype, so in float32 0.3 goes into 2.1 seven times and no more."""
    start, end, step = (int(n) if isinstance(n, float) and n.is_integer() else n for n in (start, end, step))
    if dtype is torch.float32 and {type(start), type(end), type(step)} in ({float}, {int, float}):
        count = math.ceil((np.float32(end) - np.float32(start)) / np.float32(step))
        return torch.arange(count, dtype=dtype, device=place) * step + start
    return torch.arange(start, end, step, dtype=dtype, device=place)


@rule("linspace")
def linspace(start: float, stop: float, number: int, *, dtype: torch.dtype, place: torch.device) -> Tensor:
    if not dtype.is_floating_point:
        raise Unsupported("only floating-point results are converted")
    share: Tensor = torch.arange(number, device=place) / torch.sym_max(number - 1, 1)
    return (start * (1 - share) + stop * share).to(dtype)


@rule("eye")
def eye(rows: int, columns: int, *, dtype: torch.dtype, place: torch.device) -> Tensor:
    return (torch.arange(rows, device=place)[:, None] == torch.arange(columns, device=place)).to(dtype)


@rule("one_hot")
def one_hot(x: Tensor, classes: int) -> Tensor:
    return (x[..., None] == torch.arange(classes, device=x.device)).float()


def vector(numbers: Floats, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.tensor`, for numbers that may be symbolic."""
    parts = [torch.full([1], number, dtype=dtype, device=device) for number in numbers]
    return torch.cat(parts) if parts else torch.zeros(0, dtype=dtype, device=device)


@rule("shape64")
def shape64(x: Tensor) -> Tensor:
    """Only for sizes that are used as data. Those that shape another tensor stay formulas, with no op."""
    return vector(x.shape, torch.int64, x.device)


@rule("shape")
def shape(x: Tensor) -> Tensor:
    return vector(x.shape, torch.int32, x.device)


@rule("numel")
def numel(x: Tensor) -> Tensor:
    return torch.full([], x.numel(), dtype=torch.int64, device=x.device)
