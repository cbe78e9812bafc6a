"""The view itself, on the offline page."""

import re
from itertools import combinations

import pytest

from tests.traces import layer, node, report, tower, trace

expect = pytest.importorskip("playwright.sync_api").expect

OPS = [
    node("a", ["x"]),
    node("b", ["a"], module="left"),
    node("c", ["b"], module="left"),
    node("side", ["x"]),
    node("d", ["c", "side"]),
]
REPORT = report(
    {"a": 1e-4, "b": 3e-3, "c": "nan", "side": 0.0, "d": 2e-4}, [(0.1, ["a"]), (0.4, ["b", "c"]), (0.2, ["c", "d"])]
)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def find(page, text, key="Enter"):
    press(page, "/")
    page.get_by_role("textbox").fill(text)
    press(page, key)


def titles(page, kind):
    return expect(page.locator(f".box.{kind} .title"))


def test_stepping_and_breakpoints_by_keyboard_alone(show):
    page = show(trace(OPS))
    position, name = expect(page.locator(".position")), expect(page.locator(".inspector h2"))
    press(page, "Home", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft")
    name.to_have_text("b")
    titles(page, "waiting").to_have_text(["c", "side", "d"])
    press(page, "ArrowDown", "ArrowDown", "b", "r")
    position.to_have_text("3 / 5")
    press(page, "r")
    position.to_have_text("5 / 5")
    find(page, "a")
    press(page, "h")
    position.to_have_text("1 / 5")
    press(page, "ArrowDown", "Enter")
    titles(page, "group").to_have_text(["left"])


def test_a_layer_lights_its_line_and_shape_arithmetic_folds(show):
    data = trace(OPS)
    data["steps"][0]["layers"].insert(0, layer("a/size", "Shape", ["x"], 11, is_shape=True))
    page = show(data)
    find(page, "a")
    cards = page.locator("button.card b")
    expect(cards).to_have_text(["ElementWise", "Activation"])
    cards.last.click()
    expect(page.locator(".line.lit code")).to_have_text("return z.relu()")
    page.get_by_label("1 for shapes").check()
    page.locator(".line", has_text="z = x + y").click()
    expect(page.locator(".card[aria-pressed=true] b")).to_have_text(["Shape", "ElementWise"])


def test_dependencies_and_paths_light_up_through_closed_groups(show):
    page = show(trace(OPS))
    page.locator(".frame-title").click()
    page.locator("[data-name=side]").click()
    titles(page, "upstream").to_have_text(["x"])
    titles(page, "downstream").to_have_text(["d", "output"])
    page.locator("[data-name=a]").click()
    page.locator("[data-name=d]").click(modifiers=["Shift"])
    titles(page, "on-path").to_have_text(["a", "left", "d"])
    expect(page.locator(".edge.on-path")).to_have_count(2)
    expect(page.locator(".callout.path")).to_have_text("a reaches d through 2 ops")
    find(page, "side", "Shift+Enter")
    expect(page.locator(".callout.path")).to_have_text("a does not reach side")


def test_a_bar_selects_its_op_everywhere_and_fused_time_is_never_split(show):
    page = show(trace(OPS, report=REPORT))
    chart, second_bar = page.locator(".chart.latency svg"), {"x": 50 + 56 * 1.5, "y": 80}
    chart.hover(position=second_bar)
    expect(page.get_by_role("tooltip")).to_contain_text("b + c")
    chart.click(position=second_bar)
    titles(page, "selected").to_have_text(["b"])
    expect(page.locator(".facts .kernel")).to_have_text(re.compile("400 µs.*with c.*kernel1"))
    expect(page.locator(".box .figure")).to_have_text(["100 µs", "≤ 400 µs", "≤ 600 µs", "≤ 200 µs"])
    page.locator(".frame-title").click()
    expect(page.locator("[data-name=left] .figure")).to_have_text("≤ 600 µs")
    page.get_by_role("tab", name="Engine").click()
    expect(page.locator("tr.current")).to_contain_text("kernel1")
    page.get_by_role("tab", name="Table").click()
    page.get_by_role("button", name="Local error").click()
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["c", "b", "d", "a", "side"])


def test_a_failure_is_shown_in_place(show):
    data = trace(OPS, failure={"name": "c", "message": "k is above 3840", "code": "add", "line": 12})
    del data["steps"][2:]
    page = show(data)
    titles(page, "failed").to_have_text(["c"])
    expect(page.get_by_role("alert")).to_contain_text("k is above 3840")
    expect(page.locator(".line.failed code")).to_have_text("return z.relu()")


def test_splits_suspects_comparisons_and_replaced_converters(show):
    suspect = {"step": "b", "cause": "overflow", "share": 0.9, "explanation": "Too large.", "path": ["b", "c", "d"]}
    measured = report({"a": 1e-4}, [(0.1, ["a"]), (2.0, ["b"])])
    measured["kernels"][1]["name"] = "PyTorch"
    data = trace(
        OPS,
        report=measured,
        compared_with=report({"a": 1e-7}, [(0.3, ["a"])], label="fp32"),
        diagnosis={"healthy": False, "verdict": "b overflows.", "suspects": [suspect]},
        stages=[{"kind": k, "ops": ops} for k, ops in [("engine", ["a"]), ("PyTorch", ["b"]), ("engine", ["c", "d"])]],
    )
    data["steps"][4]["previous_layers"] = [layer("d/0", "Identity", ["c"], 11)]
    page = show(data)
    page.get_by_role("button", name="Path to output").click()
    titles(page, "on-path").to_have_text(["b", "c", "d"])
    expect(page.locator(".inspector .callout.fallback")).to_contain_text("Too large.")
    find(page, "d")
    expect(page.locator(".before button.card b")).to_have_text(["Identity"])
    page.get_by_role("tab", name="Engine").click()
    expect(page.locator(".stages li")).to_have_text(["Engine 1 1 op", "PyTorch b · 2 ms", "Engine 2 2 ops"])
    page.get_by_role("tab", name="Plots").click()
    page.locator(".chart.latency svg").hover(position={"x": 70, "y": 80})
    expect(page.get_by_role("tooltip")).to_contain_text("fp32: 300 µs")


def test_substeps_and_forward_beside_backward(show):
    ops = [
        node("tanh", ["x"], derived_from="tanh", phase="forward"),
        node("grad", ["tanh"], derived_from="tanh", phase="backward"),
    ]
    data = trace(ops)
    data["steps"][0]["substeps"] = [{"op": "aten.exp.default", "code": None}, {"op": "aten.div.Tensor", "code": "add"}]
    for i, each in enumerate(data["steps"][0]["layers"]):
        each["substep"] = i
    page = show(data)
    page.get_by_role("tab", name="Derivative").click()
    expect(page.locator("tbody td")).to_have_text(["tanh", "", "tanh", "grad"])
    find(page, "tanh")
    page.get_by_role("button", name="aten.div.Tensor").click()
    expect(page.locator(".card[aria-pressed=true] b")).to_have_text(["Activation"])


def test_names_that_look_like_markup_stay_text(show):
    text = """</script><img src=x onerror="alert('x')">"""
    ops = [node("a", ["x"], module=text), node("constructor", ["a"], module=text), node("__proto__", ["constructor"])]
    page = show(trace(ops, name=text))
    expect(page.locator("h1")).to_have_text(text)
    find(page, "constructor")
    expect(page.locator(".facts .mono").first).to_have_text(text)
    assert page.title().startswith(text) and page.locator("img").count() == 0


def test_a_model_with_no_ops(show):
    expect(show(trace([])).locator(".box .title")).to_have_text(["x", "output"])


@pytest.mark.parametrize("nested", [False, True])
def test_a_huge_graph_draws_only_a_part_and_no_boxes_overlap(show, nested):
    page = show(tower(20_000, nested))
    find(page, "op12349")
    expect(page.locator(".box.selected")).to_be_in_viewport()
    boxes = page.locator(".box .face").evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")
    assert len(boxes) < 200
    for a, b in combinations(boxes, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]
    page.get_by_role("tab", name="Table").click()
    expect(page.locator("tr.current")).to_be_in_viewport()
    assert page.locator("tr").count() < 50
