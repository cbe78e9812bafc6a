"""Scaled dot-product attention, in the form that TensorRT fuses into one kernel."""

import math

import torch

from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Operand, Tensor, as_tensor, is_unrolled


@converter("aten.scaled_dot_product_attention.default")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if dropout_p:
        raise Unsupported("attention dropout is random; call model.eval() first")
    if enable_gqa:
        k, v = _repeat_heads(k, q), _repeat_heads(v, q)
    if not _fuses(q):
        q, k, v = q.widen(), k.widen(), v.widen()
    scores = (q * _scale(q.shape[-1], scale)) @ k.transpose(-1, -2)
    if is_causal:
        is_later = ops.arange(q.shape[-2]).unsqueeze(1) < ops.arange(k.shape[-2])
        scores = ops.where(is_later, -math.inf, scores)
    if mask is None or (mask.dtype is torch.bool and _always(mask)):
        return _weigh(scores, v)
    scores = ops.where(mask, scores, -math.inf) if mask.dtype is torch.bool else scores + _bias(mask, scores.dtype)
    result = _weigh(scores, v)
    if _shows_first_key(mask):
        return result
    # A query that may see nothing gives zeros, where softmax gives NaN.
    sees = mask if mask.dtype is torch.bool else mask != -math.inf
    sees_something = (sees & ~is_later if is_causal else sees).any(-1, keepdim=True)
    return result if _always(sees_something) else ops.where(sees_something, result, as_tensor(0, result.dtype))


def _weigh(scores: Tensor, v: Tensor) -> Tensor:
    """TensorRT can get attention over very few keys wrong, so the last key is repeated, with no weight."""
    if is_unrolled(count := scores.shape[-1]):
        position = ops.arange(8)
        repeated = ops.minimum(position, count - 1)
        scores, v = ops.where(position < count, scores.take(-1, repeated), -math.inf), v.take(-2, repeated)
    return scores.softmax(-1) @ v


def _fuses(q: Tensor) -> bool:
    """The fused kernel keeps its scores in float32. Separate layers would round them to half, or overflow."""
    return q.rank == 4 and isinstance(q.shape[-1], int) and q.shape[-1] in range(16, 257, 8)


def _scale(width: Dim, given: float | None) -> Operand:
    if given is not None:
        return given
    return max(width, 1) ** -0.5 if isinstance(width, int) else as_tensor(width) ** -0.5


def _bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """A float32 mask's "very negative" must stay finite in a narrower dtype, also once a score is added to it."""
    if mask.dtype is dtype:
        return mask
    lowest = torch.finfo(dtype).min / 2
    return ops.where((mask < lowest) & (mask != -math.inf), lowest, mask).to(dtype)


def _repeat_heads(x: Tensor, q: Tensor) -> Tensor:
    """Each key or value head serves a group of query heads."""
    group = q.shape[-3] // x.shape[-3]
    return x.unsqueeze(-3).expand([*x.shape[:-2], group, *x.shape[-2:]]).flatten(-4, -3)


def _shows_first_key(mask: Tensor) -> bool:
    """To every query. Most fixed masks do, and one column is quick to check."""
    if mask.constant is None or not mask.rank or mask.shape[-1] == 0:
        return False
    first = mask.constant.tensor[..., 0]
    return bool((first if mask.dtype is torch.bool else first != -math.inf).all())


def _always(condition: Tensor) -> bool:
    return condition.constant is not None and bool(condition.constant.tensor.all())
