"""Reads the listing that TensorRT for RTX leaves in a plan, which shows its fusions with no GPU."""

import re

from workbench.network import flavour
from workbench.runtime import plan


def built(network):
    """As it is, with no guards added."""
    return plan.serialize(network, dict(network.outputs), flavour.exact_fp32())


def kernel_names(network):
    """Each is made of the first four letters of its ops."""
    return [name.decode() for name in re.findall(rb"function=\{ name=__myl_(\w+)", built(network))]


def fuses_a_residual(network):
    """Onto a convolution."""
    return b" accu=true " in bytes(built(network))


def extends_a_deconvolution(network):
    """By a sum or a product."""
    return bool(re.search(rb"runtime_fusion=\{ name=__myl_Deco(Add|Mul)", built(network)))
