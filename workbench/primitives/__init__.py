"""A small set of ops, and the transforms that take derivatives with it."""

from workbench.primitives.graph import Evaluator, Graph
from workbench.primitives.lowering import lower
from workbench.primitives.meanings import ELEMENTWISE
from workbench.primitives.value import Op, Value

__all__ = ["ELEMENTWISE", "Evaluator", "Graph", "Op", "Value", "lower"]
