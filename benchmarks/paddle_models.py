"""Converts real Paddle models with no fallback, and compares the results with Paddle's own.

python benchmarks/paddle_models.py [--ocr FOLDER] [NAME ...]

FOLDER holds PP-OCRv5_mobile_det/ and PP-OCRv5_mobile_rec/, as PaddleOCR downloads them. The other models are made
here, with random weights. Results come from real engines where there is a GPU, and from the emulator elsewhere.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import paddle
import torch
from PIL import Image, ImageDraw, ImageFont
from torch.utils._pytree import tree_leaves

import workbench as wb

TOLERANCE = 1e-4  # relative to the largest output, where that is over 1
VISION = (
    *("resnet50", "resnext50_32x4d", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "shufflenet_v2_x1_0"),
    *("squeezenet1_1", "densenet121", "googlenet", "inception_v3", "alexnet", "vgg11"),
)


def saved(layer, shape, folder):
    layer.eval()
    spec = paddle.static.InputSpec(shape, "float32", "x")
    paddle.jit.save(paddle.jit.to_static(layer, input_spec=[spec], full_graph=True), str(folder / "inference"))
    return folder


def vision(name, folder):
    layer, side = getattr(paddle.vision.models, name)(), 299 if name == "inception_v3" else 224
    # With the initial statistics, activations would vanish or explode and the comparison would say little.
    for each in layer.sublayers():
        if "BatchNorm" in type(each).__name__:
            each._momentum = 0.0
    with paddle.no_grad():
        layer(paddle.randn([4, 3, side, side]))
    return saved(layer, [-1, 3, side, side], folder), {0: (1, 1, 32)}, [torch.randn(n, 3, side, side) for n in (1, 2)]


def transformer(folder):
    layer = paddle.nn.TransformerEncoder(paddle.nn.TransformerEncoderLayer(256, 8, 1024), 6)
    inputs = [torch.randn(shape) for shape in [(2, 64, 256), (1, 7, 256), (5, 200, 256)]]
    return saved(layer, [-1, -1, 256], folder), {0: (1, 2, 32), 1: (1, 64, 512)}, inputs


def text(batch, height, width):
    """Lines of print, since noise would give the detector nothing to find."""
    page = Image.new("RGB", (width, height), "white")
    lines = "\n".join(f"The quick brown fox {number}" for number in range(20))
    ImageDraw.Draw(page).text((4, 4), lines, "black", ImageFont.load_default(28), spacing=30)
    return (torch.tensor(np.array(page)).permute(2, 0, 1) / 127.5 - 1).repeat(batch, 1, 1, 1)


def ocr(root):
    pages = [text(*size) for size in [(1, 320, 480), (2, 64, 96), (1, 640, 352)]]
    lines = [text(*size) for size in [(1, 48, 320), (3, 48, 101), (1, 48, 777)]]
    return {
        "PP-OCRv5 detection": lambda _: (
            root / "PP-OCRv5_mobile_det",
            {0: (1, 1, 4), 2: (32, 640, 960), 3: (32, 640, 960)},
            pages,
        ),
        "PP-OCRv5 recognition": lambda _: (root / "PP-OCRv5_mobile_rec", {0: (1, 1, 8), 3: (32, 320, 1280)}, lines),
    }


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def compare(name, path, axes, inputs):
    conversion, opening = timed(lambda: wb.open(path, inputs[0], {"x": axes}))
    _, converting = timed(conversion.run)
    engine = conversion.build()
    run = (lambda x: engine(x.cuda())) if torch.cuda.is_available() else conversion.emulate
    error = largest = 0.0
    for x in inputs:
        for ours, theirs in zip(tree_leaves(run(x)), tree_leaves(conversion.program.eager(x)), strict=True):
            error = max(error, float((ours.cpu() - theirs).abs().nan_to_num(np.inf).max()))
            largest = max(largest, float(theirs.abs().max()))
    steps = len(conversion.steps)
    print(f"| {name} | {steps} | {opening:.1f} | {converting:.1f} | {error:.0e} | {largest:.2g} |", flush=True)
    return error <= TOLERANCE * max(largest, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ocr", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the models whose names contain one of these")
    options = parser.parse_args()
    models = {name: partial(vision, name) for name in VISION} | {"TransformerEncoder": transformer}
    models |= ocr(options.ocr) if options.ocr else {}
    wb.open  # noqa: B018 - imports PyTorch's tracing machinery, which is not what is timed
    where = torch.cuda.get_device_name() if torch.cuda.is_available() else "emulated"
    print(f"| Model | Steps | Open (CPU s) | Convert (CPU s) | Largest error ({where}) | Largest output |")
    print("| --- " * 6 + "|")
    passed = []
    for name, make in models.items():
        if not options.names or any(part in name for part in options.names):
            paddle.seed(0)
            torch.manual_seed(0)
            with tempfile.TemporaryDirectory() as folder:
                passed.append(compare(name, *make(Path(folder))))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
