import shutil

import pytest

from tests.browser.jupyter import PATIENCE
from workbench import lessons, notebook
from workbench.cli import main

nbformat = pytest.importorskip("nbformat")
FIRST = "01-quick-start.ipynb"


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in sources]), path)


def test_copying_again_restores_what_is_missing_and_keeps_the_students_work(tmp_path, capsys):
    folder = tmp_path / "my course"
    assert main(["lessons", "copy", str(folder)]) == 0
    (folder / FIRST).write_text("my answers")
    (folder / "data" / "strokes.json").unlink()
    assert main(["lessons", "copy", str(folder)]) == 0
    assert (folder / FIRST).read_text() == "my answers"
    assert f"Copied 1 file to {folder}.\nKept your own {FIRST}." in capsys.readouterr().out
    originals = [file.relative_to(lessons.course()) for file in lessons.files(lessons.course())]
    assert sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file()) == originals


def test_bad_input_gets_one_line(tmp_path, capsys):
    (tmp_path / "file").write_text("[]")
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    foreign = nbformat.v4.new_notebook(metadata={"kernelspec": {"name": "elsewhere", "display_name": "Elsewhere"}})
    nbformat.write(foreign, tmp_path / "foreign.ipynb")
    for arguments, message in [
        (["run", tmp_path / "foreign.ipynb"], "asks for the kernel 'elsewhere'"),
        (["copy", tmp_path / "file"], "Cannot write"),
        (["run", tmp_path / "nowhere"], "There is no notebook"),
        (["run", tmp_path / "file"], "is not a notebook"),
        (["export", tmp_path / "pages", "--source", tmp_path], "cut.ipynb is damaged"),
    ]:
        assert main(["lessons", *map(str, arguments)]) == 2
        [line] = capsys.readouterr().err.splitlines()
        assert message in line


def test_running_stores_outputs_and_a_failure_changes_nothing(tmp_path, capsys):
    path = tmp_path / "a.ipynb"
    write_notebook(path, "import sys; print('notice', file=sys.stderr); print(open('input').read())")
    before = path.read_bytes()
    assert main(["lessons", "run", str(path)]) == 2
    assert "FileNotFoundError" in capsys.readouterr().err and path.read_bytes() == before
    (tmp_path / "input").write_text("beside it")
    assert main(["lessons", "run", str(tmp_path)]) == 0
    assert [output.text for output in notebook.read(path).cells[0].outputs] == ["beside it\n"]


def test_a_page_holds_the_images_beside_its_notebook(tmp_path):
    (tmp_path / "dot.png").write_bytes(b"picture")
    cell = nbformat.v4.new_markdown_cell("![A dot](dot.png) and [more](b.ipynb#Part)")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "a.ipynb")
    assert main(["lessons", "export", str(tmp_path / "pages"), "--source", str(tmp_path)]) == 0
    text = (tmp_path / "pages" / "a.html").read_text(encoding="utf-8")
    assert "data:image/png;base64,cGljdHVyZQ==" in text and 'href="b.html#Part"' in text
    assert "default-src 'none'" in text


def test_exported_pages_work_with_no_network(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    assert main(["lessons", "export", str(tmp_path)]) == 0
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto((tmp_path / FIRST).with_suffix(".html").as_uri())
        playwright.expect(page.frame_locator("iframe").get_by_text("aten.conv2d").first).to_be_visible()
        assert page.title() == "1. Quick start" and page.evaluate("scrollY") == 0
        page.get_by_text("Show an answer").click()
        playwright.expect(page.locator("details pre")).to_be_visible()
        for _ in range(8):
            with page.expect_navigation():
                page.locator("a[href$='.html']").last.click()
        assert page.title() == "9. A Paddle model"
    assert requests == [path.as_uri() for path in sorted(tmp_path.iterdir())] and not complaints
