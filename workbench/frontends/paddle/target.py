"""A Paddle op as a node's target."""

from __future__ import annotations

from typing import Any

import torch
from torch._guards import active_fake_mode
from torch.fx.experimental import _config as symbolic

from workbench.graph.program import SourceOp


class PaddleOp(SourceOp):
    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        if active_fake_mode() is None:
            return super().__call__(*operands, **attributes)
        # PyTorch would look at the example's sizes to choose a CPU kernel or a short cut, and so assume things of them.
        with symbolic.patch(backed_size_oblivious=True), torch.backends.nnpack.flags(enabled=False):
            return super().__call__(*operands, **attributes)
