"""Short random programs. TensorRT's faults lie in how it fuses ops, which no test of a single op can show."""

import contextlib
import math
import random
import warnings
from dataclasses import dataclass, field

import torch

from tests.chains import vocabulary

# Of the largest element. A fault in a fusion is far above it.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
_SIZES = (1, 1, 2, 3, 4, 5, 6, 7, 8, 8, 12, 16, 16, 17, 24, 32, 32, 64, 96, 128)
_MOST_ELEMENTS = 1 << 17


@dataclass(eq=False)
class Chain:
    """`v0` and `v1` are its inputs, and each statement gives the next value."""

    seed: int
    calls: list[list[torch.Tensor]]  # the inputs of each
    dynamic: dict[int, tuple[int, int, int]]
    statements: list[str] = field(default_factory=list)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    results: list[int] = field(default_factory=list)

    def __call__(self, *inputs):
        values = self.values(inputs)
        return [values[position] for position in self.results]

    def values(self, inputs):
        values = list(inputs)
        for statement in self.statements:
            values.append(self.evaluate(statement, values))
        return values

    def evaluate(self, statement, values):
        named = {f"v{position}": value for position, value in enumerate(values)}
        return eval(statement, {"torch": torch, "F": torch.nn.functional} | self.constants | named)

    def __str__(self):
        shapes = [list(inputs[0].shape) for inputs in self.calls]
        lines = [f"v{position} = {statement}" for position, statement in enumerate(self.statements, 2)]
        return "; ".join([f"seed {self.seed}: {self.calls[0][0].dtype}{shapes}", *lines, f"results {self.results}"])


def tolerance(values):
    return max(TOLERANCE[value.dtype] for value in values)


def distance(ours, theirs):
    return float((ours.double() - theirs.double()).abs().max() / theirs.abs().max().clamp(min=1e-2))


def draw(seed):
    """A chain that eager runs, whose results do not hang on how its values are rounded."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    dtype = rng.choice([torch.float32, torch.float32, torch.float16, torch.float16, torch.float16, torch.bfloat16])
    shapes, dynamic = _shapes(rng)
    calls = [[(torch.randn(shape, generator=generator) * 8).round().to(dtype) / 8 for _ in "xy"] for shape in shapes]
    chain, exact, length = Chain(seed, calls, dynamic), [True, True], rng.randint(3, 7)
    runs = [(list(inputs), list(inputs)) for inputs in calls]  # as they are, and with more than rounding's noise
    while len(chain.statements) < length:
        [(family, _)] = rng.choices(vocabulary.FAMILIES, [frequency for _, frequency in vocabulary.FAMILIES])
        choices = Choices(chain, runs[0][0], exact, rng, generator)
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            statement = choices.fill(rng.choice(family))
            is_exact = family in (vocabulary.MOVES, vocabulary.JUMPS) and all(exact[i] for i in choices.read)
            assert is_exact or family is not vocabulary.JUMPS
            made = [_next(chain, statement, *run, 0 if is_exact else 1, generator) for run in runs]
            for (values, noisy), (value, other) in zip(runs, made, strict=True):
                values.append(value)
                noisy.append(other)
            chain.statements.append(statement)
            exact.append(is_exact)
    used = " ".join(chain.statements)
    chain.results = [i for i in range(2, length + 2) if f"v{i}" not in used or rng.random() < 0.1]
    return chain


def _shapes(rng):
    """The example's shape and, if an axis is dynamic, another one and that axis's range."""
    shape = [_MOST_ELEMENTS]
    while math.prod(shape) > _MOST_ELEMENTS // 4:
        shape = rng.choices(_SIZES, k=rng.choice([2, 3, 3, 4, 4, 4]))
    axis = rng.randrange(len(shape))
    if rng.random() < 0.7 or shape[axis] < 4:
        return [shape], {}
    length = rng.choice([size for size in range(3, shape[axis] + 10) if size != shape[axis]])
    other = [length if each == axis else size for each, size in enumerate(shape)]
    low, high = sorted([shape[axis], other[axis]])
    return [shape, other], {axis: (low, shape[axis], high + 1)}


def _next(chain, statement, values, noisy, noise, generator):
    value, other = chain.evaluate(statement, values), chain.evaluate(statement, noisy)
    assert 1 < value.numel() <= _MOST_ELEMENTS and value.ndim <= 5 and 0 < value.abs().max() < 1e3
    allowed = tolerance([*values, value])
    other = (other * (1 + noise * allowed / 50 * torch.randn(other.shape, generator=generator))).to(other.dtype)
    assert distance(other, value) < allowed / 4
    return value, other


class Choices(dict):
    """The names that a statement of the vocabulary may use."""

    def __init__(self, chain, values, exact, rng, generator):
        self.chain, self.exact, self.rng, self.generator, self.read = chain, exact, rng, generator, []
        self.x = len(values) - 1 if rng.random() < 0.8 else rng.randrange(len(values))
        self.operand = values[self.x]
        alike = [i for i, each in enumerate(values) if each.shape == self.operand.shape and i != self.x]
        self.y = rng.choice(alike or [self.x])
        shape = list(self.operand.shape)
        self.update(shape=shape, width=shape[-1], channels=shape[:2][-1], planes=len(shape) - 2, n=rng.choice(_SIZES))
        self.update(kernel=[rng.choice([1, 1, 2, 3, 3, 5])] * self["planes"])
        self.update(weight=self.weight, indices=self.indices, pick=lambda *options: rng.choice(options))
        self.update(axis=lambda: rng.randrange(len(shape)))

    def fill(self, template):
        return eval(f'f"{template}"', dict(self), self)

    def __missing__(self, name):
        if name == "mask":
            return f"v{self.rng.choice([i for i, is_exact in enumerate(self.exact) if is_exact])} > 0"
        self.read.append({"x": self.x, "y": self.y}[name])
        return f"v{self.read[-1]}"

    def weight(self, *shape):
        values = torch.randn(shape, generator=self.generator) / math.sqrt(math.prod(shape[1:]))
        return self._named(values.to(self.operand.dtype))

    def indices(self, limit, *shape):
        return self._named(torch.randint(limit, shape, generator=self.generator))

    def _named(self, constant):
        name = f"c{len(self.chain.constants)}_{'x'.join(map(str, constant.shape))}"
        self.chain.constants[name] = constant
        return name
