"""Importing this registers the converters that come with the workbench: those of every module in this package."""

import importlib
import pkgutil

from workbench import converters
from workbench.converters.registry import converter

for _module in pkgutil.iter_modules(converters.__path__):
    importlib.import_module(f"{converters.__name__}.{_module.name}")

__all__ = ["converter"]
