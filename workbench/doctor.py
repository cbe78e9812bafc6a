"""`workbench doctor`: what is installed, whether it works, and how to fix what does not."""

from __future__ import annotations

import argparse
import json
import platform
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import workbench
from workbench.errors import WorkbenchError

_NAME = "trt-workbench"
_REINSTALL = f"Install {_NAME} again, into the environment that runs JupyterLab."


@dataclass(frozen=True)
class Finding:
    """A "note" is something missing that not everybody needs."""

    state: Literal["ok", "note", "FAULT"]
    fact: str
    advice: str = ""


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check the installation, and say how to fix it",
        epilog="The exit status is 1 where something is broken, and 0 otherwise.",
    )
    parser.set_defaults(run=_doctor)


def _doctor(_: argparse.Namespace) -> int:
    faults: set[str] = set()
    for subject, examine in _CHECKS.items():
        missing = sorted(faults.intersection(_NEEDS.get(subject, ())))
        finding = Finding("note", f"cannot be checked without {missing[0]}") if missing else _attempt(examine)
        print(f"{finding.state:6}{subject:14}{finding.fact}", flush=True)
        if finding.advice:
            print(f"{'':20}{finding.advice}")
        if finding.state == "FAULT":
            faults.add(subject)
    print(f"\n{len(faults)} fault{'s' * (len(faults) != 1)} to fix." if faults else "\nNothing is broken.")
    return int(bool(faults))


def _attempt(examine: Callable[[], Finding]) -> Finding:
    try:
        return examine()
    except WorkbenchError as error:
        return Finding("FAULT", str(error))
    except Exception as error:  # a broken library may raise anything, and the other checks still matter
        return Finding("FAULT", f"{type(error).__name__}: {error}", "Try a new environment.")


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _package() -> Finding:
    fact = f"{workbench.__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    if _version("workbench"):
        clash = "The unrelated project `workbench` is installed too, and shares its import name."
        return Finding("FAULT", fact, f"{clash} Give {_NAME} an environment of its own.")
    return Finding("ok", fact)


def _pytorch() -> Finding:
    try:
        import torch
    except (ImportError, OSError) as error:
        return Finding("FAULT", f"cannot be imported: {error}", "Run `pip install --force-reinstall torch`.")
    if torch.__version__ < "2.11":  # PyTorch compares this as a version
        return Finding("FAULT", f"{torch.__version__} is too old", "Run `pip install 'torch>=2.11'`.")
    return Finding(
        "ok", f"{torch.__version__}, " + (f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU only")
    )


def _gpu() -> Finding:
    import torch

    if torch.cuda.is_available():
        card = torch.cuda.get_device_properties(torch.cuda.current_device())
        return Finding("ok", f"{card.name}, {card.total_memory / 2**30:.0f} GiB, capability {card.major}.{card.minor}")
    if not shutil.which("nvidia-smi"):
        return Finding(
            "note", "none", "Converting, emulating and building work. Running and timing need an NVIDIA GPU."
        )
    if not torch.version.cuda:
        advice = "Install a CUDA build of PyTorch: https://pytorch.org/get-started/locally/"
        return Finding("FAULT", "NVIDIA's driver is installed, but this PyTorch is for the CPU only", advice)
    advice = (
        f"If `nvidia-smi` lists one, check CUDA_VISIBLE_DEVICES, and that the driver has CUDA {torch.version.cuda}."
    )
    return Finding("note", "NVIDIA's driver is installed, but PyTorch sees no GPU", advice)


def _tensorrt() -> Finding:
    from workbench.network import flavour

    version = flavour.version()
    if not flavour.is_rtx():
        advice = "This flavour is untested. If it misbehaves, set WORKBENCH_TENSORRT=tensorrt_rtx."
        return Finding("note", f"{version} (standard)", advice)
    if not flavour.tensorrt().__version__.startswith("1.6."):
        return Finding("FAULT", f"{version} is not supported", "Run `pip install 'tensorrt-rtx~=1.6.1'`.")
    return Finding("ok", f"{version} (TensorRT for RTX)")


def _trial() -> Finding:
    import torch

    x = torch.linspace(-1, 1, 64).reshape(8, 8)
    c = workbench.convert(lambda x: (x @ x).relu(), x)
    engine, on_gpu = c.build(), torch.cuda.is_available()
    result = engine(x.cuda()).cpu() if on_gpu else c.emulate(x)
    if not torch.allclose(result, (x @ x).relu(), atol=1e-2):
        return Finding("FAULT", "a matrix product comes out wrong", "Update the driver, or try the other TensorRT.")
    return Finding("ok", f"a small model converts, builds and {'runs on the GPU' if on_gpu else 'emulates'}")


def _cache() -> Finding:
    from workbench.runtime import cache

    folder = cache.folder()
    try:
        tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
    except OSError as error:
        advice = "Every engine will be built afresh. Set WORKBENCH_CACHE to a folder of your own."
        return Finding("note", f"{folder} cannot be written: {error.strerror}", advice)
    return Finding("ok", str(folder))


def _view() -> Finding:
    from workbench.views.page import bundle

    bundle("page.js"), bundle("widget.js")
    return Finding("ok", f"built, with anywidget {metadata.version('anywidget')}")


def _extension() -> Finding:
    if not (lab := _version("jupyterlab")):
        return Finding("note", "JupyterLab is not installed", "The lessons need it: `pip install jupyterlab`.")
    if not (4, 2) <= tuple(map(int, lab.split(".")[:2])) < (5, 0):
        return Finding("FAULT", f"JupyterLab {lab} is not supported", "Run `pip install 'jupyterlab>=4.2,<5'`.")
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_page_config

    folders = jupyter_path("labextensions")
    manifest = next((path for each in folders if (path := Path(each, _NAME, "package.json")).is_file()), None)
    if manifest is None:
        return Finding("FAULT", f"JupyterLab {lab} does not have it", _REINSTALL)
    if (found := json.loads(manifest.read_bytes())["version"]) != workbench.__version__:
        advice = f"Delete {manifest.parent}. {_REINSTALL}"
        return Finding("FAULT", f"is version {found}, and the package is {workbench.__version__}", advice)
    for name in get_page_config(folders)["disabledExtensions"]:
        if name.partition(":")[0] == _NAME:  # JupyterLab's plugin manager disables "package:plugin"
            return Finding("FAULT", "is disabled", f"Run `jupyter labextension enable {name}`.")
    return Finding("ok", f"{found}, in JupyterLab {lab}")


def _optional(distribution: str, purpose: str) -> Callable[[], Finding]:
    def examine() -> Finding:
        version = _version(distribution)
        advice = f"Only {purpose} it: `pip install {distribution}`."
        return Finding("ok", version) if version else Finding("note", "not installed", advice)

    return examine


def _graphviz() -> Finding:
    if program := shutil.which("dot"):
        return Finding("ok", program)
    return Finding("note", "not installed", "Only drawing c.to_graphviz() needs it: https://graphviz.org/download/")


_CHECKS: dict[str, Callable[[], Finding]] = {
    "Workbench": _package,
    "PyTorch": _pytorch,
    "GPU": _gpu,
    "TensorRT": _tensorrt,
    "Trial": _trial,
    "Cache": _cache,
    "View": _view,
    "Extension": _extension,
    "Transformers": _optional("transformers", "lessons 1 and 5 need"),
    "Paddle": _optional("paddlepaddle", "a live paddle.nn.Layer needs"),
    "Graphviz": _graphviz,
}
_NEEDS = {"GPU": ["PyTorch"], "TensorRT": ["PyTorch"], "Trial": ["PyTorch", "TensorRT"]}
