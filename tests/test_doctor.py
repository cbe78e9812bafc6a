import json
import re
import sys

import pytest
import torch

import workbench
from workbench import doctor
from workbench.cli import main
from workbench.network import flavour

pytest.importorskip("jupyterlab")


@pytest.fixture
def extension(tmp_path, monkeypatch):
    """The manifest of an extension in a Jupyter folder of its own."""
    manifest = tmp_path / "labextensions" / "trt-workbench" / "package.json"
    manifest.parent.mkdir(parents=True)
    entry = {"_build": {"load": "static/entry.js"}}
    manifest.write_text(json.dumps({"name": "trt-workbench", "version": workbench.__version__, "jupyterlab": entry}))
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda name: [str(tmp_path / name)])
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path))
    return manifest


def faults(capsys):
    """Each fault's text, with its advice, by subject."""
    status = main(["doctor"])
    found = dict(re.findall(r"^FAULT (\w+) +(.*(?:\n .*)?)", capsys.readouterr().out, re.MULTILINE))
    assert status == bool(found)
    return found


def test_a_sound_installation(extension, capsys):
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert all(each in text for each in (torch.__version__, flavour.version(), "builds", "Nothing is broken"))


def test_an_extension_that_is_disabled_stale_or_missing(extension, capsys, tmp_path):
    (tmp_path / "labconfig").mkdir()
    (tmp_path / "labconfig" / "page_config.json").write_text('{"disabledExtensions": {"trt-workbench": true}}')
    assert "labextension enable" in faults(capsys)["Extension"]
    (tmp_path / "labconfig" / "page_config.json").write_text('{"disabledExtensions": {"trt-workbench:plugin": true}}')
    assert "enable trt-workbench:plugin" in faults(capsys)["Extension"]
    extension.write_text('{"version": "0.0.1"}')
    assert f"Delete {extension.parent}" in faults(capsys)["Extension"]
    extension.unlink()
    assert "Install trt-workbench again" in faults(capsys)["Extension"]


@pytest.mark.skipif(bool(torch.version.cuda), reason="needs PyTorch for the CPU")
def test_a_gpu_that_pytorch_was_not_built_for(extension, capsys, monkeypatch):
    monkeypatch.setattr(doctor.shutil, "which", lambda name: name)
    assert "CUDA build" in faults(capsys)["GPU"]


def test_the_other_project_named_workbench(extension, capsys, monkeypatch, tmp_path):
    (tmp_path / "workbench-1.0.dist-info").mkdir()
    (tmp_path / "workbench-1.0.dist-info" / "METADATA").write_text("Name: workbench\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "environment of its own" in faults(capsys)["Workbench"]


def test_without_tensorrt_there_is_one_fault_and_no_op_is_blamed(extension, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, flavour.module_name(), None)
    monkeypatch.setattr(flavour, "tensorrt", flavour.tensorrt.__wrapped__)
    found = faults(capsys)
    assert list(found) == ["TensorRT"] and "pip install" in found["TensorRT"]
    with pytest.raises(workbench.WorkbenchError, match=r"^tensorrt\w* could not be imported"):
        workbench.convert(lambda x: -x, torch.ones(2), fallback=True)
