"""Finds faults in the text with which a plan of TensorRT for RTX lists its kernels and their arguments."""

from __future__ import annotations

import re
from typing import Any

_BOUNDARY = re.compile(rb"\n  inputs=\{([^\n]*)\n(?:  [^\n]*\n)*?  outputs=\{([^\n]*)\n")
_OWN_BIAS = re.compile(rb'  fully_connected=\{ [^\n]* bias=true [^\n]* layers="([^"]*)"')


def merges_results(plan: Any) -> bool:
    """TensorRT sees through `x * 1`, a pool of one element and more. It then lists one tensor twice."""
    for lines in _BOUNDARY.findall(plan):
        inputs, outputs = (re.findall(rb'"[^"]*"', line) for line in lines)
        if len(set(outputs) - set(inputs)) < len(outputs):
            return True
    return False


def dropped_biases(plan: Any) -> set[str]:
    """The steps in matrix products that hold a bias as their own argument. Their kernels leave it out."""
    return {step for steps in _OWN_BIAS.findall(plan) for step in steps.decode().split("\x1f")}
