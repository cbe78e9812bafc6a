"""Saved models, which need no Paddle, in every part of the workbench."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import workbench as wb
from tests.support import assert_same, moved, runner
from workbench.errors import InputError

SAVED = Path(__file__).parent / "saved"
RANGES = {
    "pyramid": {"x": {0: (1, 2, 32), 2: (4, 8, 16), 3: (4, 8, 16)}},
    "ranking": {"x": {0: (1, 3, 8), 1: (8, 9, 32)}},
}


def recorded(name, turn=0):
    """Inputs, and what Paddle gave for them."""
    with np.load(SAVED / f"{name}.npz") as arrays:
        return [
            tuple(torch.from_numpy(arrays[key]) for key in arrays if key.startswith(f"{turn}_{kind}"))
            for kind in ("input", "output")
        ]


def pyramid(dynamic=None, **options):
    return wb.open(SAVED / "pyramid.json", recorded("pyramid")[0], dynamic, **options)


def edited(folder, old, new):
    shutil.copy(SAVED / "pyramid.pdiparams", folder)
    text = (SAVED / "pyramid.json").read_text()
    assert old in text
    (folder / "pyramid.json").write_text(text.replace(old, new))
    return folder / "pyramid.json"


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", RANGES)
def test_matches_what_paddle_gave(name, dynamic, backend):
    conversion = wb.convert(SAVED / f"{name}.json", recorded(name)[0], RANGES[name] if dynamic else None)
    run, device = runner(conversion, backend)
    for inputs, outputs in (recorded(name, turn) for turn in range(1 + dynamic)):
        assert_same(tuple(pytree.tree_leaves(run(*moved(inputs, device)))), outputs, atol=1e-5, rtol=1e-5)
    assert not conversion.fallbacks


def test_half_precision(backend):
    conversion = pyramid(precision="fp16").run()
    run, device = runner(conversion, backend)
    inputs, [expected] = recorded("pyramid")
    assert_same(run(*moved(inputs, device)), expected, atol=3e-3, rtol=0)
    assert conversion["conv2d"].result.dtype == conversion["matmul"].result.dtype == torch.float16


@pytest.mark.gpu
def test_engine_file(tmp_path):
    pyramid(RANGES["pyramid"]).build().save(tmp_path / "pyramid.engine")
    [x], [expected] = recorded("pyramid", 1)
    assert_same(wb.load_engine(tmp_path / "pyramid.engine")(x=x.cuda()), expected, atol=1e-5, rtol=1e-5)


def test_paddle_is_not_imported():
    script = "import sys, torch, workbench as wb; wb.convert(sys.argv[1], torch.ones(1, 3, 4, 4)).emulate()"
    check = "; assert 'paddle' not in sys.modules"
    subprocess.run([sys.executable, "-c", script + check, SAVED / "pyramid.json"], check=True, cwd=SAVED.parents[3])


def test_steps_are_paddles_ops():
    step = pyramid().run()["batch_norm"]
    assert (step.op, step.module) == ("pd_op.batch_norm_", "Sequential.BatchNorm2D")
    assert step.node.kwargs["data_format"] == "NCHW"
    assert [each.op for each in step.substeps] == ["aten.batch_norm.default"]
    assert step.converter.__name__ == "batch_norm" and step.layers


def test_a_rule_can_be_replaced():
    conversion = pyramid().run()

    @conversion.converter("pd_op.softmax")
    def sharper(x, axis):
        return (2 * x).softmax(axis)

    inputs, [before] = recorded("pyramid")
    assert_same(conversion.retry().emulate(*inputs), before**2 / (before**2).sum(1, keepdim=True))


def test_an_unknown_op_is_a_blocker_until_it_has_a_rule(tmp_path):
    inputs, [expected] = recorded("pyramid")
    conversion = wb.open(edited(tmp_path, '"1.pool2d"', '"1.novel_pool"'), inputs, {"x": {0: (1, 2, 4)}})
    assert [each.op for each in conversion.blockers] == ["pd_op.novel_pool"]
    with pytest.raises(wb.ConversionError, match=r'no rule for it; add one with @c.converter\("pd_op.novel_pool"\)'):
        conversion.run()

    @conversion.converter("pd_op.novel_pool")
    def novel_pool(x, size, pooling_type):
        assert (size, pooling_type) == ([1, 1], "avg")
        return x.mean([2, 3], keepdim=True)

    assert_same(conversion.retry().emulate(*inputs), expected)


def test_a_model_trained_on_several_gpus(tmp_path):
    """Its op has the operands and attributes of `batch_norm_`."""
    inputs, [expected] = recorded("pyramid")
    assert_same(wb.open(edited(tmp_path, '"1.batch_norm_"', '"1.sync_batch_norm_"'), inputs).emulate(*inputs), expected)


def test_sizes_move_in_the_steps_that_the_model_needs():
    conversion = pyramid({"x": {2: (3, 7, 17), 3: (4, 8, 16)}})
    assert conversion.emulate(torch.ones(2, 3, 16, 4)).shape == (2, 5)
    with pytest.raises(InputError, match="has size 7, outside its range of 4 to 16 in steps of 2"):
        conversion.emulate(torch.ones(2, 3, 7, 8))


@pytest.mark.parametrize(
    ("inputs", "dynamic", "message"),
    [
        (None, None, r"no example inputs.*x: float32\[\?, 3, \?, \?\]"),
        (np.ones((1, 3, 4, 4)), None, r"as float32\[\?, 3, \?, \?\], and the example is float64"),
        (torch.ones(1, 4, 4, 3), None, r"the example is float32\[1, 4, 4, 3\]"),
        ({"xx": torch.ones(1, 3, 4, 4)}, None, "Did you mean 'x'"),
        ((torch.ones(1, 3, 4, 4), torch.ones(1)), None, r"do not fit the model's arguments \(x\)"),
        (torch.ones(1, 3, 5, 4), None, r"cannot run at the example's sizes: pd_op.add gets float32\[1, 4, 5, 4\] and"),
        (torch.ones(1, 3, 5, 4), {"x": {2: (4, 8, 16)}}, "cannot run at the example's sizes"),
        (3, None, "must be a tensor"),
        (torch.ones(1, 3, 4, 4), {"x": {1: (1, 3, 4)}}, "saved with the fixed size 3"),
        (torch.ones(1, 3, 4, 4), {"x": {0: (2, 3, 4)}}, "leaves out the example's size"),
    ],
)
def test_wrong_inputs(inputs, dynamic, message):
    with pytest.raises(InputError, match=message):
        wb.open(SAVED / "pyramid.json", inputs, dynamic)


def test_export_dims_give_ranges():
    conversion = pyramid({"x": {0: torch.export.Dim("batch", min=1, max=6)}})
    assert conversion.emulate(np.ones((6, 3, 8, 8), "float32")).shape == (6, 5)


def test_trace_shows_paddles_ops(tmp_path):
    pyramid(RANGES["pyramid"]).run().save(tmp_path / "pyramid.trtrace")
    text = json.dumps(wb.load(tmp_path / "pyramid.trtrace").data)
    assert "pd_op.nearest_interp" in text and "aten.conv2d.default" in text and str(SAVED) not in text


def test_gradients():
    conversion, [x], cotangent = pyramid(RANGES["pyramid"]), recorded("pyramid", 1)[0], torch.randn(1, 5)
    [result] = conversion.program.run({"x": x.requires_grad_()})
    assert_same(wb.vjp(conversion).emulate(x.detach(), cotangent), torch.autograd.grad(result, x, cotangent))


def test_paths_and_regions():
    conversion = pyramid().run()
    assert conversion.path("x", "hardswish") == ["x", "conv2d", "add", "batch_norm", "hardswish"]
    needed = conversion.region("hardswish", (1, 0, 4, 4))["x"].mask
    assert int(torch.as_tensor(needed).expand(2, 3, 8, 8).sum()) == 3 * 3 * 3
