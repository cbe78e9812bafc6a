"""`Tensor` means what `torch.Tensor` does, at fixed and at dynamic sizes."""

import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import assert_same
from workbench.errors import Unsupported
from workbench.graph.sizes import Symbol
from workbench.network import emulator, replay
from workbench.network.block import Block, size_sources
from workbench.network.layers import Network
from workbench.network.tensor import Tensor

N = Symbol("n", 0, 4, 8).size
BOUNDS = st.none() | st.integers(-9, 9) | st.sampled_from([2**63 - 1, -(2**62)])
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.integers(1, 4))
DTYPES = st.sampled_from([torch.bool, torch.int32, torch.int64, torch.float16, torch.float32])
TENSORS = st.builds(
    lambda shape, dtype: (torch.rand(shape) * 9 + 1).to(dtype), st.sampled_from([(), (3,), (2, 1)]), DTYPES
)


def emulated(function, *inputs, shapes=None):
    named = {f"x{position}": x for position, x in enumerate(inputs)}
    shapes = shapes or [tuple(x.shape) for x in inputs]
    tensors = [Tensor(name, x.dtype, shape) for (name, x), shape in zip(named.items(), shapes, strict=True)]
    with Block("test", size_sources(tensors[0])).active() as block:
        result = block.place(function(*tensors))
    replay.check(block.layers)
    return emulator.run(Network(block.layers, {"result": result}), named)["result"]


@settings(max_examples=150)
@given(SLICES, SLICES | st.integers(-5, 4) | st.none(), st.integers(0, 8), st.booleans())
def test_slicing(rows, columns, length, is_dynamic):
    x = torch.randn(length, 5)
    assert_same(emulated(lambda x: x[rows, columns], x, shapes=is_dynamic and [(N, 5)]), x[rows, columns])


@settings(max_examples=150)
@given(
    st.sampled_from([operator.add, operator.mul, operator.truediv, operator.le, operator.ne]),
    TENSORS,
    TENSORS | st.sampled_from([True, 3, 0.1]),
)
def test_broadcasting_and_promotion(function, a, b):
    actual = emulated(function, a, b) if isinstance(b, torch.Tensor) else emulated(lambda a: function(a, b), a)
    assert_same(actual, function(a, b))


@pytest.mark.parametrize("decide", [lambda x: bool(x.sum() > 0), lambda x: range(x.shape[0])])
def test_branching_on_what_is_unknown_is_refused(decide):
    with pytest.raises(Unsupported, match="only at run time"):
        emulated(decide, torch.ones(4), shapes=[(N,)])
