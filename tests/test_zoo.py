"""Whole architectures against eager PyTorch. A GPU runs them all, and the emulator a few unless WORKBENCH_ZOO=all."""

import os

import pytest
import torch
from torch.utils import _pytree as pytree

import workbench as wb
from tests import zoo
from tests.support import call, moved, runner

ALWAYS = ("unet", "llama_with_cache", "t5", "detr")


@pytest.mark.parametrize("name", zoo.ZOO)
def test_architecture(backend, name):
    if backend == "emulator" and name not in ALWAYS and os.environ.get("WORKBENCH_ZOO") != "all":
        pytest.skip("WORKBENCH_ZOO=all runs it")
    if zoo.missing(name):
        pytest.skip(f"needs {zoo.missing(name)}")
    model, inputs, dynamic, others = zoo.load(name)
    run, device = runner(wb.convert(model, inputs, dynamic), backend)
    for each in (inputs, *others):
        with torch.no_grad():
            expected, nesting = pytree.tree_flatten(call(model, moved(each, "cpu")))
        actual, our_nesting = pytree.tree_flatten(call(run, moved(each, device)))
        assert our_nesting == nesting
        for ours, theirs in zip(actual, expected, strict=True):
            if isinstance(theirs, torch.Tensor):
                assert theirs.std() > 0
                torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=2e-4 * float(theirs.abs().max()))
            else:
                assert ours == theirs
