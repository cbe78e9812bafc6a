"""The saved record of a conversion. It needs only the standard library."""

from workbench.trace.file import Trace, load

__all__ = ["Trace", "load"]
