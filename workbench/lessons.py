"""`workbench lessons`: copying the course, running it, and exporting it as pages."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from workbench.errors import InputError, writing
from workbench.files import replacing
from workbench.notebook import as_page, as_text, execute, read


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
    pages = {f"{each.stem}.html": as_page(read(each), each) for each in notebooks(arguments.source or course())}
    for name, text in pages.items():
        _write(arguments.folder / name, text.encode())
    print(f"Wrote {len(pages)} page{'s' * (len(pages) != 1)}. Open {arguments.folder / next(iter(pages))}")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    for path in [each for source in arguments.source for each in notebooks(source)]:
        print(f"Running {path}", flush=True)
        notebook = read(path)
        execute(notebook, path.parent)
        _write(path, as_text(notebook).encode())
    return 0


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _write(path: Path, contents: bytes) -> None:
    with writing(path), replacing(path) as partial:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(contents)
