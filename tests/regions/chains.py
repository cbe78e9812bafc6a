"""Seeded random chains of ops, and which elements they depend on, found by changing each one in turn."""

import itertools
import math
import random

import torch
import torch.nn.functional as F
from torch import nn


def _weight(*shape):
    """Positive, so that nothing cancels."""
    return torch.rand(shape, dtype=torch.float64) + 0.5


def _axis(rng, x):
    return rng.randrange(x.ndim)


def _image(x):
    return x.reshape((1,) * (4 - x.ndim) + x.shape) if x.ndim < 4 else x.flatten(0, -4)


def reshape(rng, x):
    shape, left = [], x.numel()
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([d for d in range(1, left + 1) if left % d == 0]))
        left //= shape[-1]
    return lambda x: x.reshape(*shape, left)


def permute(rng, x):
    order = rng.sample(range(x.ndim), x.ndim)
    return lambda x: x.permute(order)


def roll(rng, x):
    shift, axis = rng.randint(-7, 7), rng.choice([_axis(rng, x), None])
    return lambda x: x.roll(shift, axis)


def flip(rng, x):
    axis = _axis(rng, x)
    return lambda x: x.flip(axis)


def cut(rng, x):
    axis = _axis(rng, x)
    key = (slice(None),) * axis + (slice(rng.randrange((x.shape[axis] + 1) // 2), None, rng.randint(1, 3)),)
    return lambda x: x[key]


def split(rng, x):
    axis = _axis(rng, x)
    size = rng.randint(1, x.shape[axis])
    return lambda x: torch.cat(x.split(size, axis)[::-1], axis)


def pad(rng, x):
    amounts = [rng.randint(0, 2) for _ in range(2)]
    return lambda x: F.pad(x, amounts)


def mirror(rng, x):
    mode, amounts = rng.choice(["reflect", "replicate", "circular"]), [rng.randint(0, 1) for _ in range(4)]
    return lambda x: F.pad(_image(x), amounts, mode)


def concat(rng, x):
    axis = _axis(rng, x)
    return lambda x: torch.cat([x, x.flip(-1)], axis)


def broadcast(rng, x):
    axis = _axis(rng, x)
    return lambda x: x + x.select(axis, 0).unsqueeze(axis)


def repeat(rng, x):
    axis = _axis(rng, x)
    return lambda x: x.repeat_interleave(2, axis)


def assign(rng, x):
    start, step = rng.randrange(x.shape[-1]), rng.randint(1, 3)

    def assigned(x):
        y = x.clone()
        y[..., start::step] = x.flip(0)[..., start::step]
        return y

    return assigned


def reduce(rng, x):
    axis, keep, function = (
        _axis(rng, x),
        x.ndim < 2 or rng.random() < 0.5,
        rng.choice([torch.sum, torch.mean, torch.amax]),
    )
    return lambda x: function(x, axis, keep)


def cumsum(rng, x):
    axis = _axis(rng, x)
    return lambda x: x.cumsum(axis)


def linear(rng, x):
    weight = _weight(rng.randint(1, 3), x.shape[-1])
    return lambda x: F.linear(x, weight)


def gram(rng, x):
    return lambda x: x @ x.mT


def triangle(rng, x):
    diagonal, function = rng.randint(-1, 1), rng.choice([torch.tril, torch.triu])
    return lambda x: function(x, diagonal)


def mix(rng, x):
    is_left = rng.random() < 0.5
    weight = _weight(*[x.shape[-2 if is_left else -1]] * 2)
    return lambda x: weight.tril() @ x if is_left else x @ weight.triu()


def gather(rng, x):
    axis = _axis(rng, x)
    index = torch.randint(x.shape[axis], x.shape)
    return lambda x: x.gather(axis, index)


def take(rng, x):
    axis = _axis(rng, x)
    index = torch.randperm(x.shape[axis])[: rng.randint(1, 4)]
    return lambda x: x.index_select(axis, index)


def scatter(rng, x):
    axis = _axis(rng, x)
    index = torch.randint(x.shape[axis], [x.shape[axis]])
    return lambda x: torch.zeros_like(x).index_add(axis, index, x)


def upsample(rng, x):
    size = [each + rng.randint(0, 3) for each in _image(x).shape[2:]]
    return lambda x: F.interpolate(_image(x), size)


def _windows(rng):
    return ([rng.randint(low, high) for _ in range(2)] for low, high in ((1, 3), (1, 3), (0, 2), (1, 2)))


def _groups(rng, x):
    channels = _image(x).shape[1]
    return channels, rng.choice([d for d in range(1, channels + 1) if channels % d == 0])


def convolution(rng, x):
    (window, *settings), (channels, groups) = _windows(rng), _groups(rng, x)
    weight = _weight(groups * rng.randint(1, 2), channels // groups, *window)
    is_masked = rng.random() < 0.3
    return lambda x: F.conv2d(_image(x), weight.tril() if is_masked else weight, None, *settings, groups)


def deconvolution(rng, x):
    (window, stride, padding, dilation), (channels, groups) = _windows(rng), _groups(rng, x)
    weight = _weight(channels, rng.randint(1, 2), *window)
    return lambda x: F.conv_transpose2d(_image(x), weight, None, stride, padding, 0, groups, dilation)


def pool(rng, x):
    window, stride, _, _ = _windows(rng)
    function, ceil, padding = (
        rng.choice([F.max_pool2d, F.avg_pool2d]),
        rng.random() < 0.5,
        [each // 2 for each in window],
    )
    return lambda x: function(_image(x), window, stride, padding, ceil_mode=ceil)


REARRANGING = [reshape, permute, roll, flip, cut, split, pad, take]
ALL = [*REARRANGING, mirror, concat, broadcast, repeat, assign, reduce, cumsum, linear, gram, triangle, mix, gather]
ALL += [scatter, upsample, convolution, convolution, deconvolution, pool]


class Chain(nn.Module):
    def __init__(self, seed, kinds=ALL, length=4):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        self.example = x = _weight(*rng.choice([(4, 6), (2, 3, 5), (1, 2, 4, 5), (2, 4, 3, 3)]))
        self.links, self.names = [], []
        while len(self.links) < length:
            # Seeds in a row start with each kind in turn.
            kind = rng.choice(kinds) if self.links or rng.random() < 0.1 else kinds[seed % len(kinds)]
            try:
                y = (link := kind(rng, x))(x)
            except (RuntimeError, IndexError):  # it does not fit this shape
                continue
            # A product of two elements that are surely zero would hide what it depends on from the oracle.
            if 1 < y.numel() <= 200 and y.any() and (kind is not gram or x.all()):
                self.links.append(link)
                self.names.append(kind.__name__)
                x = y

    def forward(self, x):
        for link in self.links:
            x = link(x)
        return x


def indices(shape):
    return itertools.product(*map(range, shape))


def oracle(function, x, change=1e6):
    """Booleans of shape `(*output shape, *x.shape)`: whether changing that element of x changes that of the output."""
    before = function(x)
    changed = (x + change * each.reshape(x.shape) for each in torch.eye(math.prod(x.shape), dtype=x.dtype))
    return torch.stack([function(each) != before for each in changed], -1).reshape(*before.shape, *x.shape)
