"""Saves small Paddle programs, and holds their conversions to Paddle's own results."""

from dataclasses import dataclass

import pytest
import torch
from torch.utils import _pytree as pytree

import workbench as wb
from tests.support import assert_same
from workbench.graph import sizes
from workbench.graph.program import dtype_name, specs

paddle = pytest.importorskip("paddle")


@dataclass(frozen=True)
class Axis:
    """A dynamic size: the example's, and two more to try."""

    tried: tuple[int, int, int]

    @property
    def range(self):
        return min(self.tried), self.tried[0], max(self.tried)


N, H, W = Axis((3, 17, 1)), Axis((9, 12, 5)), Axis((8, 11, 6))


@dataclass(frozen=True)
class Operand:
    shape: tuple
    make: object

    def sample(self, turn=0):
        return self.make([size.tried[turn] if isinstance(size, Axis) else size for size in self.shape])


def f(*shape, low=-3.0, high=3.0):
    return Operand(shape, lambda size: torch.rand(size) * (high - low) + low)


def i(*shape, low=-5, high=6, dtype=torch.int64):
    return Operand(shape, lambda size: torch.randint(low, high, size, dtype=dtype))


def b(*shape):
    return Operand(shape, lambda size: torch.rand(size) > 0.5)


def distinct(*shape, dtype=torch.float32):
    return Operand(shape, lambda size: (torch.randperm(torch.Size(size).numel()) - 4).reshape(size).to(dtype))


def given(values, dtype=None):
    tensor = torch.tensor(values, dtype=dtype)
    return Operand(tuple(tensor.shape), lambda _: tensor)


def save(function, operands, folder):
    """Gives the .json of `function`, with inputs x0, x1, ... and -1 for each `Axis`."""
    programs = paddle.static.program_guard(paddle.static.Program(), paddle.static.Program())
    with paddle.base.framework._dygraph_guard(None), programs:
        inputs = [
            paddle.static.data(
                f"x{position}",
                [-1 if isinstance(size, Axis) else size for size in each.shape],
                dtype_name(each.sample().dtype),
            )
            for position, each in enumerate(operands)
        ]
        results = pytree.tree_leaves(function(*inputs))
        paddle.static.save_inference_model(str(folder / "model"), inputs, results, paddle.static.Executor())
    return folder / "model.json"


def ranges(operands):
    return {
        f"x{position}": {axis: size.range for axis, size in enumerate(each.shape) if isinstance(size, Axis)}
        for position, each in enumerate(operands)
    }


def samples(operands, turn=0):
    return tuple(each.sample(turn) for each in operands)


def check(path, operands, dynamic, expect=None, tolerance=2e-5):
    """The layers, and the rules run in PyTorch, must both give what Paddle gives. The size formulas must be true."""
    conversion = wb.convert(path, samples(operands), ranges(operands) if dynamic else None)
    program = conversion.program
    for turn in range(3 if dynamic else 1):
        inputs = samples(operands, turn)
        expected = pytree.tree_leaves((expect or program.eager)(*inputs))
        assert_same(pytree.tree_leaves(conversion.emulate(*inputs)), expected, atol=tolerance, rtol=tolerance)
        tensors = program.signature.bind(inputs, {})
        at = program.signature.check(tensors)
        for node, value in program.walk(tensors):
            for spec, tensor in zip(specs(node), pytree.tree_leaves(value), strict=False):
                formulas = zip(spec.shape, tensor.shape, strict=True)
                assert tensor.dtype == spec.dtype, node
                assert all(dim is None or sizes.evaluate(dim, at) == size for dim, size in formulas), node
        assert_same(value, expected, atol=tolerance, rtol=tolerance)
    return conversion
