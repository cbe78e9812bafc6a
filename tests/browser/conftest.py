import shutil

import pytest

from tests.browser.jupyter import PATIENCE, jupyterlab
from workbench.views.saved import SavedTrace


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Any error in the console fails the test."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, reduced_motion="reduce")
    page.set_default_timeout(PATIENCE * 1000)
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(f"{message.text} {message.location}"))
    page.on("pageerror", lambda error: errors.append(error.stack))
    yield page
    seen = list(errors)
    page.close()
    assert not seen


@pytest.fixture
def show(page, tmp_path):
    """Opens trace data as an offline page, which may ask for nothing but itself."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    file = tmp_path / "page.html"

    def show(data):
        SavedTrace(data).save(file)
        page.goto(file.as_uri())
        page.locator(".app:focus").wait_for()
        return page

    yield show
    assert {url for url in requests if not url.startswith(("blob:", "data:"))} == {file.as_uri()}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("jupyter")) as server:
        yield server
