"""Starts a real JupyterLab, and drives it from a Playwright page."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]
PATIENCE = 120  # seconds: a busy machine is slow, and a passing test never waits this long
KERNEL = {"kernelspec": {"name": "plain", "display_name": "Plain", "language": "python"}}
OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--ServerApp.log_level=WARN",
]


@contextlib.contextmanager
def jupyterlab(home):
    """With settings of its own under `home`, and the extension as last built in this checkout."""
    folder, kernel = home / "work", home / "data/kernels/plain"
    folder.mkdir()
    kernel.mkdir(parents=True)
    # This kernel offers no debugger, whose front end logs errors of its own at a restart.
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps(KERNEL["kernelspec"] | {"argv": argv}))
    shutil.copytree(ROOT / "extensions/labextension", home / "data/labextensions/trt-workbench")
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    token = secrets.token_hex()
    environment = os.environ | {
        "JUPYTER_PATH": str(home / "data"),
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTER_TOKEN": token,
        "IPYTHONDIR": str(home / "ipython"),
        "PYTHONPATH": str(ROOT),
    }
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *OPTIONS], cwd=folder, env=environment)
    try:
        deadline = time.monotonic() + PATIENCE
        while not list(home.glob("runtime/jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        url = json.loads(next(home.glob("runtime/jpserver-*.json")).read_text())["url"]
        yield SimpleNamespace(folder=folder, url=lambda: f"{url}lab/workspaces/w{secrets.token_hex(4)}?token={token}")
    finally:
        server.terminate()
        server.wait(PATIENCE)


def command(page, name, **arguments):
    page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments])


def start(page, lab):
    page.goto(lab.url())
    page.locator(".jp-Launcher").wait_for()
    page.evaluate("jupyterapp.restored.then(() => {})")


def write_notebook(path, sources, outputs=()):
    cell = {"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": list(outputs)}
    cells = [cell | {"id": f"cell{i}", "source": source} for i, source in enumerate(sources)]
    path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": KERNEL, "cells": cells}))


def run(page, source):
    """Runs `source` in the notebook's last cell, and gives that cell's output."""
    page.evaluate(
        """async (source) => {
            const notebook = [...jupyterapp.shell.widgets("main")].find((each) => each.sessionContext);
            await notebook.sessionContext.ready;
            const cell = notebook.content.widgets.at(-1);
            notebook.content.activeCellIndex = notebook.content.widgets.length - 1;
            cell.model.sharedModel.setSource(source);
            await cell.constructor.execute(cell, notebook.sessionContext);
        }""",
        source,
    )
    return page.locator(".jp-CodeCell").last.locator(".jp-OutputArea")
