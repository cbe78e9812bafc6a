"""Pooling."""

from collections.abc import Sequence
from typing import Any

from workbench.converters.convolution import Ints, per_axis
from workbench.converters.registry import converter
from workbench.graph.sizes import Dim
from workbench.network import ops
from workbench.network.tensor import Tensor


@converter("aten.max_pool2d.default")
def max_pool2d(x: Tensor, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> Any:
    if ceil_mode or max(dilation) > 1 or x.rank != 4:
        return NotImplemented
    return ops.pool("MAX", x, per_axis(window, 2), per_axis(stride or window, 2), per_axis(padding, 2))


@converter("aten.adaptive_avg_pool2d.default")
def adaptive_avg_pool2d(x: Tensor, size: Sequence[Dim]) -> Any:
    return x.mean([-2, -1], keepdim=True) if list(size) == [1, 1] else NotImplemented
