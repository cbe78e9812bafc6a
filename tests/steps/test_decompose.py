import torch

from workbench.network.tensor import Tensor
from workbench.steps import decompose


def test_equal_numbers_of_another_type_or_sign_get_graphs_of_their_own():
    x, numbers = Tensor("x", torch.float32, (2,)), (0, 0.0, -0.0, False)
    modules = [decompose.trace(torch.ops.aten.rsub.Scalar, (x, each), {})[0] for each in (*numbers, *numbers)]
    assert len(set(modules)) == len(numbers)
