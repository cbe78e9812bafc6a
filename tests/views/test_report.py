import subprocess
import sys

import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from torch import nn

import workbench as wb
from workbench.views.diagnosis import Diagnosis
from workbench.views.report import Report

HOSTILE = "<script>$\\oops$</script>"


def timed(count, module="layers.{}"):
    """A report with a kernel for every third op."""
    names = [f"linear_{i}" for i in range(count)]
    nodes = [
        {"name": n, "op": "aten.linear", "module": module.format(i // 40), "source": None} for i, n in enumerate(names)
    ]
    groups = [{"ops": names[i : i + 3], "ms": 0.01 + i % 7 / 100} for i in range(0, count, 3)]
    ops = [
        {"name": n, "local_error": 1e-4 * (i % 5), "error": "inf" if i > 450 else 1e-3, "group": i // 3}
        | {"min": 0, "max": 1, "nonfinite": 0}
        for i, n in enumerate(names)
    ]
    kernels = [{"name": "k", "group": i, **group} for i, group in enumerate(groups)]
    data = {"label": "fp16", "errors_from": "gpu", "device": "H100", "reference": "PyTorch", "output_error": 1e-3}
    data |= {"latency_ms": 1.0, "unattributed_ms": 0.0, "notes": [], "ops": ops, "kernels": kernels, "groups": groups}
    return Report(data, nodes)


@pytest.mark.parametrize("count", [1, 40, 500])
def test_no_two_labels_of_a_plot_overlap(count):
    figure = timed(count).plot()
    FigureCanvasAgg(figure).draw()
    assert len(figure.axes[0].patches) >= count // 3
    for axes in figure.axes:
        named = [(text.get_position()[0], len(text.get_text()) * count / 350) for text in axes.texts]
        assert all(abs(a - b) > wide + wider for i, (a, wide) in enumerate(named) for b, wider in named[:i])
    assert len(figure.axes[-1].get_xticklabels()) <= 60


def test_fused_ops_show_their_groups_time_unsplit():
    report = timed(6)
    assert report.ops["group_ms"].tolist() == [0.01] * 3 + [0.04] * 3
    assert report.kernels["share"].tolist() == pytest.approx([0.2, 0.8])


def test_users_text_stays_text():
    suspect = {"step": HOSTILE, "cause": "tie", "share": "nan", "explanation": "", "path": [HOSTILE, "b"]}
    for shown in (timed(200, HOSTILE + "{}"), Diagnosis({"healthy": False, "verdict": HOSTILE, "suspects": [suspect]})):
        assert "<script>" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()


def test_two_conversions_side_by_side(tmp_path):
    c = wb.convert(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(4, 8), precision="fp16")
    report, changes = c.measure(), []
    c.observe(changes.append)
    both = report.compare(other := c.variant("fp32").measure())
    assert (both.ops["error [fp16]"] > 100 * both.ops["error [fp32]"]).all()
    assert both.totals["conversion"].tolist() == ["fp16", "fp32"] and "<img" in both._repr_html_()
    assert report.compare(report).labels == ("fp16 (this)", "fp16 (other)") and changes == [c, c]
    report.compare(other)
    c.save(tmp_path / "m.trtrace")
    assert wb.load(tmp_path / "m.trtrace").report.compared_with == other.data
    with pytest.raises(wb.InputError, match="no op in common"):
        report.compare(wb.convert(torch.exp, torch.ones(1)).measure())
    assert "Kernel time" in timed(9).compare(timed(9)).plot().axes[0].get_title("left")


def test_they_need_no_torch():
    code = "import sys, workbench.views.report, workbench.views.diagnosis; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
