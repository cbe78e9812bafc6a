"""PyTorch's attention kernels, as a lowered graph names them. Their other results serve only their backward passes."""

from workbench.converters.attention import attention
from workbench.converters.registry import converter
from workbench.errors import Unsupported
from workbench.network.tensor import Tensor

Results = list[Tensor | None]


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, causal: bool, scale: float | None
) -> Tensor:
    return attention(q, k, v, mask, p, causal, scale, q.shape[-3] != k.shape[-3])


@converter("aten._scaled_dot_product_flash_attention.default")
def flash(q: Tensor, k: Tensor, v: Tensor, p: float, causal: bool, debug: bool, scale: float | None) -> Results:
    if causal and q.shape[-2] != k.shape[-2]:
        raise Unsupported(
            "for unequal lengths this kernel has a causal mask of its own; use scaled_dot_product_attention"
        )
    return [_attend(q, k, v, None, p, causal, scale), *[None] * 8]


@converter("aten._scaled_dot_product_flash_attention_for_cpu.default")
def flash_for_cpu(
    q: Tensor, k: Tensor, v: Tensor, p: float, causal: bool, attn_mask: Tensor | None, scale: float | None
) -> Results:
    return [_attend(q, k, v, attn_mask, p, causal, scale), None]


@converter("aten._scaled_dot_product_efficient_attention.default")
def efficient(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, keep_sums: bool, p: float, causal: bool, scale: float | None
) -> Results:
    return [_attend(q, k, v, bias, p, causal, scale), *[None] * 3]


@converter("aten._scaled_dot_product_cudnn_attention.default")
def cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    keep_sums: bool,
    p: float,
    causal: bool,
    debug: bool,
    scale: float | None,
) -> Results:
    return [_attend(q, k, v, bias, p, causal, scale), *[None] * 8]
