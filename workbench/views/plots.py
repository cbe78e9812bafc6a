"""Matplotlib figures along a graph's ops. They stay readable at hundreds of ops by naming only what stands out."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from workbench.trace import schema
from workbench.views import display

if TYPE_CHECKING:
    from pandas import DataFrame

_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is only that
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
}
_BLUE, _ORANGE, _RED, _GREY = "#0072b2", "#e69f00", "#cc3311", "#666666"
_ALL_NAMED = 60  # up to this many ops, each has its name on the axis
_WIDTH = 12
_TOP = 0.97  # of the axes, where an infinite value is drawn


class Plot(Figure):
    """Shows in a notebook as the last line of a cell, with no help from pyplot."""

    def _repr_png_(self) -> bytes:
        return display.png(self)


@rc_context(_STYLE)
def report(data: schema.Report, nodes: Sequence[schema.Node]) -> Figure:
    names, timed = [op["name"] for op in data["ops"]], bool(data["groups"])
    figure, axes = _figure([3, 3] if timed else [3.4])
    if timed:
        _draw_groups(axes[0], data, names, _BLUE)
        loose = data["unattributed_ms"] or 0.0
        axes[0].set_title(
            f"Latency by kernel group, {data['label']}, {data['device']}: {data['latency_ms']:.3g} ms a call, "
            f"{loose:.2g} ms of kernels unattributed"
        )
    local, total = (_series(data, names, key) for key in ("local_error", "error"))
    _draw_errors(axes[-1], total, _BLUE, "accumulated", joined=True)
    _draw_errors(axes[-1], local, _ORANGE, "local (the op alone)", joined=False)
    where = "emulated" if data["errors_from"] == "emulator" else "on the GPU"
    _finish_errors(axes[-1], f"Error per op, {data['label']}, {where}")
    if len(names) > _ALL_NAMED:
        _name_peaks(axes[-1], list(enumerate(local)), names)
    modules = {node["name"]: node["module"] for node in nodes}
    _name_axis(axes, names, [modules.get(name, "") for name in names])
    return figure


@rc_context(_STYLE)
def comparison(reports: Sequence[schema.Report], labels: Sequence[str]) -> Figure:
    """Kernel groups differ between two engines, so time is drawn as it adds up along the graph."""
    names, timed = [op["name"] for op in reports[0]["ops"]], any(data["groups"] for data in reports)
    figure, axes = _figure([2.4] * (2 + timed))
    for data, label, colour in zip(reports, labels, (_BLUE, _ORANGE), strict=True):
        label += " (emulated)" * (data["errors_from"] == "emulator")
        if data["groups"]:
            ends = np.zeros(len(names))
            for _, last, group in _spans(data, names):
                ends[last] += group["ms"]
            axes[0].step(range(len(names)), ends.cumsum(), colour, label=f"{label}: {data['latency_ms']:.3g} ms a call")
        _draw_errors(axes[-2], _series(data, names, "error"), colour, label, joined=True)
        _draw_errors(axes[-1], _series(data, names, "local_error"), colour, label, joined=False)
    if timed:
        axes[0].set(title="Kernel time so far", ylabel="ms")
        axes[0].legend()
    _finish_errors(axes[-2], "Accumulated error")
    _finish_errors(axes[-1], "Local error")
    _name_axis(axes, names, [])
    return figure


@rc_context(_STYLE)
def grid(errors: DataFrame, suspects: Sequence[tuple[int, int]]) -> Figure:
    """`errors` has a row for each case and a column for each op. `suspects` are cells to mark."""
    figure, [axes] = _figure([1.2 + 0.26 * min(len(errors), 40)])
    values = np.clip(errors.to_numpy(), 1e-8, 1) if errors.size else np.full((len(errors), 1), np.nan)
    image = axes.imshow(values, "YlGnBu", LogNorm(1e-8, 1), aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="local error", format="{x:.0e}", pad=0.01, aspect=15)
    if suspects:
        rows, columns = zip(*suspects, strict=True)
        axes.scatter(columns, rows, 60, _RED, marker="X", edgecolors="white", linewidths=0.6, zorder=3)
    first = f". Crosses mark suspects, first {errors.columns[suspects[0][1]]}" if suspects else ""
    axes.set_title(f"Each op's own error in each case{first}")
    shown = range(0, len(errors), math.ceil(len(errors) / 40) or 1)
    axes.set_yticks(shown, [errors.index[row] for row in shown])
    _name_axis([axes], list(errors.columns), [])
    return figure


def _figure(heights: list[float]) -> tuple[Figure, list[Axes]]:
    figure = Plot(figsize=(_WIDTH, sum(heights) + 0.9), layout="constrained")
    return figure, list(figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0])


def _series(data: schema.Report, names: Sequence[str], key: str) -> list[float]:
    found = {op["name"]: op[key] for op in data["ops"]}  # type: ignore[literal-required]
    return [math.nan if found.get(name) is None else float(found[name]) for name in names]


def _spans(data: schema.Report, names: Sequence[str]) -> list[tuple[int, int, schema.Group]]:
    """Each group with the positions of its first and last op."""
    position = {name: i for i, name in enumerate(names)}
    placed = [([position[name] for name in group["ops"] if name in position], group) for group in data["groups"]]
    return [(min(places), max(places), group) for places, group in placed if places]


def _draw_groups(axes: Axes, data: schema.Report, names: Sequence[str], colour: str) -> None:
    """A bar for each group, at its last op. Groups that end at one op are stacked."""
    spans, below = _spans(data, names), Counter[int]()
    bottoms = []
    for _, last, group in spans:
        bottoms.append(below[last])
        below[last] += group["ms"]  # type: ignore[assignment]
    places, heights = [last for _, last, _ in spans], [group["ms"] for *_, group in spans]
    axes.bar(places, heights, max(0.8, len(names) / 350), bottoms, color=colour)
    axes.set(ylabel="ms", ymargin=0.22)
    labels = {last: display.some(group["ops"], 3) for _, last, group in sorted(spans, key=lambda span: span[2]["ms"])}
    _name_peaks(axes, list(below.items()), [labels.get(i, "") for i in range(len(names))])


def _draw_errors(axes: Axes, values: list[float], colour: str, label: str, joined: bool) -> None:
    """A log scale has no place for an exact result, so those are left out."""
    shown = [(i, value) for i, value in enumerate(values) if 0 < value < math.inf]
    size = 5 if len(values) <= _ALL_NAMED else 2.5
    style = ("o-" if len(values) <= _ALL_NAMED else "-") if joined else "o"
    axes.plot([i for i, _ in shown], [v for _, v in shown], style, color=colour, ms=size, lw=1.1, label=label)
    if infinite := [i for i, value in enumerate(values) if value == math.inf]:
        is_first = not any(line.get_label() == "not finite" for line in axes.lines)
        [marks] = axes.plot(infinite, [_TOP] * len(infinite), "|", color=_RED, transform=axes.get_xaxis_transform())
        marks.set_label("not finite" if is_first else "_")


def _finish_errors(axes: Axes, title: str) -> None:
    drawn = [y for line in axes.lines if line.get_transform() is axes.transData for y in np.asarray(line.get_ydata())]
    usual, high = float(np.median(drawn or [1e-7])), max(drawn, default=1e-3)
    low = min((y for y in drawn if y > usual / 300), default=usual) / 1.5  # far smaller ones would flatten the rest
    axes.set_yscale("log")
    bottom = 10 ** math.floor(math.log10(low))
    axes.set_ylim(bottom, max(high * max(3, (high / low) ** 0.25), 12 * bottom))
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.yaxis.set_minor_formatter("")
    axes.set(title=title, ylabel="relative error")
    axes.grid(axis="y", color="#e8e8e8")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=4, borderaxespad=0, columnspacing=1)


def _name_peaks(axes: Axes, points: list[tuple[int, float]], labels: Sequence[str]) -> None:
    """The highest few, in a row along the top, as far as their names do not run into each other."""
    taken: list[tuple[float, float]] = []
    count, above = len(labels), axes.get_xaxis_transform()
    for x, y in sorted((point for point in points if point[1] > 0), key=lambda point: -point[1])[:6]:
        width = count * len(labels[x]) / 175
        left = min(max(x - width / 2, 0), count - 1 - width)
        if all(left > b or left + width < a for a, b in taken):
            taken.append((left - count / 100, left + width + count / 100))
            target, system = ((x, y), axes.transData) if y < math.inf else ((x, _TOP), above)
            line = {"arrowstyle": "-", "color": "#aaaaaa", "lw": 0.6, "shrinkA": 0}
            axes.annotate(
                labels[x], target, (left + width / 2, 0.89), system, above, line, ha="center", size=8, c=_GREY
            )


def _name_axis(stack: Sequence[Axes], names: Sequence[str], modules: Sequence[str]) -> None:
    """Every op's name, or for a long graph its modules as bands."""
    axes, count = stack[-1], len(names)
    axes.set_xlim(-0.5 - count / 200, max(count, 1) - 0.5 + count / 200)
    if count > _ALL_NAMED and (bands := _bands(modules)):
        for each, (start, stop, _) in itertools.product(stack, bands[::2]):
            each.axvspan(start - 0.5, stop - 0.5, color="#f3f3f3", zorder=0, lw=0)
        ticks, labels = [(start + stop - 1) / 2 for start, stop, _ in bands], [name for *_, name in bands]
    else:
        spread = MaxNLocator(30, integer=True).tick_values(0, count - 1) if count > _ALL_NAMED else range(count)
        ticks = [int(i) for i in spread if 0 <= i < count]
        labels = [names[int(i)] for i in ticks]
    short = [label if len(label) <= 28 else f"…{label[-27:]}" for label in labels]
    axes.set_xticks(ticks, short, rotation=45, ha="right", rotation_mode="anchor", size=8)


def _bands(modules: Sequence[str]) -> list[tuple[int, int, str]]:
    """Runs of ops in one module, at the shallowest depth at which no module takes up a quarter of the graph."""
    for depth in range(1, 6):
        runs, start = [], 0
        for name, run in itertools.groupby(".".join(module.split(".")[:depth]) for module in modules):
            runs.append((start, start := start + len(list(run)), name))
        if runs and max(stop - start for start, stop, _ in runs) <= len(modules) / 4:
            wide = [(start, stop, name) for start, stop, name in runs if name and stop - start >= len(modules) / 70]
            return wide if sum(stop - start for start, stop, _ in wide) > len(modules) / 2 else []
    return []
