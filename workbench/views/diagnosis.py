"""What `c.diagnose()` and `step.check()` give. It needs only the trace's data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.trace import schema
from workbench.views import display

if TYPE_CHECKING:
    from pandas import DataFrame

_SHOWN = 5


class Diagnosis:
    """A `.verdict`, the `.suspects` and every op's share in `.shares`. `.data` is all of it as plain data."""

    def __init__(self, data: schema.Diagnosis) -> None:
        self.data = data
        self.healthy, self.verdict = data["healthy"], data["verdict"]
        self.output_error = float(data.get("output_error", "nan"))
        self.subgraph = data.get("subgraph", [])  # the fewest steps that show a fault of TensorRT's

    @cached_property
    def suspects(self) -> DataFrame:
        """Worst first, and empty when all is well. `path` leads from the suspect to an output."""
        import pandas as pd

        columns = ["step", "cause", "share", "explanation", "path"]
        return pd.DataFrame(self.data["suspects"], columns=columns).astype({"share": "float64"})

    @cached_property
    def shares(self) -> DataFrame:
        """Each op's share of the output error, largest first. A negative one cancels other ops' errors."""
        import pandas as pd

        table = pd.DataFrame(self.data.get("shares", {}).items(), columns=["step", "share"])
        return table.astype({"share": "float64"}).sort_values("share", ascending=False, ignore_index=True)

    @property
    def unexplained(self) -> float:
        """What the shares leave of the error. They are exact to first order, so a gross fault leaves more."""
        return 1 - sum(map(float, self.data.get("shares", {}).values())) if self.output_error else 0.0

    def summary(self) -> list[str]:
        lines = [self.verdict]
        # The error and the shares are measured against the graph, so they say nothing where that is at fault.
        if self.data["suspects"] and self.data["suspects"][0]["cause"] != "graph":
            where = "on the GPU" if self.data.get("errors_from") == "gpu" else "emulated"
            line = f"The output error is {self.output_error:.2g} ({where}), and {self.data.get('tolerance', 0):.2g}"
            rest = f" The ops' shares leave {self.unexplained:z.0%} unexplained." if self.data.get("shares") else ""
            lines.append(f"{line} is tolerated.{rest}")
            path = self.data["suspects"][0]["path"]
            shown = path if len(path) <= 8 else [*path[:4], f"({len(path) - 6} more)", *path[-2:]]
            lines += ["Path to the output: " + " -> ".join(shown)] if len(path) > 1 else []
        return lines + self.data.get("notes", [])

    def _tables(self) -> dict[str, DataFrame]:
        count = len(self.suspects)
        title = f"Suspects ({_SHOWN} of {count})" if count > _SHOWN else "Suspects"
        return {title: self.suspects[["step", "cause", "share"]].head(_SHOWN)}

    def __repr__(self) -> str:
        return display.text(self.summary(), self._tables())

    def _repr_html_(self) -> str:
        return display.html(self.summary(), self._tables())


@dataclass(frozen=True, repr=False)
class StepCheck:
    """One step against its op. It is true where the step is right."""

    step: str
    op: str
    error: float
    tolerance: float
    cause: str | None
    emulated: bool
    reason: str = ""  # why its layers could not run

    @property
    def ok(self) -> bool:
        return self.cause is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        head = f"{self.step} ({self.op}) " + ("is right" if self.ok else f"fails, cause: {self.cause}")
        where = "emulated" if self.emulated else "on the GPU"
        figures = f"Its error is {self.error:.1e} ({where}), and {self.tolerance:.1e} is tolerated"
        return f"{head}. {self.reason or figures}."
