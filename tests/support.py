"""Checks a conversion against eager PyTorch."""

import copy

import torch
from torch.utils import _pytree as pytree

import workbench as wb


def moved(tree, device):
    """A copy that keeps strides."""

    def move(x):
        if device == "cpu" or x.numel() == 0:
            return copy.deepcopy(x.detach()).to(device)
        storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device)
        return storage.as_strided(x.shape, x.stride(), x.storage_offset())

    return pytree.tree_map_only(torch.Tensor, move, tree)


def call(function, inputs):
    if isinstance(inputs, dict):
        return function(**inputs)
    return function(*inputs) if isinstance(inputs, tuple) else function(inputs)


def runner(conversion, backend):
    """The function that runs it, and the device for its inputs. The engine is built for the emulator too."""
    engine = conversion.build()
    return (engine, "cuda") if backend == "gpu" else (conversion.emulate, "cpu")


def assert_same(actual, expected, **tolerance):
    """In nesting, shape, dtype and value. Integers and booleans must be exact."""
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    for ours, theirs in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        allowed = tolerance if theirs.is_floating_point() else {}
        torch.testing.assert_close(ours.cpu(), theirs.cpu(), equal_nan=True, **allowed)


def check(model, inputs, backend, dynamic=None, others=(), precision=None, fallback=False, **tolerance):
    """Converts `model`, and compares it with eager on `inputs` and each of `others`, mutations included."""
    conversion = wb.convert(model, inputs, dynamic, precision, fallback)
    run, device = runner(conversion, backend)
    for each in (inputs, *others):
        ours, theirs = moved(each, device), moved(each, "cpu")
        with torch.no_grad():
            expected = call(model, theirs)
        assert_same(call(run, ours), expected, **tolerance)
        assert_same(ours, theirs, **tolerance)
    return conversion
