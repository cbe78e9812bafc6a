"""Functions of one element."""

from workbench.converters.registry import converter
from workbench.network.tensor import Tensor


def _direct(name: str, op: str) -> None:
    @converter(f"aten.{name}.default")
    def unary(x: Tensor) -> Tensor:
        return x.unary(op)


def _rounding(name: str) -> None:
    @converter(f"aten.{name}.default")
    def rounding(x: Tensor) -> Tensor:
        """Integers are whole already, and must not pass through floats."""
        return x.unary(name.upper()) if x.is_float else x


for _name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "erf", "neg"):
    _direct(_name, _name.upper())
_direct("reciprocal", "RECIP")
for _name in ("floor", "ceil", "round"):
    _rounding(_name)


@converter("aten.abs.default")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@converter("aten.rsqrt.default")
def rsqrt(x: Tensor) -> Tensor:
    return x.widen().sqrt().unary("RECIP")


@converter("aten.isnan.default")
def isnan(x: Tensor) -> Tensor:
    return x.isnan()
