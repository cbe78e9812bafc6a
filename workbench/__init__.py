"""Step PyTorch and Paddle models into TensorRT, and see latency and error per op."""

import importlib
from typing import TYPE_CHECKING, Any

from workbench.errors import ConversionError, EngineError, InputError, Unsupported, WorkbenchError

if TYPE_CHECKING:
    from workbench import primitives
    from workbench.conversion import Conversion, convert, open
    from workbench.converters.builtin import converter
    from workbench.derivatives import jvp, vjp
    from workbench.network import ops
    from workbench.network.tensor import Tensor
    from workbench.runtime.engine import Engine, load_engine
    from workbench.steps.step import Step
    from workbench.views.saved import load

__version__ = "0.1.0"

# Imported on first use, so that opening a trace needs neither PyTorch nor TensorRT.
_HOMES = {
    "Conversion": "conversion",
    "convert": "conversion",
    "open": "conversion",
    "converter": "converters.builtin",
    "Tensor": "network.tensor",
    "Engine": "runtime.engine",
    "Step": "steps.step",
    "load": "views.saved",
    "load_engine": "runtime.engine",
    "jvp": "derivatives",
    "vjp": "derivatives",
}

_MODULES = {"ops": "network.ops", "primitives": "primitives"}

__all__ = [
    "Conversion",
    "ConversionError",
    "Engine",
    "EngineError",
    "InputError",
    "Step",
    "Tensor",
    "Unsupported",
    "WorkbenchError",
    "convert",
    "converter",
    "jvp",
    "load",
    "load_engine",
    "open",
    "ops",
    "primitives",
    "vjp",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"workbench.{_MODULES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
