"""Matrix products."""

from workbench.converters.registry import converter
from workbench.network.ops import matmul
from workbench.network.tensor import Tensor


@converter("aten.matmul.default", "aten.mm.default", "aten.bmm.default", "aten.mv.default", "aten.dot.default")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@converter("aten.linear.default")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A weight that is transposed beforehand gets faster kernels than one that the layer transposes."""
    product = x @ weight.transpose(0, -1)
    return product if bias is None else product + bias


@converter("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """With a `beta` of 0 the bias is not read, so a NaN in it does not spread."""
    product = a @ b if alpha == 1 else matmul(a, b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)
