"""What `c.measure()` gives: tables and plots of latency and error per op. It needs only the trace's data."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError
from workbench.trace import schema
from workbench.views import display

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_SHOWN = 5
_MEASURED = ["local_error", "error", "min", "max", "nonfinite"]


class Report:
    """`.ops` and `.kernels` are DataFrames, and `.data` is all of it as plain data."""

    def __init__(
        self, data: schema.Report, nodes: Sequence[schema.Node], compared_with: schema.Report | None = None
    ) -> None:
        self.data, self.compared_with = data, compared_with
        self._nodes = nodes
        self._changed: Callable[[], Callable[[], None] | None] = lambda: None

    @property
    def output_error(self) -> float:
        """The worst relative error among the model's outputs."""
        return float(self.data["output_error"])

    @property
    def latency_ms(self) -> float | None:
        """One call of the whole engine. None where it was not measured."""
        return self.data["latency_ms"]

    @property
    def unattributed_ms(self) -> float | None:
        """The time of the kernels that TensorRT ties to no op."""
        return self.data["unattributed_ms"]

    @property
    def emulated(self) -> bool:
        """Whether the errors come from the emulator, and not from a GPU."""
        return self.data["errors_from"] == "emulator"

    @cached_property
    def ops(self) -> DataFrame:
        """A row for each op. `group_ms` is the time of its whole kernel group, so the column must not be summed."""
        import pandas as pd

        nodes, groups = {node["name"]: node for node in self._nodes}, self.data["groups"]
        rows = [
            {
                **op,
                "step": op["name"],
                "op": nodes[op["name"]]["op"],
                "module": nodes[op["name"]]["module"],
                "group_ms": None if op["group"] is None else groups[op["group"]]["ms"],
                "errors_from": self.data["errors_from"],
                "source": display.source(nodes[op["name"]]["source"]),
            }
            for op in self.data["ops"]
        ]
        columns = ["step", "op", "module", *_MEASURED, "group", "group_ms", "errors_from", "source"]
        types = dict.fromkeys([*_MEASURED, "group_ms"], "float64") | {"nonfinite": "Int64", "group": "Int64"}
        return pd.DataFrame(rows, columns=columns).astype(types)

    @cached_property
    def kernels(self) -> DataFrame:
        """A row for each kernel, in running order. `ops` is empty where it cannot be attributed."""
        import pandas as pd

        table = pd.DataFrame(self.data["kernels"], columns=["name", "ms", "ops", "group"])
        table = table.astype({"ms": "float64", "group": "Int64"}).rename(columns={"name": "kernel"})
        return table.assign(share=table["ms"] / table["ms"].sum())

    def plot(self) -> Figure:
        """Latency above error, along the graph's ops."""
        from workbench.views import plots

        return plots.report(self.data, self._nodes)

    def compare(self, other: Report | Any) -> Comparison:
        """Sets this beside another report, or a conversion's. The view of this conversion then shows both."""
        if not isinstance(other, Report) and hasattr(other, "measure"):
            other = other.report or other.measure()
        if not isinstance(other, Report):
            raise InputError(f"A report compares with another report, and this is {type(other).__name__}.")
        if self.data["ops"] and not {op["name"] for op in self.data["ops"]} & {op["name"] for op in other.data["ops"]}:
            raise InputError("These two reports have no op in common. Compare two conversions of one model.")
        self.compared_with = other.data
        if changed := self._changed():
            changed()
        return Comparison(self, other)

    def on_change(self, method: Callable[[], None]) -> None:
        """Held weakly, so that a report does not keep its conversion's engines alive."""
        self._changed = weakref.WeakMethod(method)

    def summary(self) -> list[str]:
        data = self.data
        where = "emulated" if self.emulated else f"measured on {data['device']}"
        lines = [f"{data['label']}: output error {self.output_error:.2e} against {data['reference']} ({where})."]
        if self.latency_ms is None:
            lines.append(data["no_latency_reason"] or "Latency was not measured.")
        else:
            total, loose = sum(kernel["ms"] for kernel in data["kernels"]), self.unattributed_ms or 0.0
            lines.append(
                f"Latency {self.latency_ms:.3g} ms. Its {len(data['kernels'])} kernels add up to {total:.3g} ms, of "
                f"which {loose:.2g} ms ({loose / (total or 1):.0%}) belong to no op."
            )
        if spoiled := [op["name"] for op in data["ops"] if not math.isfinite(float(op["error"] or 0))]:
            lines.append(f"{spoiled[0]} is the first of {len(spoiled)} ops whose error is infinite. See c.diagnose().")
        return lines + data["notes"]

    def _highlights(self) -> dict[str, DataFrame]:
        worst = self.ops.sort_values("local_error", ascending=False, kind="stable").head(_SHOWN)
        tables = {"Largest local errors": worst[["step", "op", "module", "local_error", "error"]]}
        if self.data["groups"]:
            import pandas as pd

            slowest = sorted(self.data["groups"], key=lambda group: -group["ms"])[:_SHOWN]
            rows = [{"ms": group["ms"], "ops": display.some(group["ops"])} for group in slowest]
            tables["Slowest kernel groups"] = pd.DataFrame(rows)
        return tables

    def __repr__(self) -> str:
        return display.text(self.summary(), self._highlights())

    def _repr_html_(self) -> str:
        return display.html(self.summary(), self._highlights(), self.plot())


class Comparison:
    """Two reports side by side. `.ops` has a row for each op, and `.totals` one for each report."""

    def __init__(self, first: Report, second: Report) -> None:
        self.reports = first, second
        a, b = (report.data["label"] for report in self.reports)
        self.labels = (a, b) if a != b else (f"{a} (this)", f"{b} (other)")

    @cached_property
    def ops(self) -> DataFrame:
        measures = ["local_error", "error", "group_ms"]
        first, second = (report.ops[["step", *measures]] for report in self.reports)
        suffixes = f" [{self.labels[0]}]", f" [{self.labels[1]}]"
        table = (
            self.reports[0].ops[["step", "op", "module"]].merge(first).merge(second, "left", "step", suffixes=suffixes)
        )
        return table[["step", "op", "module", *(name + suffix for name in measures for suffix in suffixes)]]

    @cached_property
    def totals(self) -> DataFrame:
        import pandas as pd

        rows = [
            (label, report.output_error, report.latency_ms, report.data["errors_from"], report.data["device"] or "")
            for label, report in zip(self.labels, self.reports, strict=True)
        ]
        table = pd.DataFrame(rows, columns=["conversion", "output_error", "latency_ms", "errors_from", "device"])
        return table.astype({"latency_ms": "float64"})

    def plot(self) -> Figure:
        from workbench.views import plots

        return plots.comparison([report.data for report in self.reports], self.labels)

    def _highlights(self) -> dict[str, DataFrame]:
        a, b = (self.ops[f"local_error [{label}]"] for label in self.labels)
        moved = self.ops.loc[(a - b).abs().sort_values(ascending=False, kind="stable").index[:_SHOWN]]
        return {"The whole model": self.totals, "Largest changes in local error": moved.dropna(axis=1, how="all")}

    def __repr__(self) -> str:
        return display.text([" against ".join(self.labels)], self._highlights())

    def _repr_html_(self) -> str:
        return display.html([" against ".join(self.labels)], self._highlights(), self.plot())
