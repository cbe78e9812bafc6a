"""Ops that nothing converts."""

import torch


@torch.library.custom_op("testing::twist", mutates_args=())
def twist(x: torch.Tensor, amount: float = 1.0) -> torch.Tensor:
    return x.flip(-1) * amount


@torch.library.custom_op("testing::with_numpy", mutates_args=(), device_types="cpu")
def with_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy().cumsum(0))


@torch.library.custom_op("testing::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("testing::positives", mutates_args=())
def positives(x: torch.Tensor, times: int = 1) -> torch.Tensor:
    return x[x > 0].repeat(times)


@torch.library.custom_op("testing::liar", mutates_args=())
def liar(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


@torch.library.custom_op("testing::output", mutates_args=())
def output(x: torch.Tensor) -> torch.Tensor:
    return x * 2


for _op in (output, twist, with_numpy, liar):
    _op.register_fake(lambda x, *_: torch.empty_like(x))
positives.register_fake(lambda x, times=1: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
