"""Matrix products, normalization and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from workbench.errors import Unsupported
from workbench.graph.sizes import Dim
from workbench.primitives import ops
from workbench.primitives.compound import along, flatten, positions, squeeze, swap, unsqueeze, widen
from workbench.primitives.lowerings.reduction import softmax
from workbench.primitives.lowerings.table import lowers
from workbench.primitives.ops import cast, reduce, select, shape_with
from workbench.primitives.value import Value, broadcast, compare, fill_const, reshape


@lowers("aten.matmul.default", "aten.mm.default", "aten.bmm.default", "aten.mv.default", "aten.dot.default")
def matmul(a: Value, b: Value) -> Value:
    """A vector is a matrix with one row or column."""
    if b.ndim == 1:
        return squeeze(matmul(a, unsqueeze(b, 1)), -1)
    return squeeze(ops.matmul(unsqueeze(a, 0), b), -2) if a.ndim == 1 else ops.matmul(a, b)


@lowers("aten.linear.default")
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    product = matmul(x, swap(weight) if weight.ndim == 2 else weight)
    return product if bias is None else product + bias


@lowers("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def addmm(bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    product = matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@lowers("aten.bilinear.default")
def bilinear(a: Value, b: Value, weight: Value, bias: Value | None) -> Value:
    rows = matmul(a, flatten(swap(weight, 0, 1), 1))
    product = reduce(reshape(rows, (*a.shape[:-1], weight.shape[0], weight.shape[2])) * unsqueeze(b, -2), -1)
    return product if bias is None else product + bias


def _standardized(x: Value, axes: Sequence[int], eps: float) -> Value:
    centred = widen(x) - reduce(widen(x), axes, True, "mean")
    return centred * (reduce(centred**2, axes, True, "mean") + eps) ** -0.5


def _affine(x: Value, weight: Value | None, bias: Value | None, axis: int | None = None) -> Value:
    """With an `axis`, the weight and bias lie along it."""
    for apply, operand in ((ops.mul, weight), (ops.add, bias)):
        if operand is not None:
            x = apply(x, cast(operand if axis is None else along(operand, axis, x.ndim), x.dtype))
    return x


@lowers("aten.layer_norm.default")
def layer_norm(x: Value, shape: Sequence[Dim], weight: Value | None, bias: Value | None, eps: float) -> Value:
    return _affine(_standardized(x, range(-len(shape), 0), eps), weight, bias)


@lowers("aten.group_norm.default")
def group_norm(x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float) -> Value:
    grouped = reshape(x, shape_with(x.shape, 1, groups, x.shape[1] // groups))
    return _affine(reshape(_standardized(grouped, range(2, grouped.ndim), eps), x.shape), weight, bias, 1)


@lowers("aten.batch_norm.default")
def batch_norm(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, var: Value, training: bool, _: float, eps: float
) -> Value:
    """With stored statistics it is one scale and one shift a channel."""
    if training:
        return _affine(_standardized(x, [0, *range(2, x.ndim)], eps), weight, bias, 1)
    scale = (1 if weight is None else widen(weight)) / ops.sqrt(widen(var) + eps)
    shift = (0 if bias is None else widen(bias)) - widen(mean) * scale
    return _affine(x, scale, shift, 1)


@lowers("aten.instance_norm.default")
def instance_norm(
    x: Value, weight: Value | None, bias: Value | None, mean: Any, var: Any, own_statistics: bool, _: float, eps: float
) -> Value:
    if not own_statistics:
        return batch_norm(x, weight, bias, mean, var, False, 0, eps)
    return _affine(_standardized(x, range(2, x.ndim), eps), weight, bias, 1)


@lowers("aten.scaled_dot_product_attention.default")
def attention(
    q: Value, k: Value, v: Value, mask: Value | None, dropout_p: float, is_causal: bool, scale: Any, enable_gqa: bool
) -> Value:
    if dropout_p:
        raise Unsupported("attention dropout is random; call model.eval() first")
    if enable_gqa:
        k, v = _repeat_heads(k, q), _repeat_heads(v, q)
    if scale is None:
        width = q.shape[-1]
        scale = 1 / math.sqrt(width) if isinstance(width, int) else fill_const((), width, widen(q).dtype) ** -0.5
    # Scaled first, as in the converter, since a half may not hold the plain products.
    scores = widen(ops.matmul(q * (cast(scale, q.dtype) if isinstance(scale, Value) else scale), swap(k)))
    if mask is not None and mask.dtype is not torch.bool:
        scores, mask = scores + cast(mask, scores.dtype), compare(mask, -math.inf, "ne")
    if is_causal:
        causal = positions(scores, -1) <= positions(scores, -2)
        mask = causal if mask is None else select(causal, mask, False)
    if mask is None:
        return ops.matmul(cast(softmax(scores, -1), v.dtype), v)
    # A query that may see nothing gives zeros, where softmax gives NaN.
    weights = select(mask, softmax(select(mask, scores, -math.inf), -1), 0)
    return ops.matmul(cast(weights, v.dtype), v)


def _repeat_heads(x: Value, q: Value) -> Value:
    """Each key or value head serves a group of query heads."""
    shape = (*x.shape[:-2], q.shape[-3] // x.shape[-3], *x.shape[-2:])
    return flatten(broadcast(unsqueeze(x, -3), shape), -4, -3)
