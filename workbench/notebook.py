"""Reading a notebook, running it, and turning it into a page that needs no network."""

from __future__ import annotations

import base64
import importlib
import mimetypes
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from workbench.errors import InputError, WorkbenchError
from workbench.views.live import MIME_TYPE, WIDGET_MIME_TYPE
from workbench.views.page import OFFLINE, page

_CELL_SECONDS = 1200  # a slow download of weights must fit
_IMAGE = re.compile(r'(<img [^>]*?src=")([^":]+)(?=")')
_LINK = re.compile(r"\[([^\]]*)\]\(([^):]+)\.ipynb(#[^)]*)?\)")
_TEMPLATE = """{% extends "lab/index.html.j2" %}
{% block html_head_js %}{{ resources.head | safe }}{% endblock %}
{% block jupyter_widgets %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_css %}<style>
main { max-width: 1180px; margin: auto }
.jp-RenderedHTML.jp-OutputArea-output pre { font-family: var(--jp-code-font-family) }
.jp-OutputArea-output { border-left: 3px solid #8883; padding-left: 8px }
</style>{% endblock %}
"""


def read(path: Path) -> Any:
    nbformat = _jupyter("nbformat")
    try:
        return nbformat.read(path, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise InputError(f"{path} is damaged, or is not a notebook.") from None


def as_text(notebook: Any) -> str:
    return f"{_jupyter('nbformat').writes(notebook)}\n"


def execute(notebook: Any, folder: Path) -> None:
    """Runs a notebook in a new kernel, and keeps only the outputs that still mean something without that kernel."""
    kernel = notebook.metadata.get("kernelspec", {}).get("name", "python3")
    if kernel.lower() not in (installed := _jupyter("jupyter_client.kernelspec").find_kernel_specs()):
        raise InputError(
            f"The notebook asks for the kernel {kernel!r}, and this machine has {', '.join(installed) or 'none'}. "
            "Choose one in JupyterLab, and save the notebook."
        )
    failures = _jupyter("nbclient.exceptions")
    client = _jupyter("nbclient").NotebookClient(
        notebook,
        resources={"metadata": {"path": folder}},
        timeout=_CELL_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    )
    try:
        client.execute()
    except (failures.CellExecutionError, failures.CellTimeoutError, failures.DeadKernelError) as error:
        raise WorkbenchError(f"The notebook failed, and is left as it was.\n{error}") from None
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(_lasting(cell.outputs))


def _lasting(outputs: list[Any]) -> Iterator[Any]:
    for output in outputs:
        data = output.get("data", {})
        if MIME_TYPE in data:
            data[MIME_TYPE]["id"] = ""  # of a conversion that ends with the kernel
            data.pop(WIDGET_MIME_TYPE, None)
        if WIDGET_MIME_TYPE not in data and output.get("name") != "stderr":  # progress bars and libraries' notices
            yield output


def as_page(notebook: Any, path: Path) -> str:
    """Each view becomes a frame that holds its own offline page. Images that lie beside `path` are embedded."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _LINK.sub(r"[\1](\2.html\3)", cell.source)
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop("text/latex", None)  # MathJax would need the network
            if shown := output.get("data", {}).get(MIME_TYPE):
                view = page(path.stem, shown["packed"])
                style = "width:100%;height:620px;border:1px solid #8884"
                output.data = {"text/html": f'<iframe title="View" style="{style}" srcdoc="{escape(view)}"></iframe>'}
    heading = re.match(r"# (.+)", notebook.cells[0].source) if notebook.cells else None
    notebook.metadata.title = heading[1] if heading else path.stem
    exporter = _jupyter("nbconvert").HTMLExporter(raw_template=_TEMPLATE)
    html, _ = exporter.from_notebook_node(notebook, {"head": OFFLINE})
    return _IMAGE.sub(lambda found: found[1] + (_embedded(path.parent / unquote(found[2])) or found[2]), html)


def _embedded(image: Path) -> str | None:
    """nbconvert's own `embed_images` would also close every <details> before its contents."""
    kind = mimetypes.guess_type(image)[0] or ""
    if not kind.startswith("image/") or not image.is_file():
        return None
    return f"data:{kind};base64,{base64.b64encode(image.read_bytes()).decode()}"


def _jupyter(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise WorkbenchError(f"This needs {error.name}, which comes with `pip install jupyterlab`.") from None
