"""How each primitive's result reads its inputs. Masks, index expressions and saved pages all follow from these."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.graph.program import op_name
from workbench.primitives.meanings import ELEMENTWISE
from workbench.primitives.rules import Rules
from workbench.primitives.value import Op
from workbench.regions import masks
from workbench.regions.facts import LOW, ONE, WILD, ZERO, Codes, Facts
from workbench.regions.masks import Mask, Shape
from workbench.regions.moves import (
    Between,
    ByAxis,
    Gate,
    Gather,
    MaskedConvolution,
    MaskedProduct,
    Move,
    Read,
    ReadSoFar,
    Reduction,
    Reshape,
    Scatter,
)

Ints = Sequence[int]
FOLLOW = "Pass follow=True to follow the example inputs."


@dataclass(eq=False)
class Link:
    """The op's result reads its input number `input` through `moves`. With none, each element reads its own place."""

    input: int
    moves: Sequence[Move] = ()
    output: int = 0
    note: str | None = None  # why it covers more than may be needed
    # Read only to learn that these elements are hidden, which does not depend on the data under the mask.
    hidden: bool = False


@dataclass(eq=False)
class Site:
    """An op as its rule sees it."""

    op: Op
    facts: Facts
    reductions: list[Reduction] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.inputs = [self.facts.shape(each) for each in self.op.inputs]
        self.results = [self.facts.shape(each) for each in self.op.outputs]
        self.result = self.results[0]

    def codes(self, input: int) -> Codes:
        return self.facts[self.op.inputs[input]]

    def over(self, letter: str, size: int) -> Reduction:
        self.reductions.append(Reduction(letter, size))
        return self.reductions[-1]

    def reading(self, input: int, changed: dict[int, Read], output: int = 0) -> Link:
        """Every axis but the `changed` ones follows the result's."""
        reads = [changed.get(axis) or Read(axis) for axis in range(len(self.inputs[input]))]
        return Link(input, [ByAxis(self.results[output], self.inputs[input], reads)], output)

    def gate(self, input: int, where: Mask) -> list[Move]:
        return [] if where.all() else [Gate(self.inputs[input], self.inputs[input], masks.compact(np.asarray(where)))]


RULES = Rules()  # each takes a `Site` and the op's parameters, and gives `Link`s
rule = RULES.register


# Element by element


@rule(*ELEMENTWISE, "fill_const", "iota")
def elementwise(at: Site, **_: Any) -> Iterable[Link]:
    return map(Link, range(len(at.inputs)))


@rule("select")
def select(at: Site) -> Iterable[Link]:
    return Link(0), Link(1, at.gate(1, at.codes(0) != ZERO)), Link(2, at.gate(2, at.codes(0) != ONE))


@rule("mul")
def mul(at: Site) -> Iterable[Link]:
    """A zero hides the other side, unless that is a zero too."""
    a, b = at.codes(0) == ZERO, at.codes(1) == ZERO
    return Link(0, at.gate(0, a | ~b)), Link(1, at.gate(1, b | ~a))


@rule("div")
def div(at: Site) -> Iterable[Link]:
    return Link(0), Link(1, at.gate(1, at.codes(0) != ZERO))


@rule("exp")
def exp(at: Site) -> Iterable[Link]:
    return _unless_hidden(at, [], at.codes(0) >= LOW)


def _unless_hidden(at: Site, moves: list[Move], hidden: Mask) -> Iterator[Link]:
    yield Link(0, moves + at.gate(0, ~hidden))
    if hidden.any():
        yield Link(0, moves + at.gate(0, hidden), hidden=True)


# Rearranging


@rule("reshape")
def reshape(at: Site, shape: Shape) -> Iterator[Link]:
    yield Link(0, _reshaped(at.result, at.inputs[0]))


def _reshaped(result: Shape, source: Shape) -> list[Move]:
    return [] if result == source else [Reshape(result, source)]


@rule("broadcast")
def broadcast(at: Site, shape: Shape) -> Iterator[Link]:
    yield at.reading(0, _repeated(at.inputs[0]))


def _repeated(shape: Shape) -> dict[int, Read]:
    return {axis: Read() for axis, size in enumerate(shape) if size == 1}


@rule("transpose")
def transpose(at: Site, axes: Ints) -> Iterator[Link]:
    yield at.reading(0, {theirs: Read(ours) for ours, theirs in enumerate(axes)})


@rule("flip")
def flip(at: Site, axes: Ints) -> Iterator[Link]:
    yield at.reading(0, {axis: _strided(axis, at.result[axis] - 1, -1) for axis in axes})


@rule("roll")
def roll(at: Site, shift: int, axis: int) -> Iterator[Link]:
    yield at.reading(0, {axis: Read(axis, lambda i, _: (i - shift) % at.result[axis])})


def _strided(axis: int, start: int, stride: int = 1) -> Read:
    return Read(axis, lambda i, _: start + stride * i)


@rule("split")
def split(at: Site, sizes: Ints, axis: int) -> Iterator[Link]:
    for piece, start in enumerate(itertools.accumulate(sizes[:-1], initial=0)):
        yield at.reading(0, {axis: _strided(axis, start)}, piece)


@rule("concat")
def concat(at: Site, axis: int) -> Iterator[Link]:
    for part, start in enumerate(itertools.accumulate((shape[axis] for shape in at.inputs[:-1]), initial=0)):
        yield at.reading(part, {axis: _strided(axis, -start)})


@rule("slice_select")
def slice_select(at: Site, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Iterator[Link]:
    yield at.reading(0, dict(zip(axes, map(_strided, axes, starts, strides), strict=True)))


@rule("slice_assign")
def slice_assign(at: Site, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Iterator[Link]:
    """The old tensor shows before the slice, after it and between its steps, along any axis."""

    def written(axis: int, start: int, stride: int) -> Read:
        return Read(axis, lambda i, _: (i - start) // stride, when=lambda i, _: [((i - start) % stride, 0, 0)])

    def kept(axis: int, when: Callable[[Any], Between]) -> Link:
        return at.reading(0, {axis: Read(axis, lambda i, _: i, when=lambda i, _: [when(i)])})

    def around(axis: int, start: int, end: int, stride: int) -> Iterator[Link]:
        yield kept(axis, lambda i: (i, 0, start - 1))
        yield kept(axis, lambda i: (i, end, at.result[axis]))
        if stride > 1:
            yield kept(axis, lambda i: ((i - start) % stride, 1, stride))

    yield at.reading(1, dict(zip(axes, map(written, axes, starts, strides), strict=True)))
    for links in map(around, axes, starts, ends, strides):
        yield from links


@rule("gather")
def gather(at: Site, axis: int) -> Iterator[Link]:
    yield _indexed(at, Gather, 0, axis)
    yield at.reading(1, _repeated(at.inputs[1]))


@rule("scatter_add")
def scatter_add(at: Site, axis: int) -> Iterator[Link]:
    """Any index along the axis could name an element, so it needs them all."""
    yield Link(0)
    yield _indexed(at, Scatter, 1, axis)
    yield at.reading(2, _repeated(at.inputs[2]) | {axis: Read(over=at.over("r", at.inputs[2][axis]))})


def _indexed(at: Site, kind: type[Gather | Scatter], input: int, axis: int) -> Link:
    index = at.op.inputs[-1]
    table = at.facts.table(index)
    note = f"reads at an index that depends on the data, so its whole axis is covered. {FOLLOW}"
    return Link(
        input,
        [kind(at.result, at.inputs[input], axis, index, at.inputs[-1], table)],
        note=note if table is None else None,
    )


# Combining elements


@rule("reduce")
def reduce(at: Site, axes: Ints, keepdim: bool, op: str) -> Iterator[Link]:
    shape, codes = at.inputs[0], at.codes(0)
    kept = [axis for axis in range(len(shape)) if keepdim or axis not in axes]
    reads = [
        Read(over=at.over("r", size)) if axis in axes else Read(kept.index(axis)) for axis, size in enumerate(shape)
    ]
    # A hidden element is not the largest in a row that surely has an ordinary one.
    low = (codes >= LOW) & (op == "max")
    hidden = low & masks.any_along(codes < WILD, axes)
    for link in _unless_hidden(at, [ByAxis(at.result, shape, reads)], hidden):
        if not link.hidden and (~hidden & (codes == LOW) & low).any():
            link.note = "has a mask that may hide a whole row, and then the hidden elements count too."
            link.note += f" {FOLLOW}" * bool((codes == WILD).any())
        yield link


@rule("cumsum")
def cumsum(at: Site, axis: int) -> Iterator[Link]:
    yield at.reading(0, {axis: ReadSoFar(axis, at.over("r", at.result[axis]))})


@rule("matmul")
def matmul(at: Site) -> Iterator[Link]:
    """Zeros on one side hide the other. Where both have some, the side that is not constant is the hidden one."""
    (a, b), result, rank = at.inputs, at.result, len(at.result)
    k = at.over("k", a[-1])
    open_a, open_b = at.codes(0) != ZERO, at.codes(1) != ZERO
    hides_b = not open_a.all() and len(b) == rank and (open_b.all() or not at.op.inputs[1].is_constant)
    if hides_b:
        yield Link(1, [MaskedProduct(result, b, open_a, k)])
    else:
        yield at.reading(1, {len(b) - 2: Read(over=k), len(b) - 1: Read(rank - 1)})
    if hides_b or open_b.all():
        yield at.reading(0, {rank - 1: Read(over=k)})
    else:  # (a @ b)ᵀ = bᵀ @ aᵀ
        swap = [*map(Read, range(rank - 2)), Read(rank - 1), Read(rank - 2)]
        result_t, a_t = ((*shape[:-2], shape[-1], shape[-2]) for shape in (result, a))
        open_t = open_b.reshape((1,) * (rank - len(b)) + open_b.shape).swapaxes(-1, -2)
        yield Link(0, [ByAxis(result, result_t, swap), MaskedProduct(result_t, a_t, open_t, k), ByAxis(a_t, a, swap)])


# Windows


def _taps(at: Site, window: Ints) -> list[Reduction]:
    return [at.over(f"k{letter}", size) for letter, size in zip("dhw"[-len(window) :], window, strict=True)]


def _window(axis: int, tap: Reduction, stride: int, padding: int, dilation: int) -> Read:
    return Read(axis, lambda i, k: stride * i + dilation * k - padding, tap)


def _grouped(at: Site, input: int, axis: int, groups: int, reads: Sequence[Read]) -> Link:
    """`reads` sees the result's channels, and the input's `axis`, as two axes: the group, and the place in it."""

    def split(shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])

    result, source = split(at.result, 1), split(at.inputs[input], axis)
    return Link(input, [Reshape(at.result, result), ByAxis(result, source, reads), Reshape(source, at.inputs[input])])


@rule("convolution")
def convolution(at: Site, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Iterator[Link]:
    weight = at.inputs[1]
    channel, taps = at.over("c", weight[1]), _taps(at, weight[2:])
    windows = map(_window, itertools.count(3), taps, stride, padding, dilation)
    link = _grouped(at, 0, 1, groups, [Read(0), Read(1), Read(over=channel), *windows])
    if not (used := at.codes(1) != ZERO).all():
        used, over = np.broadcast_to(used, weight), [channel, *taps]
        link.moves = [MaskedConvolution(at.result, at.inputs[0], used, at.op.params, link.moves, over)]
    yield link
    yield Link(1, [ByAxis(at.result, weight, [Read(1), *(Read(over=each) for each in (channel, *taps))])])


@rule("convolution_transpose")
def convolution_transpose(
    at: Site, stride: Ints, padding: Ints, dilation: Ints, groups: int, output_padding: Ints
) -> Iterator[Link]:
    """Position `i` hears from the input at `j` through the tap `k` if `i = stride * j + dilation * k - padding`."""
    x, weight = at.inputs
    channel, taps = at.over("c", weight[0] // groups), _taps(at, weight[2:])

    def heard(axis: int, tap: Reduction, size: int, step: int, margin: int, gap: int) -> tuple[Read, Read]:
        def when(i: Any, k: Any) -> list[Between]:
            return [((i + margin - gap * k) % step, 0, 0), (i + margin - gap * k, 0, step * (size - 1))]

        return Read(axis, lambda i, k: (i + margin - gap * k) // step, tap, when), Read(axis, lambda i, k: k, tap, when)

    positions, used = zip(*map(heard, itertools.count(3), taps, x[2:], stride, padding, dilation), strict=True)
    yield _grouped(at, 0, 1, groups, [Read(0), Read(1), Read(over=channel), *positions])
    yield _grouped(at, 1, 0, groups, [Read(1), Read(over=channel), Read(2), *used])


@rule("max_pool")
def max_pool(at: Site, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Iterator[Link]:
    windows = map(_window, itertools.count(2), _taps(at, window), stride, padding, dilation)
    yield at.reading(0, dict(enumerate(windows, 2)))


# Anything else


@rule("opaque")
def opaque(at: Site, target: Any, axes: Ints | None, **_: Any) -> Iterable[Link]:
    if axes is None:
        return everything(at, f"uses {op_name(target)}, which has no rule, so all that it reads is covered.")
    mixed = {axis: Read(over=at.over("r", at.inputs[0][axis])) for axis in axes}
    return (at.reading(0, mixed, output) for output in range(len(at.results)))


def everything(at: Site, note: str) -> Iterator[Link]:
    for (input, source), (output, result) in itertools.product(enumerate(at.inputs), enumerate(at.results)):
        yield Link(input, [all_of(result, source)], output, note)


def all_of(result: Shape, source: Shape) -> Move:
    return ByAxis(result, source, [Read(over=Reduction("any", size)) for size in source])
