"""Without gradients, `nn.TransformerEncoder` leaves zeros at padded positions. Traced, it computes them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.fx import traceback as fx_traceback

SKIPPED_WITH_GRADIENTS = "skipped with gradients"  # an `Origin.gradient`: autograd sees the op's first operand


@contextmanager
def followed() -> Iterator[None]:
    """Around the traced call, to put the zeros in."""
    plain = nn.TransformerEncoder.forward

    def forward(
        self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, *rest: Any, **named: Any
    ) -> Any:
        arguments = self, src, mask, src_key_padding_mask, *rest
        if src_key_padding_mask is None or mask is not None or src.ndim != 3 or not _is_fast(self):
            return plain(*arguments, **named)
        with self.layers[-1].register_forward_hook(lambda _, __, y: _zeroed(y, src_key_padding_mask.bool())):
            return plain(*arguments, **named)

    with mock.patch.object(nn.TransformerEncoder, "forward", forward):
        yield


def _is_fast(encoder: nn.TransformerEncoder) -> bool:
    is_off = encoder.layers[0].training or torch.is_grad_enabled() or torch.is_autocast_enabled()
    return getattr(encoder, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled() and not is_off


def _zeroed(y: torch.Tensor, padded: torch.Tensor) -> torch.Tensor:
    """The fast path is taken only if all the padding comes last."""
    tail = torch.arange(y.shape[1], device=y.device) >= (~padded).sum(1, keepdim=True)
    skipped = (padded & (padded == tail).all())[..., None]
    with fx_traceback.annotate({"gradient": SKIPPED_WITH_GRADIENTS}):
        return y.masked_fill(skipped, 0)
