"""`c.sweep()`: a diagnosis at sizes across the dynamic ranges, and on the user's own batches."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from workbench.errors import InputError, UnknownName
from workbench.graph import sizes as formulas
from workbench.graph.program import Program, op_name
from workbench.graph.sizes import Symbol
from workbench.measure import memory, original, running
from workbench.measure.diagnosis import Outcome, investigating
from workbench.measure.progress import Callback, Progress, reporting, silent
from workbench.measure.reference import Reference
from workbench.views.sweep import Case, Sweep

if TYPE_CHECKING:
    from workbench.conversion import Conversion

_NEARBY = 64  # how far from a wanted size to look for one that the graph's guards allow
_SUMS_BY_INDEX = r"\.(scatter|index_add|index_reduce|index_put|put)"
_HOST_BYTES = 8 << 30


@memory.releasing
def sweep(
    c: Conversion,
    batches: Iterable[Any] = (),
    *,
    sizes: Mapping[str, Iterable[int]] | None = None,
    tol: float | None = None,
    progress: Progress = True,
) -> Sweep:
    """Diagnoses the conversion at the ends and inside of each dynamic range, and on each of `batches`.

    A batch is given as the inputs of `wb.open` are. `sizes` lists further values to try, by the dynamic size's name.
    """
    if isinstance(batches, torch.Tensor | Mapping):
        raise InputError("`batches` is a list of inputs. For one batch, pass [inputs].")
    program, points = c.program, list(_points(c.program, sizes or {}))
    total = len(points) + (len(batches) if hasattr(batches, "__len__") else 0)  # type: ignore[arg-type]
    cases: list[Case] = []

    def add(case: Case, inputs: running.Tensors) -> None:
        is_first = case.status == "failed" and all(each.status != "failed" for each in cases)
        cases.append(dataclasses.replace(case, inputs=running.Inputs(inputs)) if is_first else case)

    with reporting(progress) as tell, investigating(c, tol) as investigate:
        for point in points:
            tell(len(cases), total, label := _label(program, point))
            device, needed = running.gpu(program), memory.Footprint(program, c.steps, point).total
            if point != points[0] and needed > (_HOST_BYTES if device is None else memory.available(device)):
                cases.append(Case(label, "skipped", f"It would take about {memory.text(needed)}."))
            else:
                add(_case(label, program, inputs := resized(program, point), investigate), inputs)
        for number, batch in enumerate(batches):
            tell(len(cases), max(total, len(cases) + 1), label := f"batch {number}")
            try:
                inputs = running.bind(program, batch)
            except InputError as error:
                raise InputError(f"Batch {number}: {error}") from None
            add(_case(label, program, inputs, investigate), inputs)
    return Sweep([node.name for node in program.ops], cases)


def resized(program: Program, point: Mapping[str, int]) -> running.Tensors:
    """The examples, cut or repeated to other sizes, so that token ids and masks stay valid."""
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    for each in program.signature.inputs:
        x = example = program.examples[each.name]
        shape = [formulas.evaluate(dim, point) for dim in each.shape]
        for axis, size in enumerate(shape if example.numel() else ()):
            x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
        if not example.numel():
            x = example.new_zeros(shape)
        elif x.is_floating_point() and not torch.equal(x, x.round()):
            # Exact repeats would hide an op that mixes them up.
            factors = torch.rand(shape, generator=generator) / 2 + 0.5
            factors[tuple(slice(size) for size in example.shape)] = 1
            x = x * factors.to(x)
        inputs[each.name] = x
    return inputs


def _case(
    label: str, program: Program, inputs: running.Tensors, investigate: Callable[[running.Tensors, Callback], Outcome]
) -> Case:
    try:
        # The emulator stops at a read outside an axis, and a sum by index just drops the element. On a GPU, PyTorch
        # would end all work in this process over it.
        if running.gpu(program) and any(re.search(_SUMS_BY_INDEX, op_name(node.target)) for node in program.ops):
            Reference(program, inputs, torch.device("cpu")).run()
        outcome = investigate(inputs, silent)
    except InputError as failure:  # the graph cannot run here, which is a fault only if the model can
        is_risky = any(x.is_cuda for x in program.examples.values()) and re.search("index|bounds", str(failure))
        with contextlib.suppress(Exception):
            if program.eager is not None and not is_risky:
                original.run(program, inputs)
                return Case(label, "failed", f"The model runs here and its graph does not. {failure}", cause="graph")
        return Case(label, "skipped", str(failure))
    exam = outcome.exam
    errors = {name: exam.in_float32.get(name, judged).error for name, judged in exam.judgements.items()}
    errors |= {exam.crash[0].name: math.inf} if exam.crash else {}
    suspects = [each.step for each in outcome.findings]
    cause = outcome.findings[0].cause if suspects else None
    return Case(
        label, "failed" if suspects else "ok", outcome.verdict, outcome.error, errors, suspects, cause, outcome.on_gpu
    )


def _symbols(program: Program) -> dict[str, Symbol]:
    return {symbol.name: symbol for each in program.signature.inputs for symbol in formulas.symbols(*each.shape)}


def _points(program: Program, asked: Mapping[str, Iterable[int]]) -> Iterator[dict[str, int]]:
    """Small ones first: each size in turn while the others stay as in the example, and all at either end."""
    symbols, example = _symbols(program), program.signature.check(program.examples)
    wanted = [example, {n: s.low for n, s in symbols.items()}, {n: s.high for n, s in symbols.items()}]
    for name, s in symbols.items():
        inside = [s.low + 1, s.opt, s.opt + 1, (s.opt + s.high) // 2, s.high - 1]
        wanted += [example | {name: size} for size in (s.low, *inside, s.high) if s.low <= size <= s.high]
    for name, values in asked.items():
        if name not in symbols:
            raise UnknownName("dynamic size", name, symbols)
        for size in values:
            if not symbols[name].low <= size <= symbols[name].high:
                raise InputError(f"{name} ranges from {symbols[name].low} to {symbols[name].high}, and not to {size}.")
            wanted.append(example | {name: size})
    allowed = {
        tuple(point[name] for name in symbols) for each in wanted if (point := _allowed(program, each)) is not None
    }
    for values in sorted(allowed, key=lambda values: (math.prod(values), values)):
        yield dict(zip(symbols, values, strict=True))


def _allowed(program: Program, point: dict[str, int]) -> dict[str, int] | None:
    """The nearest sizes, moving one of them, at which the graph holds."""
    symbols = _symbols(program)
    moves = (point | {name: point[name] + by * way} for by in range(1, _NEARBY) for way in (1, -1) for name in symbols)
    for near in itertools.chain([point], moves):
        shapes = {each.name: [formulas.evaluate(dim, near) for dim in each.shape] for each in program.signature.inputs}
        with contextlib.suppress(InputError, RuntimeError):
            program.signature.check(
                {name: program.examples[name].new_empty(shape, device="meta") for name, shape in shapes.items()}
            )
            return near
    return None


def _label(program: Program, point: Mapping[str, int]) -> str:
    varying = [each for each in program.signature.inputs if any(formulas.symbols(*each.shape))]
    shapes = {tuple(formulas.evaluate(dim, point) for dim in each.shape): each.name for each in reversed(varying)}
    named = [f"{name} {'×'.join(map(str, shape))}" for shape, name in reversed(shapes.items())]
    return ", ".join(named[:3]) or "example"
