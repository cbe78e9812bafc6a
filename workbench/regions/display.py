"""Regions as text, and as HTML that a saved notebook shows without a kernel."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from workbench.regions import masks
from workbench.views.display import some

if TYPE_CHECKING:
    from workbench.regions.dependence import Edge
    from workbench.regions.region import Region, Regions

_ROWS = 8
_CELLS = 64  # along a side of a picture
_LIT = "#3b7be8"
_COLUMNS = ("tensor", "shape", "box", "elements", "tile", "bytes")


def notes(vague: Iterable[Edge]) -> list[str]:
    steps: dict[str | None, dict[str, None]] = {}
    for edge in vague:
        steps.setdefault(edge.note, {})[edge.step] = None
    return [f"{some(list(names), 3)}: {note}" for note, names in steps.items()]


def aligned(lines: Sequence[str], remarks: Sequence[str]) -> str:
    wrapped = (line for each in remarks for line in textwrap.wrap(each))
    plain = (re.sub(r"[^\w .,:=]", "", each).replace("_", r"}\_\text{") for each in wrapped)
    rows = [*lines, *(rf"&\quad \text{{{each}}}" for each in plain)]
    return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"


def box_text(region: Region) -> str:
    spans = zip(region.box, region.tensor_shape, strict=True)
    parts = (
        str(x.start) if x.stop - x.start == 1 else ":" if x == slice(0, n) else f"{x.start}:{x.stop}" for x, n in spans
    )
    return f"[{', '.join(parts)}]" if region else "nothing"


def piece_text(region: Region) -> str:
    if not region:
        return f"nothing of {region.name}"
    is_solid = region.count == np.prod(region.tile_shape)
    return ("" if is_solid else f"{region.count:,} elements of ") + region.name + box_text(region)


def region_text(region: Region) -> str:
    _, shape, _, elements, tile, size = _cells(region)
    return f"Region({piece_text(region)} in {shape}: {elements} elements, tile {tile}, {size})"


def region_html(region: Region) -> str:
    return _table([region], 160)


def regions_text(regions: Regions) -> str:
    shown, rest = _chosen(regions)
    rows = [_COLUMNS, *map(_cells, shown)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([regions.title, *table, *rest, *regions.notes])


def regions_html(regions: Regions) -> str:
    shown, rest = _chosen(regions)
    remarks = "".join(f"<p>{escape(each)}</p>" for each in (*rest, *regions.notes))
    return f"<p><b>{escape(regions.title)}</b></p>{_table(shown, 48)}{remarks}"


def _chosen(regions: Regions) -> tuple[list[Region], list[str]]:
    """The inputs, then ops from end to end, then weights as far as there is room."""
    inputs, ops, weights = ([x for x in regions.values() if x.kind == kind] for kind in ("input", "op", "weight"))
    ops = ops if len(ops) <= _ROWS else [each for each in ops if not each.is_constant] or ops
    count = min(len(ops), max(_ROWS - len(inputs), 2))
    shown = inputs + [ops[i] for i in np.linspace(0, len(ops) - 1, count).round().astype(int)]
    shown += weights if len(shown) + len(weights) <= _ROWS or not shown else []
    left = len(regions) - len(shown)
    return shown, [f"… and {left:,} more, by name."] * bool(left)


def _cells(region: Region) -> tuple[str, ...]:
    shape, tile = ("×".join(map(str, each)) or "scalar" for each in (region.tensor_shape, region.tile_shape))
    elements = f"{region.count:,} of {int(np.prod(region.tensor_shape)):,}"
    return region.name, shape, box_text(region), elements, tile, f"{region.bytes:,} B"


def _table(regions: Sequence[Region], side: int) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return "".join(
            f'<{tag} style="text-align:left;white-space:nowrap;padding:3px 8px">{each}</{tag}>' for each in cells
        )

    body = "".join(f"<tr>{row('td', [_picture(each, side), *map(escape, _cells(each))])}</tr>" for each in regions)
    return f"<table><thead><tr>{row('th', ['', *_COLUMNS])}</tr></thead><tbody>{body}</tbody></table>"


def _picture(region: Region, side: int) -> str:
    """Two axes, by preference the last that are needed in part. A cell is lit if any element behind it is."""
    shape = region.tensor_shape
    if 0 in shape:
        return ""
    ranked = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, region.compact.shape[axis] > 1, axis))
    axes = sorted(axis for axis in ranked[-2:] if shape[axis] > 1)
    plane = masks.spelled_out(masks.any_along(region.compact, set(ranked) - set(axes)), shape, axes)
    plane = plane.reshape(-1, shape[axes[-1]] if axes else 1)
    for axis, size in enumerate(plane.shape):
        plane = np.logical_or.reduceat(plane, np.unique(np.arange(_CELLS) * size // _CELLS), axis)
    rows, columns = plane.shape
    runs = np.argwhere(np.diff(plane, axis=1, prepend=False, append=False)).reshape(-1, 4)
    lit = "".join(f"M{start} {y}H{stop}v1H{start}z" for y, start, _, stop in runs)
    lines = "".join([*(f"M0 {y}H{columns}" for y in range(1, rows)), *(f"M{x} 0V{rows}" for x in range(1, columns))])
    scale = min(side / rows, 2 * side / columns, side / 4)
    grid = f'<path d="{lines}" stroke="gray" stroke-opacity=".4" stroke-width="{0.7 / scale:.3f}"/>' * (scale >= 5)
    return (
        f'<svg width="{max(columns * scale, 8):.0f}" height="{max(rows * scale, 8):.0f}" role="img" '
        f'viewBox="0 0 {columns} {rows}" preserveAspectRatio="none" shape-rendering="crispEdges" '
        'style="display:block;background:#8883">'
        f'<title>{escape(piece_text(region))}</title><path d="{lit}" fill="{_LIT}"/>{grid}</svg>'
    )
