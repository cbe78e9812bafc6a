"""What `c.sweep()` gives: a grid of size against op, and the first failure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from workbench.views import display

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Case:
    """One set of inputs."""

    label: str
    status: Literal["ok", "failed", "skipped"]
    verdict: str
    output_error: float = math.nan
    local_errors: dict[str, float] = field(default_factory=dict, repr=False)
    suspects: list[str] = field(default_factory=list)
    cause: str | None = None
    on_gpu: bool = False
    inputs: Any = field(default=None, repr=False)  # of the first failure, to pass to `diagnose` or `repro`

    @property
    def step(self) -> str | None:
        return next(iter(self.suspects), None)


class Sweep:
    """`.cases` has a row for each size or batch, and `.grid` each op's local error there."""

    def __init__(self, steps: Sequence[str], results: Sequence[Case]) -> None:
        self.steps, self.results = steps, results
        self.first_failure = next((case for case in results if case.status == "failed"), None)
        self.healthy = self.first_failure is None and any(case.status == "ok" for case in results)

    @property
    def verdict(self) -> str:
        counts = {status: sum(case.status == status for case in self.results) for status in ("ok", "failed", "skipped")}
        skipped = f" {counts['skipped']} could not be tried." if counts["skipped"] else ""
        if first := self.first_failure:
            return (
                f"{counts['failed']} of {len(self.results)} cases fail, first {first.label}: {first.verdict}{skipped}"
            )
        where = "on the GPU" if any(case.on_gpu for case in self.results) else "emulated"
        return f"{counts['ok']} of {len(self.results)} cases are healthy ({where}).{skipped}"

    @cached_property
    def cases(self) -> DataFrame:
        import pandas as pd

        rows = [(c.label, c.status, c.output_error, c.step or "", c.cause or "", c.verdict) for c in self.results]
        return pd.DataFrame(rows, columns=["case", "status", "output_error", "step", "cause", "verdict"])

    @cached_property
    def grid(self) -> DataFrame:
        import pandas as pd

        rows = [[case.local_errors.get(step, math.nan) for step in self.steps] for case in self.results]
        return pd.DataFrame(rows, [case.label for case in self.results], list(self.steps), dtype="float64")

    def plot(self) -> Figure:
        from workbench.views import plots

        suspects = [(row, self.steps.index(step)) for row, case in enumerate(self.results) for step in case.suspects]
        return plots.grid(self.grid, suspects)

    def __repr__(self) -> str:
        return display.text([self.verdict], {"Cases": self.cases.drop(columns="verdict")})

    def _repr_html_(self) -> str:
        return display.html([self.verdict], {"Cases": self.cases.drop(columns="verdict")}, self.plot())
