"""What shows with no script: HTML fallbacks and Graphviz figures."""

import shutil
from xml.etree import ElementTree

import pytest

import workbench as wb
from tests.traces import node, tower, trace
from workbench.views import static
from workbench.views.page import bundle
from workbench.views.saved import SavedTrace

NASTY = r"""<b>"q" \N &lt; a:b</b>"""


def drawn_text(figure):
    if not shutil.which("dot"):
        pytest.skip("needs the Graphviz program")
    return [each.text for each in ElementTree.fromstring(figure.pipe(format="svg")).findall(".//{*}text")]


def test_users_text_stays_text_in_html():
    data = trace([node(NASTY, ["x"], module=NASTY)], name=NASTY)
    for html in (static.trace_html(data), SavedTrace(data).steps[0]._repr_html_()):
        text = "".join(ElementTree.fromstring(html).itertext())
        assert NASTY in text and "Activation" in text


def test_users_text_stays_text_in_a_figure():
    pytest.importorskip("graphviz")
    saved = SavedTrace(trace([node(NASTY, ["x"]), node("next", [NASTY])]))
    assert NASTY in drawn_text(saved.to_graphviz())
    assert {NASTY, "ElementWise", "op = SUM"} <= set(drawn_text(saved.to_graphviz("next")))


def test_a_figure_folds_modules_until_it_is_readable():
    pytest.importorskip("graphviz")
    saved = SavedTrace(tower(500, nested=True))
    assert drawn_text(saved.to_graphviz()).count("25 ops") == 20
    assert "500 ops" in drawn_text(saved.to_graphviz(depth=1))
    with pytest.raises(wb.InputError, match="Did you mean 'op1'"):
        saved.to_graphviz("op_1")


def test_the_widget_is_small_and_carries_its_licences():
    pytest.importorskip("anywidget")
    script = bundle("widget.js")
    assert len(script.encode()) < 300_000 and "Permission is hereby granted" in script
