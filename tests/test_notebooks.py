"""The course. To refresh its stored outputs: `workbench lessons run notebooks`."""

import base64
import gzip
import json
import re
import shutil

import pytest
import torch

import workbench as wb
from workbench import lessons
from workbench.views.live import MIME_TYPE

nbformat = pytest.importorskip("nbformat")
COURSE = lessons.course()
LESSONS = lessons.notebooks(COURSE)
each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)

# Answers that a student might well give, and what the check must say about each.
NEAR_MISSES = {
    "01": ("batched = wb.convert(model, pixels, {'pixel_values': {0: (1, 1, 4)}})", "outside its range of 1 to 4"),
    "02": ("def flip(x, dims): return x.slice([0, 3], x.shape, [1, -1])", "an axis of 7"),
    "03": ("def kthvalue(x, k, dim): return [t[..., -1] for t in wb.ops.top_k(x, 5000 - k + 1, dim, True)]", "3840"),
    "04": ("clips.converter('lesson.centre')(lambda x: x - x.mean([1], keepdim=True))", "At length 16"),
    "05": ("def safe_norm(x): return x.float() * x.float().pow(2).mean(-1, keepdim=True).rsqrt()", "stay in float16"),
    "06": ("def time_in(report, module): return report.kernels['ms'].sum() / 4", "stages.0"),
    "07": ("stack = nn.Sequential(*(nn.Conv2d(1, 1, 3, 1, d, d) for d in [1, 4, 8])).eval()", "holes"),
    "08": ("def hessian_times(x, v): return curvature.emulate(x, one, v, one)[1]", "relative error"),
    "09": ("def hardsigmoid(x, slope, offset): return (0.2 * x + 0.5).clamp(0, 1)", "another slope"),
}


def tagged(notebook, tag):
    [cell] = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return cell


def verdict(cell):
    return cell.outputs[-1].data["text/plain"]


def test_there_are_nine_small_lessons():
    assert [path.name[:2] for path in LESSONS] == list(NEAR_MISSES)
    assert sum(file.stat().st_size for file in lessons.files(COURSE)) < 900_000


@each_lesson
def test_it_runs_unsolved_and_its_check_tells_right_from_wrong(path, tmp_path):
    shutil.copytree(COURSE, tmp_path, dirs_exist_ok=True)
    notebook = lessons.read(path)
    check = tagged(notebook, "check")
    near_miss, hint = NEAR_MISSES[path.name[:2]]
    [solution] = re.findall(r"```python\n(.*?)```", tagged(notebook, "solution").source, re.DOTALL)
    wrong, right = (nbformat.v4.new_code_cell(f"{answer}\n{check.source}") for answer in (near_miss, solution))
    without_paddle = nbformat.v4.new_code_cell("import sys; sys.modules['paddle'] = None")
    notebook.cells = [without_paddle, *notebook.cells, wrong, right]
    lessons.execute(notebook, tmp_path)
    assert verdict(check).startswith("Not yet") and "raised" not in verdict(check)
    assert re.match(f"Not yet.*{hint}", verdict(wrong))
    assert verdict(right).startswith("Right")


@each_lesson
def test_its_stored_outputs_are_complete_and_need_no_kernel(path):
    notebook = lessons.read(path)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "**Goal:**" in notebook.cells[0].source and verdict(tagged(notebook, "check")).startswith("Not yet")
    outputs = [output.get("data", {}) for cell in code for output in cell.outputs]
    views = [data for data in outputs if MIME_TYPE in data]
    assert all("text/html" in data for data in views)
    traces = [gzip.decompress(base64.b64decode(data[MIME_TYPE]["packed"])).decode() for data in views]
    for text in (json.dumps(notebook), *traces):
        assert not re.findall(
            r"jupyter\.widget|Traceback|site-packages|ipykernel_|\W/(?:home|root|tmp|Users|work)/", text
        )
    for link in re.findall(r"\]\(([^):]+)\)", "\n".join(c.source for c in notebook.cells if c not in code)):
        assert (COURSE / link).is_file()


def test_the_recorded_traces_are_from_a_gpu_and_of_the_lessons_own_models():
    names = {"torch": torch, "nn": torch.nn}
    for cell in lessons.read(COURSE / "06-why-is-it-slow.ipynb").cells:
        if "recorded" in cell.metadata.get("tags", ()):
            exec(cell.source, names)
    traces = {path.stem: wb.load(path) for path in COURSE.glob("data/*.trtrace")}
    assert all(trace.report.latency_ms and "NVIDIA" in trace.report.data["device"] for trace in traces.values())
    for name in ("ranker", "fast-ranker"):
        c = wb.convert(names[name.replace("-", "_")], names["users"])
        assert [step.op for step in traces[name].steps] == [step.op for step in c.steps]
