"""Each Paddle op said in PyTorch. Importing this registers the rules that come with the workbench."""

from workbench.frontends.paddle.rules import (  # noqa: F401
    activation,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    linear,
    normalization,
    ordering,
    pooling,
    recurrent,
    reduction,
    resizing,
    shape,
    slicing,
)
from workbench.frontends.paddle.rules.table import REFUSED, RULES, Rule, find, refusal

__all__ = ["REFUSED", "RULES", "Rule", "find", "refusal"]
