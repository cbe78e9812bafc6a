"""Records the traces that the lessons open where there is no GPU. Run it on a GPU that nothing else is using.

python benchmarks/record_traces.py [FOLDER]
"""

import json
import linecache
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import ResNetConfig, ResNetForImageClassification

import workbench as wb

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


def models_of(lesson: Path) -> dict[str, Any]:
    """Runs the cells tagged "recorded", so that a trace is of the very code that students read."""
    cells = json.loads(lesson.read_text(encoding="utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if "recorded" in cell["metadata"].get("tags", ()))
    name = f"{lesson.stem}.py"
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
    names = {"__name__": "__main__", "torch": torch, "nn": torch.nn}
    exec(compile(code, name, "exec"), names)
    return names


def main(folder: Path) -> None:
    if not torch.cuda.is_available():
        sys.exit("Recording latencies needs an NVIDIA GPU.")
    lesson = models_of(NOTEBOOKS / "06-why-is-it-slow.ipynb")
    resnet = ResNetForImageClassification(ResNetConfig(num_labels=1000)).eval()
    for name, model, inputs, precision in (
        ("ranker", lesson["ranker"], lesson["users"], None),
        ("fast-ranker", lesson["fast_ranker"], lesson["users"], None),
        ("resnet50", resnet, torch.randn(8, 3, 224, 224), "fp16"),
    ):
        c = wb.convert(model, inputs, precision=precision)
        print(name, c.measure(progress=False), sep="\n", flush=True)
        c.save(folder / f"{name}.trtrace")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else NOTEBOOKS / "data")
