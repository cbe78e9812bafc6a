"""Which rule raises which primitive."""

from collections.abc import Sequence

from workbench.graph.sizes import Dim
from workbench.primitives.rules import Rules

Ints = Sequence[int]
Dims = Sequence[Dim]
RULES = Rules()
raising = RULES.register
