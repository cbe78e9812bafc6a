"""What `c.fix_precision()` did."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.views import display

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Repair:
    """`errors` and `latencies_ms` are before and after. With no GPU the errors are emulated and there is no latency."""

    kept: list[tuple[str, str, str]]
    total: int
    tolerance: float
    errors: tuple[float, float]
    latencies_ms: tuple[float, float] | None

    @property
    def ops(self) -> DataFrame:
        """The ops in float32."""
        import pandas as pd

        return pd.DataFrame(self.kept, columns=["step", "op", "module"])

    def summary(self) -> list[str]:
        names = f": {display.some([name for name, *_ in self.kept], 8)}" if self.kept else ""
        where = "on the GPU" if self.latencies_ms else "emulated"
        errors = " to ".join(f"{each:.2g}" for each in self.errors)
        cost = "Their cost in latency needs an NVIDIA GPU to measure."
        if self.latencies_ms:
            before, after = self.latencies_ms
            cost = f"The latency goes from {before:.3g} ms to {after:.3g} ms ({after / before - 1:+.0%})."
        return [
            f"{len(self.kept)} of {self.total} ops run in float32{names}.",
            f"The output error goes from {errors} ({where}), within {self.tolerance:g}.",
            cost,
        ]

    def __repr__(self) -> str:
        return display.text(self.summary(), {"In float32": self.ops})

    def _repr_html_(self) -> str:
        return display.html(self.summary(), {"In float32": self.ops})
