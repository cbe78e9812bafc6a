import gc

import pytest
import torch

import workbench as wb
from workbench import showing

pytest.importorskip("IPython")


class View:
    def __init__(self, conversion):
        self.session, self.heard = showing.session(conversion), []
        self.ask("sync")

    def hear(self, message):
        self.heard.append(message)

    def ask(self, method, **params):
        self.heard.clear()
        self.session.answer({"id": "1", "method": method, "params": params}, self.hear)
        return self.heard


def conversion():
    return wb.open(lambda x: x.exp().neg().sin().cos(), torch.rand(3))


def test_a_step_sends_only_what_changed():
    c = conversion().run(until="neg")
    view = View(c)
    c.step()
    patch = view.heard[-1]
    assert (patch["keep"], [step["name"] for step in patch["steps"]], patch["fields"]) == (2, ["sin"], {})
    assert set(patch["code"]) <= {patch["steps"][0]["code"]}
    c.back()
    assert view.heard[-1] == {"type": "patch", "keep": 2, "steps": [], "code": {}, "fields": {}}


def test_a_long_move_is_one_patch():
    c = conversion().run()
    assert [(each["type"], each.get("keep")) for each in View(c).ask("seek", position=0)] == [
        ("patch", 0),
        ("reply", None),
    ]
    assert c.steps == []


def test_a_selection_reaches_python_and_other_views_but_is_not_echoed():
    c = conversion()
    author, other = View(c), View(c)
    assert [each["type"] for each in author.ask("select", names=["sin"])] == ["reply"]
    assert c.selection == other.heard[-1]["selection"] == ["sin"]


def test_a_failure_arrives_in_place_and_its_repair_with_the_layers_before():
    c = conversion().run(until="neg")
    view = View(c)

    @c.converter("aten.sin")
    def refuse(x):
        raise wb.Unsupported("not today")

    patch, reply = view.ask("run")
    assert patch["fields"]["failure"]["message"] == "not today" and "error" not in reply
    c.converter("aten.sin", "aten.neg")(lambda x: x * 2)
    c.retry()
    patch = view.heard[-1]
    assert (patch["keep"], patch["fields"]["failure"]) == (1, None)
    assert [layer["type"] for layer in patch["steps"][0]["previous_layers"]] == ["Unary"]


def test_measuring_reports_progress_and_then_the_result():
    c = conversion()
    first, *_, patch, reply = View(c).ask("measure")
    assert first["type"] == "progress" and patch["fields"]["report"] == c.report.data and "error" not in reply


def test_a_bad_request_gets_an_error_and_changes_nothing():
    c = conversion()
    [reply] = View(c).ask("seek", position=99)
    assert "error" in reply and c.steps == []


def test_a_view_does_not_keep_its_conversion_alive():
    c = conversion()
    view = View(c)
    c._repr_mimebundle_()
    del c
    gc.collect()
    assert [each["type"] for each in view.ask("step")] == ["closed"]
