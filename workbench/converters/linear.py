"""Matrix products."""

from workbench.converters.registry import converter
from workbench.graph.program import HALVES
from workbench.graph.sizes import ceil_divide
from workbench.network import block, ops
from workbench.network.tensor import Tensor

_SMALL_BIAS = 4
_ALIGNMENT = 8  # of the inner axis, for the fast kernels


@converter("aten.matmul.default", "aten.mm.default", "aten.bmm.default", "aten.mv.default", "aten.dot.default")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@converter("aten.linear.default")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A weight that is transposed beforehand gets faster kernels than one that the layer transposes."""
    return biased_product(x, weight.transpose(0, -1), bias)


@converter("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """With a `beta` of 0 the bias is not read, so a NaN in it does not spread."""
    if alpha == 1 and beta in (0, 1):
        return biased_product(a, b, bias if beta else None)
    product = a.for_totals() @ b.for_totals() * alpha
    return product + bias.for_totals() * beta if beta else product


def biased_product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """PyTorch rounds the sum once. TensorRT's fast kernels round the product first, which only a small bias bears."""
    if bias is None:
        return a @ b
    if a.dtype not in HALVES or not block.current().accumulate_in_fp32:
        return a @ b + bias
    if bias.constant is not None and bool((bias.constant.tensor.abs() <= _SMALL_BIAS).all()):
        return ((a @ b).widen() + bias).to(a.dtype)  # a kernel that does both skips the casts between
    if b.rank > 1 and bias.with_rank(b.rank).shape[-2] == 1:
        return _with_bias_as_row(a, b, bias)
    return (a.widen() @ b.widen() + bias).to(a.dtype)


def _with_bias_as_row(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    """The bias is one more row of `b`, which meets a column of ones in `a`."""
    inner = ceil_divide(a.shape[-1] + 1, _ALIGNMENT) * _ALIGNMENT
    b = ops.concat([b, bias.expand(b.shape_with(-2, 1))], -2)
    a = a.slice([0] * a.rank, a.shape_with(-1, inner), mode="fill", fill=1)
    return a @ b.slice([0] * b.rank, b.shape_with(-2, inner), mode="fill")
