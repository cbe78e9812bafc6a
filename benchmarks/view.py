"""Times the view in Chromium, from opening a page to its first paint and from a key press to the next paint.

python -m benchmarks.view
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.browser import jupyter
from tests.traces import tower
from workbench.views.page import bundle
from workbench.views.saved import SavedTrace, load

STEPS = 100
BERT = """import torch, transformers, workbench as wb
model = transformers.BertModel(transformers.BertConfig()).eval()
c = wb.open(model, {"input_ids": torch.zeros(8, 128, dtype=torch.long)}, precision="fp16")
"""
LOAD = "import sys, time; t = time.perf_counter(); import workbench; workbench.load(sys.argv[1]); print(time.perf_counter() - t)"  # noqa: E501

# A task queued from an animation frame runs once that frame is painted.
PROBE = """
const afterPaint = (done) => requestAnimationFrame(() => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => done(performance.now());
    port2.postMessage(0);
});
const view = () => document.querySelector(".trt-workbench")?.shadowRoot;
window.firstPaint = new Promise((done) => {
    const look = () => afterPaint((now) => (drawn ? done(now) : ((drawn = view()?.querySelector(".box")), look())));
    let drawn;
    look();
});
addEventListener("keydown", (event) => {
    window.painted = new Promise((done) => {
        const observer = new MutationObserver(() => {
            observer.disconnect();
            afterPaint((now) => done(now - event.timeStamp));
        });
        observer.observe(view().querySelector(".position"), { subtree: true, characterData: true, childList: true });
    });
}, true);
"""


def new_page(browser: Browser) -> Page:
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.set_default_timeout(120_000)
    page.add_init_script(PROBE)
    return page


def steps(page: Page, pause: int = 0) -> str:
    """Other programs on the machine stretch the wall times, but hardly the CPU time of the page's main thread."""
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def cpu() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ThreadTime") * 1000

    times, start = [], cpu()
    for _ in range(STEPS):
        page.keyboard.press("ArrowRight")
        times.append(page.evaluate("painted"))
        page.wait_for_timeout(pause)
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    return f"step {median:.0f} ms (95th percentile {slow:.0f} ms, main thread {(cpu() - start) / STEPS:.0f} ms)"


def replay(browser: Browser, name: str, saved: SavedTrace, file: Path) -> None:
    saved.save(file)
    paints = []
    for _ in range(3):
        page = new_page(browser)
        page.goto(file.as_uri())
        paints.append(page.evaluate("firstPaint"))
    page.locator(".app:focus").wait_for()
    page.keyboard.press("Home")
    page.evaluate("painted")
    print(f"{name:18} first paint {statistics.median(paints):4.0f} ms, {steps(page)}", flush=True)
    for context in browser.contexts:
        context.close()


def live(browser: Browser, folder: Path) -> Path:
    """Each step goes to the kernel, converts the op and comes back. Gives the finished conversion's trace."""
    with jupyter.jupyterlab(folder) as lab:
        jupyter.write_notebook(lab.folder / "bert.ipynb", [""])
        page = new_page(browser)
        jupyter.start(page, lab)
        jupyter.command(page, "docmanager:open", path="bert.ipynb")
        output = jupyter.run(page, BERT + "c")
        expect(output.locator(".link-state")).to_have_text("live", timeout=120_000)
        output.locator("h1").click()
        print(f"{'BERT-base, live':18} {steps(page, pause=200)}, with 200 ms between presses", flush=True)
        print(f"{'BERT-base, live':18} {steps(page)}", flush=True)
        jupyter.run(page, "c.run().save('bert.trtrace')")
        page.close()
    return lab.folder / "bert.trtrace"


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as driver:
        folder, browser = Path(temporary), driver.chromium.launch(executable_path=shutil.which("chromium"))
        bert = live(browser, folder)
        replay(browser, "BERT-base", load(bert), folder / "page.html")
        replay(browser, "20,000 ops, flat", SavedTrace(tower(20_000, nested=False)), folder / "page.html")
        replay(browser, "20,000 ops, nested", SavedTrace(tower(20_000, nested=True)), folder / "page.html")
        seconds = float(subprocess.check_output([sys.executable, "-c", LOAD, bert]))
        print(f"wb.load of BERT-base, with its imports: {seconds * 1000:.0f} ms")
    print(f"The widget's bundle: {len(bundle('widget.js').encode()) / 1000:.0f} kB")


if __name__ == "__main__":
    main()
