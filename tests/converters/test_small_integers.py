import functools

import pytest
import torch
import torch.nn.functional as F

from tests.converters.side_by_side import check_all
from tests.support import check


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_they_wrap_after_every_op(dtype, backend):
    limits = torch.iinfo(dtype)
    x = torch.tensor([[limits.max, limits.min, 100], [3, 0, limits.max - 7]], dtype=dtype)
    functions = {
        "wraps": lambda x, f: ((x + 100) // 3, (x * x).float(), -x, ~x, (x - 5) > 9, (x << 2) >> 1, x == -1),
        "moves": lambda x, f: (x, x.t(), torch.cat([x, x]), x[0], F.pad(x, (1, 1), value=5), x.flip(0), *x.sort()),
        "promotes": lambda x, f: (x / 255, x + x.to(torch.int8), x.sum(), x.any(1), x.amax(1), x * f),
        "casts": lambda x, f: (f.to(dtype) + x, (f.long() * 1000).to(dtype).float(), f.type_as(x), (f > 9).to(dtype)),
        "constants": lambda x, f: (torch.full_like(x, 7), x + torch.tensor([1, 2, 3], dtype=dtype), x.new_zeros(0)),
        "decomposed": lambda x, f: (torch.addcmul(x, x, x), x.diag_embed()),
    }
    ranges = [{0: (1, 2, 4)}] * 2
    check_all(functions, [x, torch.rand(2, 3) * 120], backend, ranges, [[x[:1], torch.rand(1, 3) * 120]])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_an_operand_out_of_range_wraps_first(dtype, backend):
    limits = torch.iinfo(dtype)
    x = torch.tensor([limits.max, limits.min + 1, 100, 3, 1, limits.max - 6], dtype=dtype)
    far = limits.max - limits.min + 4
    names = "maximum minimum max min fmax fmin clamp clip clamp_min clamp_max pow remainder fmod floor_divide lt eq div"
    pairs = {name: getattr(torch, name) for name in f"{names} bitwise_left_shift bitwise_right_shift".split()}
    pairs |= {mode: functools.partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")}
    functions = {name: lambda x, k, op=op: (op(x, k), op(x, torch.tensor(far))) for name, op in pairs.items()}
    functions |= {
        "first": lambda x, k: (torch.div(k, x, rounding_mode="floor"), k >> (x & 1), torch.maximum(-k, x)),
        "numbers": lambda x, k: (x << far, x >> far, torch.div(x, -3, rounding_mode="floor"), x / far, x**2),
        "bounds": lambda x, k: (x.clamp(min=-1), x.clamp(max=-2), x.clamp(k, k + 9), F.threshold(x, -1, 3)),
        "no operand": lambda x, k: (*x.max(-1), x.clamp(max=300.5)),
    }
    check_all(functions, [x, torch.tensor(far)], backend)


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_uint8_as_an_index_is_a_mask(backend):
    check(lambda x: x.index_put([(x > 0).to(torch.uint8)], x * 2), torch.rand(6) + 1, backend)


@torch.library.custom_op("small_integer_tests::bits", mutates_args=())
def bits(x: torch.Tensor) -> torch.Tensor:
    return x + torch.iinfo(x.dtype).bits


bits.register_fake(torch.empty_like)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_pytorch_is_given_the_real_dtype(dtype, backend):
    check(lambda x: bits(x + 1) * 2, torch.tensor([250, 3], dtype=dtype), backend, fallback=True)
