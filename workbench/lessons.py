"""`workbench lessons`: copying the course, running it, and exporting it as pages that need no network."""

from __future__ import annotations

import argparse
import base64
import gzip
import importlib
import json
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from workbench.errors import InputError, WorkbenchError, writing
from workbench.files import replacing
from workbench.trace import Trace
from workbench.views.live import MIME_TYPE, WIDGET_MIME_TYPE
from workbench.views.page import page

_CELL_SECONDS = 1200  # a slow download of weights must fit
_LINK = re.compile(r"\[([^\]]*)\]\(([^):]+)\.ipynb\)")
_TEMPLATE = """{% extends "lab/index.html.j2" %}
{% block html_head_js %}<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<link rel="icon" href="data:,">{% endblock %}
{% block jupyter_widgets %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_css %}<style>
main { max-width: 1180px; margin: auto }
.jp-RenderedHTML.jp-OutputArea-output pre { font-family: var(--jp-code-font-family) }
.jp-OutputArea-output { border-left: 3px solid #8883; padding-left: 8px }
</style>{% endblock %}
"""


def add_command(commands: Any) -> None:
    parser = commands.add_parser("lessons", help="copy, run or export the course")
    actions = parser.add_subparsers(title="actions", required=True, metavar="ACTION")
    copying = actions.add_parser("copy", help="copy the lessons to a folder, keeping every file that is there")
    copying.add_argument("folder", type=_path, nargs="?", default="lessons", help="default: lessons")
    copying.set_defaults(run=_copy)
    exporting = actions.add_parser("export", help="write the lessons as pages that need only a browser")
    exporting.add_argument("folder", type=_path, nargs="?", default="lesson-pages", help="default: lesson-pages")
    exporting.add_argument("--source", type=_path, help="a notebook or a folder of them (default: the course)")
    exporting.set_defaults(run=_export)
    running = actions.add_parser("run", help="run notebooks from top to bottom, and store their outputs in them")
    running.add_argument("source", type=_path, nargs="+", help="a notebook or a folder of them")
    running.set_defaults(run=_run)


def course() -> Path:
    """A wheel has the lessons inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def notebooks(source: Path) -> list[Path]:
    found = sorted(source.glob("[!.]*.ipynb")) if source.is_dir() else [source] * source.is_file()
    if not found:
        raise InputError(f"There is no notebook at {source}.")
    return found


def files(folder: Path) -> list[Path]:
    """Without what Python and Jupyter leave behind."""
    found = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in found if not any(p.startswith((".", "__")) for p in file.relative_to(folder).parts))


def _copy(arguments: argparse.Namespace) -> int:
    source, copied, changed = course(), 0, []
    for file in files(source):
        name = file.relative_to(source)
        if not (target := arguments.folder / name).exists():
            _write(target, file.read_bytes())
            copied += 1
        elif target.read_bytes() != file.read_bytes():
            changed.append(str(name))
    print(f"Copied {copied} file{'s' * (copied != 1)} to {arguments.folder}.")
    if changed:
        print(f"Kept your own {', '.join(changed)}. For a fresh one, rename yours and copy again.")
    print(f'Start with: jupyter lab "{arguments.folder / notebooks(source)[0].name}"')
    return 0


def _export(arguments: argparse.Namespace) -> int:
    pages = {f"{each.stem}.html": as_page(read(each), each.stem) for each in notebooks(arguments.source or course())}
    for name, text in pages.items():
        _write(arguments.folder / name, text.encode())
    print(f"Wrote {len(pages)} page{'s' * (len(pages) != 1)}. Open {arguments.folder / next(iter(pages))}")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    for path in [each for source in arguments.source for each in notebooks(source)]:
        print(f"Running {path}", flush=True)
        notebook = read(path)
        execute(notebook, path.parent)
        _write(path, f"{_jupyter('nbformat').writes(notebook)}\n".encode())
    return 0


def read(path: Path) -> Any:
    nbformat = _jupyter("nbformat")
    try:
        return nbformat.read(path, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise InputError(f"{path} is damaged, or is not a notebook.") from None


def execute(notebook: Any, folder: Path) -> None:
    """Runs a notebook in a new kernel, and keeps only the outputs that still mean something without that kernel."""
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


def as_page(notebook: Any, name: str) -> str:
    """Each view becomes a frame that holds its own offline page."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _LINK.sub(r"[\1](\2.html)", cell.source)
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop("text/latex", None)  # MathJax would need the network
            if shown := output.get("data", {}).get(MIME_TYPE):
                view = page(Trace(json.loads(gzip.decompress(base64.b64decode(shown["packed"])))))
                style = "width:100%;height:620px;border:1px solid #8884"
                output.data = {"text/html": f'<iframe title="View" style="{style}" srcdoc="{escape(view)}"></iframe>'}
    notebook.metadata.title = next(iter(re.findall(r"\A# (.+)", "".join(c.source for c in notebook.cells[:1]))), name)
    return str(_jupyter("nbconvert").HTMLExporter(raw_template=_TEMPLATE).from_notebook_node(notebook)[0])


def _jupyter(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise WorkbenchError(f"This needs {error.name}, which comes with `pip install jupyterlab`.") from None


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _write(path: Path, contents: bytes) -> None:
    with writing(path), replacing(path) as partial:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(contents)
