"""The extension and the widget, in a real JupyterLab with a real kernel."""

import re
import shutil
import time
from pathlib import Path

import pytest

from tests.browser.jupyter import PATIENCE, command, run, start, write_notebook
from workbench.views.live import MIME_TYPE
from workbench.views.saved import load

expect = pytest.importorskip("playwright.sync_api").expect
STORED = Path(__file__).parents[1] / "trace/version1.trtrace"

OPEN = """import torch, workbench as wb
def model(x):
    y = torch.roll(x, 2, dims=1)
    return (y.permute(1, 0) * 3).exp(), x.neg()
c = wb.open(model, torch.rand(2, 5), precision="fp16")
c"""
SLOW = """import time
d = wb.open(lambda x: -x, torch.ones(1))
@d.converter("aten.neg")
def neg(x):
    open("busy", "w").close()
    time.sleep(600)
d"""
SESSION = "[...jupyterapp.shell.widgets('main')].find((each) => each.sessionContext).sessionContext"


def position(view):
    return expect(view.locator(".position"))


def test_a_live_conversion_in_a_cell_the_panel_and_a_widget(page, lab):
    write_notebook(lab.folder / "live.ipynb", [""])
    page.set_viewport_size({"width": 1900, "height": 1000})
    start(page, lab)
    command(page, "docmanager:open", path="live.ipynb")
    page.locator(".jp-CodeCell").wait_for()
    command(page, "trt-workbench:open")
    panel = page.locator("#trt-workbench-panel")
    expect(panel.locator(".placeholder")).to_contain_text("no conversion")

    inline = run(page, OPEN)
    expect(inline.locator(".link-state")).to_have_text("live")
    inline.get_by_label("Step forward").click()
    page.keyboard.press("ArrowRight")
    position(panel).to_have_text("2 / 5")
    page.keyboard.press("ArrowLeft")
    position(inline).to_have_text("1 / 5")
    expect(inline.locator(".source")).to_contain_text("y = torch.roll(x, 2, dims=1)")
    expect(inline.locator("button.card")).to_contain_text(["Slice"])
    # `b` is also the notebook's key for a new cell.
    inline.locator("[data-name=exp]").click()
    page.keyboard.press("b")
    expect(panel.locator(".box .breakpoint")).to_have_count(1)
    expect(page.locator(".jp-CodeCell")).to_have_count(1)
    command(page, "trt-workbench:run")
    position(inline).to_have_text("3 / 5")

    panel.locator("[data-name=roll]").click()
    panel.locator("[data-name=exp]").click(modifiers=["Shift"])
    expect(inline.locator(".box.on-path .title")).to_have_text(["roll", "permute", "mul", "exp"])
    expect(run(page, "c.selection, len(c.steps)")).to_contain_text("(['roll', 'exp'], 3)")
    run(page, "c.step(); c.selection = ['neg']")
    position(panel).to_have_text("4 / 5")
    expect(panel.locator(".inspector h2")).to_have_text("neg")

    panel.locator(".toolbar").get_by_label("Measure latency and error").click()
    panel.locator(".chart.error svg").click(position={"x": 60, "y": 60})
    expect(panel.locator(".inspector h2")).to_have_text("roll")

    inline = run(page, SLOW)
    expect(inline.locator(".link-state")).to_have_text("live")
    command(page, "notebook:create-output-view")
    expect(page.locator(".jp-LinkedOutputView .link-state")).to_have_text("live")
    page.locator(".jp-LinkedOutputView").get_by_label("Step forward").click()
    deadline = time.monotonic() + PATIENCE
    while not (lab.folder / "busy").exists() and time.monotonic() < deadline:
        page.wait_for_timeout(100)
    page.evaluate(f"{SESSION}.session.kernel.interrupt()")
    expect(page.locator(".jp-LinkedOutputView .notice")).to_have_text("Interrupted.")

    box = run(page, "import ipywidgets as w\nc.changed()\nw.VBox([w.Label('beside'), c.widget()])")
    expect(box.locator(".link-state")).to_have_text("live")
    box.get_by_label("Step back").click()
    position(panel).to_have_text("4 / 5")
    position(box).to_have_text("4 / 5")

    page.evaluate(f"{SESSION}.restartKernel()")
    for view in (panel, box):
        expect(view.locator(".notice")).to_contain_text("kernel has restarted")
        view.get_by_label("Step back").click()
        position(view).to_have_text("3 / 5")


def test_traces_and_saved_notebooks_open_with_no_conversion(page, lab):
    shutil.copy(STORED, lab.folder / "stored.trtrace")
    (lab.folder / "cut.trtrace").write_bytes(STORED.read_bytes()[:-40])
    saved = {"output_type": "display_data", "metadata": {}, "data": load(STORED)._repr_mimebundle_()}
    saved["data"][MIME_TYPE]["id"] = "from another kernel"
    write_notebook(lab.folder / "saved.ipynb", ["c", ""], [saved])
    start(page, lab)
    expect(page.locator(".jp-LauncherCard", has_text="TensorRT Workbench")).to_be_visible()

    page.locator(".jp-DirListing-item", has_text="stored.trtrace").dblclick()
    view = page.locator(".trt-workbench:visible")
    view.get_by_label("Back to the start").click()
    command(page, "trt-workbench:step")
    position(view).to_have_text(re.compile("^1 / "))
    expect(view).to_have_css("color-scheme", "light")
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(view).to_have_css("color-scheme", "dark")

    command(page, "docmanager:open", path="cut.trtrace")
    expect(view.locator(".placeholder")).to_contain_text("cut short")

    command(page, "docmanager:open", path="saved.ipynb")
    expect(page.locator(".jp-OutputArea .link-state").first).to_have_text("replay")
    # The notebook is not trusted, so showing it imports nothing.
    expect(run(page, "import sys; print('imported:', 'workbench' in sys.modules)")).to_contain_text("imported: False")
