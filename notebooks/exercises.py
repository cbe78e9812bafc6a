"""The checks behind the exercises. Each says whether an answer is right and, if not, what to look at."""

import functools
from dataclasses import dataclass
from html import escape

import numpy as np
import torch

import workbench as wb


@dataclass
class Verdict:
    is_right: bool
    message: str

    def __bool__(self):
        return self.is_right

    def __repr__(self):
        return f"{'Right' if self else 'Not yet'}. {self.message}"

    def _repr_html_(self):
        style = f"border-left:4px solid {'#2e9e5b' if self else '#e69f00'};padding:.5em 1em;white-space:pre-wrap"
        return f'<div style="{style}">{escape(repr(self))}</div>'


class NotYet(Exception):
    pass


def check(judge):
    """A wrong answer must not stop "Run All", so it gives a verdict and no exception."""

    @functools.wraps(judge)
    def checked(*answer):
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                return Verdict(True, judge(*answer))
        except (NotYet, wb.WorkbenchError) as error:
            return Verdict(False, str(error))
        except Exception as error:
            return Verdict(False, f"Trying it raised {type(error).__name__}: {error}")

    return checked


def require(holds, hint):
    if not holds:
        raise NotYet(hint)


def require_close(actual, expected, case, tolerance=1e-5):
    """By relative error, as the workbench measures it."""
    actual, expected = (torch.as_tensor(each).detach().double() for each in (actual, expected))
    require(actual.shape == expected.shape, f"{case}, the shape is {[*actual.shape]} and not {[*expected.shape]}.")
    error = float((actual - expected).norm() / expected.norm())
    require(error <= tolerance, f"{case}, the relative error is {error:.2g}.")


def converted_with(converter, op, model, example, dynamic=None):
    c = wb.open(model, example, dynamic)
    c.converter(op)(converter)
    require(not any(step.substeps for step in c.run().steps), "Emit the layers yourself: this falls back on PyTorch's.")
    return c


def layer_types(c):
    return [layer.type for step in c.steps for layer in step.layers]


@check
def any_batch(c, model, pixels):
    shape = c.program.signature.inputs[0].shape
    require(not isinstance(shape[0], int), f"The conversion takes only batches of {shape[0]}.")
    for size in (1, 8):
        c.program.signature.check({"pixel_values": pixels.expand(size, -1, -1, -1)})
    batch = torch.cat([pixels, pixels.flip(-1)])
    with torch.no_grad():
        require_close(c.emulate(batch).logits, model(batch).logits, "For a batch of 2", 1e-2)
    return "One conversion now serves batches of 1 to 8."


@check
def flip(converter):
    example, ranges = torch.rand(3, 4), {"x": {0: (1, 3, 9), 1: (1, 4, 16)}}
    for dims in ([1], [0], [-1], [0, 1]):
        c = converted_with(converter, "aten.flip", functools.partial(_flip, dims=dims), example, ranges)
        for x in (example, torch.rand(5, 7), torch.rand(1, 1)):
            require_close(c.emulate(x), x.flip(dims), f"For dims={dims} and shape {[*x.shape]}")
        require(layer_types(c).count("Slice") == 1, "The values are right, but one Slice layer is enough.")
    return "One Slice layer flips any axes at any size."


def _flip(x, dims):
    return x.flip(dims)


@check
def kth_value(converter):
    x = torch.stack([torch.randperm(5000), torch.randperm(5000)]).float()
    for k in (1, 10, 2500, 3841, 4990, 5000):
        c = converted_with(converter, "aten.kthvalue", functools.partial(_kth_value, k=k), x)
        for actual, expected in zip(c.emulate(x + 1), (x + 1).kthvalue(k), strict=True):
            require_close(actual, expected, f"For k={k}")
        require(layer_types(c).count("TopK") == 1, f"For k={k} the values are right, but one TopK layer is enough.")
    return "One TopK layer finds any rank among 5,000."


def _kth_value(x, k):
    return tuple(x.kthvalue(k))


@check
def centre(c, model):
    for length in (16, 2, 37, 64):
        x = torch.randn(1, 4, length) + 1
        require_close(c.emulate(x), model(x), f"At length {length}")
    require(not c.fallbacks, "The values are right, but PyTorch still runs part of the model.")
    return "It is right at every length tried."


@check
def safe_norm(norm):
    c = wb.convert(norm, torch.randn(4, 64), precision="fp16")
    casts = [each for step in c.steps for each in step.node.args + tuple(step.node.kwargs.values())]
    wide = (torch.float32, torch.float64, torch.bfloat16)
    require(not any(each in wide for each in casts), "Casting works, but the task is to stay in float16.")
    for scale in (1, 1000, 1e-3):
        x = torch.randn(4, 64) * scale
        require_close(c.emulate(x), x / x.pow(2).mean(-1, keepdim=True).sqrt(), f"For inputs near {scale:g}", 3e-3)
    return "It holds in float16 for inputs from 0.001 to 1,000."


@check
def time_in(answer, report):
    modules = dict(zip(report.ops["step"], report.ops["module"], strict=True))
    for module in [*(f"resnet.encoder.stages.{stage}" for stage in range(4)), "resnet"]:
        inside = {step for step, name in modules.items() if f"{name}.".startswith(f"{module}.")}
        expected = sum(kernel["ms"] for kernel in report.data["kernels"] if inside.intersection(kernel["ops"]))
        actual = answer(report, module)
        hint = " Is a kernel counted more than once?" if actual > expected else ""
        require(np.isclose(actual, expected), f"For {module} it gives {actual:.3f} ms, and not {expected:.3f}.{hint}")
    return "Each kernel is counted once."


@check
def full_field(model):
    kernels = [layer.kernel_size for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]
    require(kernels == [(3, 3)] * 3, "Keep to three 3×3 convolutions.")
    c = wb.open(model, torch.rand(1, 1, 65, 65)).run()
    needed = c.region(c.steps[-1].name, (0, 0, 32, 32))["input"]
    height, width = needed.tile_shape[2:]
    require((height, width) == (27, 27), f"The centre pixel sees a box of {height}×{width}.")
    require(needed.count == 27 * 27, f"The box is 27×27, but {27 * 27 - needed.count} of its pixels are holes.")
    return "Three layers see 27×27 pixels with no holes."


@check
def hessian_times(answer, energy):
    for _ in range(2):
        x, v = torch.randn(2, 5)
        actual = answer(x, v)
        require(isinstance(actual, torch.Tensor), f"Return one tensor, and not a {type(actual).__name__}.")
        require_close(actual, torch.autograd.functional.hvp(energy, x, v)[1], "Against PyTorch's autograd")
    return "Forward over reverse gives the Hessian-vector product."


@check
def hardsigmoid(rule, path):
    saved = dict(np.load(path.with_suffix(".npz")))
    c = wb.open(path, saved["image"])
    c.converter("pd_op.hardsigmoid")(rule)
    require_close(c.emulate(saved["image"]), saved["probabilities"], "Against Paddle's own result")
    x = torch.linspace(-10, 10, 41)
    require_close(rule(x, slope=0.25, offset=0.25), (x / 4 + 0.25).clamp(0, 1), "With another slope and offset")
    return "The rule agrees with Paddle."
