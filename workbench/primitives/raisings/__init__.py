"""Each primitive in ATen, in the form that suits TensorRT.

A rule takes the primitive's result `y` for its type, then its inputs and parameters. What it gives need only broadcast
to the shape of `y`.
"""

from workbench.primitives.raisings import elementwise, indexing, shape, sums, windows
from workbench.primitives.raisings.table import RULES

__all__ = ["RULES", "elementwise", "indexing", "shape", "sums", "windows"]
