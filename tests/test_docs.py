"""Runs the examples of each page, top to bottom, and follows its links."""

import re
import shutil
from pathlib import Path

import pytest

import workbench as wb
from workbench.converters.registry import EVERYWHERE

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page)])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "notebooks" / "data", "data")
    monkeypatch.setenv("MPLBACKEND", "agg")
    assert wb.converter
    monkeypatch.setattr(EVERYWHERE, "own", dict(EVERYWHERE.own))
    script = tmp_path / "example.py"  # a real file, since converters and rules are shown by their source
    script.write_text("\n".join(examples(PAGES[name])), encoding="utf-8")
    names = {"__name__": "example"}
    exec(compile(script.read_text(encoding="utf-8"), script, "exec"), names)
    assert names["wb"] is wb


@pytest.mark.parametrize("name", PAGES)
def test_the_links_lead_somewhere(name):
    page = PAGES[name]
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
