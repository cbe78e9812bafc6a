"""PyTorch rounds a half-precision product once, after its bias is added."""

import pytest
import torch
import torch.nn.functional as F

from tests.converters.side_by_side import check_all


@pytest.mark.parametrize("dynamic", [None, [{0: (2, 40, 99)}, {}, {0: (2, 40, 99)}]], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_bias_cancels_exactly(backend, dtype, dynamic):
    """Each product is 65,536 plus a little, which is too much for float16 and too fine for either type."""
    weight = torch.cat([torch.full((24, 2), 256), torch.randint(-3, 4, (24, 14))], 1).to(dtype)
    bias = torch.full([24], -65280, dtype=dtype)

    def inputs(rows):
        x = torch.cat([torch.full((rows, 2), 128), torch.randint(-1, 2, (rows, 14))], 1).to(dtype)
        return [x, bias, bias.expand(rows, -1).contiguous()]

    functions = {
        "constant": lambda x, *_: F.linear(x, weight, bias),
        "vector": lambda x, *_: F.linear(x[0], weight, bias),
        "given": lambda x, given, _: F.linear(x, weight, given),
        "matrix": lambda x, _, matrix: torch.addmm(matrix, x, weight.T),
        "batched": lambda x, given, _: torch.baddbmm(given, x.expand(2, -1, -1), weight.T.expand(2, -1, -1)),
        "scaled": lambda x, given, _: torch.addmm(given, x, weight.T, beta=0.5, alpha=0.5),
        "column": lambda x, _, matrix: torch.addmv(matrix[:, 0], x, weight[0]),
    }
    assert functions["constant"](*inputs(40)).abs().max() < 300
    check_all(functions, inputs(40), backend, dynamic, [inputs(7)] if dynamic else [], rtol=0, atol=0)


def test_a_small_bias_keeps_the_fast_kernel_and_costs_at_most_its_own_rounding(backend):
    weight, bias = torch.randn(64, 64).half() / 8, torch.linspace(-4, 4, 64).half()
    functions = {"linear": lambda x: F.linear(x, weight, bias)}
    conversion = check_all(functions, [torch.randn(256, 64).half()], backend, rtol=3 * 2**-11, atol=4 * 2**-11)
    [product] = [layer for layer in conversion.network.layers if layer.type == "MatrixMultiply"]
    assert product.operands[0].shape == (256, 64)
    assert conversion.network.readers[product.outputs[0].name][0].outputs[0].dtype is torch.float16
