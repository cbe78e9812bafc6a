"""Reads the listing that TensorRT for RTX leaves in a plan, which shows its fusions with no GPU."""

import re

from workbench.network import flavour
from workbench.runtime import plan


def listing(network):
    """Built as it is, with no guards added."""
    return bytes(plan.serialize(network, dict(network.outputs), flavour.exact_fp32())).decode("latin-1")


def kernel_names(network):
    """Each is made of the first four letters of its ops."""
    return re.findall(r"function=\{ name=__myl_(\w+)", listing(network))
