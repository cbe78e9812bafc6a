import json
import random

import pytest
import torch
from torch import nn

import workbench as wb
from tests.regions.chains import ALL, Chain
from workbench import showing
from workbench.regions import display
from workbench.views.page import bundle

expect = pytest.importorskip("playwright.sync_api").expect

_HOST = """async (source) => {
    const widget = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
    const listeners = {};
    const send = async (request) => JSON.parse(await ask(request)).forEach(listeners["msg:custom"]);
    const model = { get: (name) => window.state[name], on: (name, listener) => (listeners[name] = listener), send };
    widget.default.render({ model, el: document.body });
}"""


def live(page, conversion):
    """The widget, with its messages carried to the conversion's session in this process."""
    shown, session, heard = conversion.widget(), showing.session(conversion), []

    def ask(request):
        heard.clear()
        session.answer(request, heard.append)
        return json.dumps(heard)

    page.expose_function("ask", ask)
    page.evaluate("(state) => (window.state = state)", {"packed": shown.packed, "conversion_id": shown.conversion_id})
    page.evaluate(_HOST, bundle("widget.js"))
    expect(page.locator(".link-state")).to_have_text("live")


def saved(conversion, tmp_path):
    conversion.save(tmp_path / "saved.trtrace")
    return wb.load(tmp_path / "saved.trtrace").data


def card(page, name):
    return page.get_by_role("figure", name=name, exact=True)


def box(page, name):
    return expect(card(page, name).locator("output .mono"))


def point(page, name, row, column, shape):
    area = card(page, name).locator(".grid").bounding_box()
    across, down = (column + 0.5) / shape[1], (row + 0.5) / shape[0]
    page.mouse.move(area["x"] + across * area["width"], area["y"] + down * area["height"])


def test_pointing_dragging_and_keys_on_a_saved_page(show, tmp_path):
    page = show(saved(wb.open(lambda x: x.roll(2, 1).T.cumsum(1), torch.rand(4, 5)), tmp_path))
    page.get_by_role("tab", name="Regions").click()
    box(page, "x").to_have_text("[0:3, 0]")

    point(page, "roll", 1, 0, (4, 5))
    box(page, "x").to_have_text("[1, 3]")
    box(page, "cumsum").to_have_text("[0, 1:4]")
    expect(card(page, "x").locator(".lit")).to_have_attribute("d", "M3 1H4v1H3z")
    page.mouse.down()
    point(page, "roll", 2, 1, (4, 5))
    page.mouse.up()
    page.mouse.move(0, 0)
    box(page, "x").to_have_text("[1:3, 3:5]")

    page.keyboard.press("ArrowRight")
    box(page, "roll").to_have_text("[1:3, 1:3]")
    expect(card(page, "x").locator("output")).to_contain_text("[1:3, :]4 · 20%")
    page.get_by_label("Index").fill("-1, 9")
    expect(page.get_by_label("Index")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Index").fill("-1, 2:")
    box(page, "x").to_have_text("[3, 0:3]")


@pytest.mark.parametrize("seed", range(1, len(ALL) - 3, 4))
def test_a_saved_page_agrees_with_python(show, tmp_path, seed):
    chain, rng = (
        Chain(seed, [kind for kind in ALL if kind.__name__ not in ("gather", "take", "scatter")]),
        random.Random(0),
    )
    c = wb.open(chain, chain.example)
    page = show(saved(c, tmp_path))
    page.get_by_role("tab", name="Regions").click()
    result = c.region("output")["output"]
    for query, start, end in ((c.region, result.name, "x"), (c.affected, "x", result.name)):
        card(page, start).locator(".grid").click()
        for _ in range(3):
            index = [rng.randrange(size) for size in query(start)[start].tensor_shape]
            page.get_by_label("Index").fill(str(index))
            region = query(start, index)[end]
            expected = display.box_text(region) + f"{region.count} ·" * bool(region)
            expect(card(page, end).locator("output")).to_contain_text(expected)


def test_a_live_image_model_lights_its_picture(page):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 4, 5, stride=2), nn.Conv2d(4, 2, 3)

        def forward(self, x):
            return self.second(self.first(x))

    live(page, c := wb.open(Model(), torch.rand(1, 3, 32, 32)))
    page.get_by_role("tab", name="Regions").click()
    expect(card(page, "x").locator("image")).to_have_count(1)
    point(page, "conv2d_1", 2, 7, (12, 12))
    box(page, "x").to_have_text(display.box_text(c.region("output", (0, 0, 2, 7))["x"]))
    box(page, "x").to_have_text("[0, :, 4:13, 14:23]")
    point(page, "x", 0, 0, (32, 32))
    box(page, "conv2d_1").to_have_text("[0, :, 0, 0]")


def test_following_the_example(page):
    live(page, wb.open(lambda x, order: x[order], (torch.rand(4, 3), torch.tensor([2, 0, 3]))))
    page.get_by_role("tab", name="Regions").click()
    box(page, "x").to_have_text("[:, 1]")
    expect(page.locator(".remarks")).to_contain_text("depends on the data")
    page.get_by_label("Follow the example").check()
    box(page, "x").to_have_text("[0, 1]")


def test_one_click_from_a_diagnosis_to_the_worst_elements_region(show, tmp_path):
    x = torch.ones(4, 5)
    x[2, 1] = 50
    c = wb.open(lambda x: x.roll(1, 1).neg(), x)
    c.converter("aten.neg")(lambda x: x)
    c.run().diagnose()
    page = show(saved(c, tmp_path))
    page.get_by_role("button", name="Show its region").click()
    box(page, "neg").to_have_text("[2, 2]")
    box(page, "x").to_have_text("[2, 1]")
