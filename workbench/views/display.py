"""A few sentences, some tables and a figure, as text and as HTML that a saved notebook shows without a kernel."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from workbench.trace.schema import SourceLine

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NUMBER = "{:.3g}".format


def source(line: SourceLine | None) -> str:
    return f"{line['file']}:{line['line']}: {line['text']}" if line else ""


def some(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def text(lines: Sequence[str], tables: Mapping[str, DataFrame]) -> str:
    shown = [
        f"\n{title}\n{table.to_string(index=False, float_format=_NUMBER, na_rep='')}"
        for title, table in tables.items()
        if len(table)
    ]
    return "\n".join([*lines, *shown])


def html(lines: Sequence[str], tables: Mapping[str, DataFrame], figure: Figure | None = None) -> str:
    parts = [f"<p><b>{escape(lines[0])}</b></p>", *(f"<p>{escape(line)}</p>" for line in lines[1:])]
    if figure is not None:
        encoded = base64.b64encode(png(figure)).decode()
        parts.append(f'<img alt="Plot" style="max-width:100%" src="data:image/png;base64,{encoded}">')
    for title, table in tables.items():
        if len(table):
            parts.append(f"<p><b>{escape(title)}</b></p>")
            parts.append(table.to_html(index=False, float_format=_NUMBER, na_rep="", border=0))
    return block(parts)


def block(parts: Iterable[str]) -> str:
    # The classes keep MathJax away from a dollar sign in the user's source line.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def png(figure: Figure) -> bytes:
    """With a palette, which makes it smaller in a saved notebook."""
    from PIL import Image

    figure.savefig(drawn := io.BytesIO(), format="png")
    Image.open(drawn).convert("RGB").quantize(128).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()
