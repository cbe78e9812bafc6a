"""Holds `wb.vjp` to autograd on PyTorch's OpInfo samples, in float64. `python -m tests.primitives.opinfo` runs all."""

import re
import sys
import warnings
from collections import Counter

import torch

import workbench as wb
from tests.conformance import suite

SAMPLES = 6  # of each entry
LEFT_OUT = {
    "normal|normal.number_mean|bernoulli": "random",
    "_?native_(layer|batch)_norm(_legit)?": "autograd gives no derivative to the statistics that they return",
    "to_sparse": "its result is sparse",
    r"nn.functional.max_unpool\dd": "autograd also gives a gradient to elements that are overwritten",
}


def _differentiable(sample):
    """The sample's floating-point results, if autograd takes them and they are the same every time."""

    def function(*tensors):
        return [y for y in sample.function(*tensors) if isinstance(y, torch.Tensor) and y.is_floating_point()]

    try:
        tensors = [x.clone().requires_grad_(x.is_floating_point()) for x in sample.tensors]
        results = function(*tensors)
        torch.testing.assert_close(results, function(*tensors), equal_nan=True)
        return function if any(y.requires_grad for y in results) else None
    except Exception:
        return None


def compare(name, at_corners=False):
    """Raises `WorkbenchError` where the entry is refused and `AssertionError` where it is wrong. Gives its samples.

    `at_corners` rounds the inputs to a few whole numbers, so that zeros and ties are common.
    """
    samples = suite.samples(name, "float64", SAMPLES)
    for sample in samples if at_corners else []:
        sample.tensors = [(x / 3).round() if x.is_floating_point() else x for x in sample.tensors]
    found = [(function, sample.tensors) for sample in samples if (function := _differentiable(sample))]
    if not found:
        return 0

    def model(inputs):
        return [y for (function, _), tensors in zip(found, inputs, strict=True) for y in function(*tensors)]

    inputs = [[x.clone().requires_grad_(x.is_floating_point()) for x in tensors] for _, tensors in found]
    derivative = wb.vjp(wb.open(model, (inputs,)), keep_outputs=True).program
    results, variables = model(inputs), [x for tensors in inputs for x in tensors if x.requires_grad]
    cotangents = list(derivative.examples.values())[-len(results) :]
    total = sum((y * dy).sum() for y, dy in zip(results, cotangents, strict=True))
    expected = [*results, *torch.autograd.grad(total, variables, materialize_grads=True)]
    for ours, theirs in zip(derivative.run(derivative.examples), expected, strict=True):
        defined = theirs.isfinite()
        torch.testing.assert_close(ours[defined], theirs[defined], rtol=1e-7, atol=1e-8)
        assert ours.shape == theirs.shape
    return len(found)


def main(pattern=".*"):
    warnings.simplefilter("ignore")
    verdicts = Counter()
    for name, entry in suite.entries().items():
        if re.fullmatch(pattern, name) and entry.supports_autograd and not re.fullmatch("|".join(LEFT_OUT), name):
            try:
                verdicts["right" if compare(name) else "no samples"] += 1
            except Exception as error:
                verdict = "refused" if isinstance(error, wb.WorkbenchError) else "wrong"
                verdicts[verdict] += 1
                print(f"{verdict} {name}: {' '.join(str(error).split())[:250]}", flush=True)
    print(dict(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
