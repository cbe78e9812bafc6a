"""From an examination to its suspects: which ops spoil the output, and why."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from workbench.graph.program import SourceOp, dtype_name
from workbench.measure.distance import error, extent, pairs
from workbench.measure.examination import Examination
from workbench.measure.reference import floats
from workbench.steps.step import Step

_TRIALS = 24  # runs of the reference, to tell the overflows that matter from those that do not
_LISTED = 5
_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class Finding:
    step: str
    cause: str  # "converter", "overflow", "underflow", "rounding", "tie", "tensorrt" or "graph"
    explanation: str
    share: float | None = None


def find(exam: Examination, tolerance: float) -> list[Finding]:
    """Worst first. A wrong step is always a suspect, and anything else only where the output suffers."""
    wrong = _wrong_steps(exam)
    if exam.crash:
        return wrong or [_behind_crash(exam, *exam.crash)]
    if not suffers(exam.outputs, exam.expected, tolerance):
        return wrong
    explained = sum(each.share or 0.0 for each in wrong)
    if wrong and (explained > 0.5 or any(math.isinf(exam.judgements[each.step].error) for each in wrong)):
        return wrong
    ranges = _range_faults(exam, tolerance, {each.step for each in wrong})
    if wrong or ranges:
        return wrong + ranges
    return _inaccuracies(exam, tolerance)


def suffers(actual: Any, expected: Any, tolerance: float) -> bool:
    """Integers and booleans must be exact."""
    return any(error(a, b) > (tolerance if b.is_floating_point() else 0) for a, b in pairs(actual, expected))


def out_of_range(exam: Examination) -> set[str]:
    """The ops that meet values too large or too small for their dtype, harmless or not."""
    found = {step.name for step, _ in _candidates(exam)}
    for step in exam.steps:
        if judged := exam.judgements.get(step.name):
            limits = torch.finfo(judged.dtype)
            nearby = [exam.extents[n.name] for n in (step.node, *step.node.all_input_nodes) if n.name in exam.extents]
            if any(size.magnitude > limits.max or 0 < size.magnitude < limits.smallest_normal for size in nearby):
                found.add(step.name)
    return found


def amount(relative: float) -> str:
    if math.isinf(relative):
        return "an infinity, a NaN or its shape"
    return f"{relative:.1%}" if 0.001 <= relative < 100 else f"{relative:.1e}"


def _error_before(exam: Examination, step: Step) -> float:
    """The worst accumulated error among its inputs."""
    return max((exam.errors.get(each.name, 0.0) for each in step.node.all_input_nodes), default=0.0)


def _wrong_steps(exam: Examination) -> list[Finding]:
    found = []
    for step in exam.steps:
        judged = exam.in_float32.get(step.name) or exam.judgements.get(step.name)
        if judged is None or judged.problem != "wrong":
            continue
        spoiled = math.isinf(_error_before(exam, step))
        if spoiled and math.isinf(judged.error):
            continue  # what becomes of a NaN that should never have reached it is no clue
        dtype = dtype_name(judged.dtype)
        gap = f"by {amount(judged.error)}, where {dtype} explains {judged.tolerance:.1e}"
        if step.state == "fallback":
            cause, text = "graph", f"PyTorch itself gives two results for it that differ {gap}. It may be random."
        elif exam.on_gpu:
            cause = "tensorrt"
            text = (
                f"Its layers are right in the emulator, and on the GPU they differ from the op {gap}. {_report(step)}"
            )
        else:
            cause, text = "converter", f"Its layers differ from the op {gap}. {_replace(step)}"
        found.append((judged.error, Finding(step.name, cause, text, exam.shares.get(step.name))))
    ranked = sorted(found, key=lambda each: (-abs(each[1].share or 0.0), -each[0]))
    return [finding for _, finding in ranked]


def _behind_crash(exam: Examination, step: Step, reason: str) -> Finding:
    """No step is wrong so far. Either this one is, or the dtype spoiled an index that it is given."""
    flipped_by = exam.attribution.flipped_by
    flip = next((flipped_by[each] for each in step.node.all_input_nodes if each in flipped_by), None)
    if flip is None:
        return Finding(step.name, "converter", f"{reason}. {_replace(step)}")
    for earlier, cause in _candidates(exam):
        return Finding(earlier.name, cause, f"{step.name} then cannot run. {_describe_range(exam, earlier, cause)}")
    return _tie(exam, exam.conversion[flip], None)


def _replace(step: Step) -> str:
    target = step.node.target
    if isinstance(target, SourceOp) or step.converter is None:
        inner = ", ".join(dict.fromkeys(each.op for each in step.substeps))
        return f"It is converted through {inner}; see c[{step.name!r}]." if inner else f"See c[{step.name!r}]."
    return f'See c[{step.name!r}], and replace its converter with @c.converter("{target}").'


def _report(step: Step) -> str:
    return f"c[{step.name!r}].repro('repro.py') writes a script for a bug report."


def _range_faults(exam: Examination, tolerance: float, skipped: set[str]) -> list[Finding]:
    """In the graph's order, since the first spoils what follows."""
    found: list[Finding] = []
    for trial, (step, cause) in enumerate(_candidates(exam)):
        if trial == _TRIALS or len(found) == _LISTED:
            break
        if step.name not in skipped and suffers(damaged := _only_fault(exam, step), exam.expected, tolerance / 2):
            alone = error(damaged, exam.expected)
            share = 1.0 if math.isinf(alone) else min(alone / exam.error, 1.0)
            found.append(Finding(step.name, cause, _describe_range(exam, step, cause), share))
    return found


def _candidates(exam: Examination) -> Iterator[tuple[Step, str]]:
    """The steps that a range spoils as a whole, and then those that lose single elements ahead of the first NaN."""
    judged = [(step, exam.judgements[step.name]) for step in exam.steps if step.name in exam.judgements]
    seen = set()
    for step, judgement in judged:
        # A mask that turns infinite agrees with the reference.
        if judgement.problem in ("overflow", "underflow") and exam.errors[step.name] > judgement.tolerance:
            seen.add(step.name)
            yield step, judgement.problem
    if (first := _first_spoiled(exam)) is None:
        return
    upstream = {first.node}
    for step, judgement in reversed(judged):
        if step.node in upstream:
            upstream.update(step.node.all_input_nodes)
            if judgement.error and step.name not in seen:
                ends = _lost(exam, step)
                if cause := next((name for name, lost in ends.items() if any(each.any() for each in lost)), None):
                    yield step, cause


def _first_spoiled(exam: Examination) -> Step | None:
    """Where the NaN or infinity that reaches an output begins."""
    spoiled = {name for name, value in exam.errors.items() if math.isinf(value)}
    node, first = exam.reference.program.graph.output_node(), None
    while node := next((each for each in node.all_input_nodes if each.name in spoiled), None):  # type: ignore[assignment]
        first = node.name
    return None if first is None else exam.conversion[first]


def _lost(exam: Examination, step: Step) -> dict[str, list[torch.Tensor]]:
    """Masks of the elements that the step turned infinite, and of those that it flushed to zero."""
    exact = exam.reference.call(step.node, exam.values)
    both = [(a, b) for a, b in pairs(exam.values[step.name], exact) if b.is_floating_point()]
    return {
        "overflow": [~a.isfinite() & b.isfinite() for a, b in both],
        "underflow": [(a == 0) & (b != 0) & (b.abs() < torch.finfo(a.dtype).smallest_normal) for a, b in both],
    }


def _only_fault(exam: Examination, step: Step) -> Any:
    """The outputs of the reference, had this step's own error been the only one."""
    reference = exam.reference

    def damage(clean: Any, ours: Any, exact: Any) -> Any:
        if isinstance(clean, list | tuple):
            return [damage(*each) for each in zip(clean, ours, exact, strict=True)]
        if not floats(clean) or clean.shape != ours.shape:
            return ours
        return torch.where((ours == 0) | ~ours.isfinite(), ours, clean + (ours - exact).nan_to_num(0, 0, 0))

    def change(node: fx.Node, clean: Any) -> Any:
        if node is not step.node:
            return clean
        return damage(clean, reference.value(node, exam.values), reference.call(node, exam.values))

    return reference.run(change)


def _describe_range(exam: Examination, step: Step, cause: str) -> str:
    dtype = exam.judgements[step.name].dtype
    limits, name = torch.finfo(dtype), dtype_name(dtype)
    result = extent(floats(exam.reference.call(step.node, exam.values))).magnitude
    inputs = [extent(floats(exam.reference.value(each, exam.values))).magnitude for each in step.node.all_input_nodes]
    if cause == "underflow":
        smallest = min((size for size in [result, *inputs] if size), default=0.0)
        what = f"It works on values of at most {smallest:.3g}" if smallest < 0.01 else "Some of its values become 0"
        text = f"{what}, and {name} loses digits below {limits.smallest_normal:.3g}."
    elif (largest := max([result, *inputs])) > limits.max:
        what = "Its result" if result > limits.max else "An input"
        text = f"{what} reaches {largest:.3g} in size, and {name} ends at {limits.max:.5g}."
    else:
        text = f"Its inputs and its result fit in {name}, and a value inside its layers does not."
    return f"{text} {_remedy(dtype)}"


def _remedy(dtype: torch.dtype) -> str:
    if dtype is torch.float32:
        return "TensorRT has no higher precision, so the model must compute this in a more stable way."
    return "c.fix_precision(tol) keeps the ops that need it in float32."


def _inaccuracies(exam: Examination, tolerance: float) -> list[Finding]:
    """Where every step is right: the flipped choices and the roundings that carry the error."""
    flips = set(exam.attribution.flipped_by.values())
    if exam.shares and sum(exam.shares.values()) < _NOTABLE_SHARE and not flips:
        return [_largest_jump(exam)]
    ranked = sorted(exam.shares.items(), key=lambda item: -item[1])
    notable = [item for item in ranked if item[1] >= _NOTABLE_SHARE] or ranked[:1]
    named = {name for name, _ in notable}
    reaching = {
        exam.attribution.flipped_by.get(each) for each in exam.reference.program.graph.output_node().all_input_nodes
    }
    notable = notable[:_LISTED] if exam.error > tolerance else []
    notable += [item for item in ranked if item[0] in reaching and item not in notable]
    found = []
    for name, share in notable:
        step, judged = exam.conversion[name], exam.judgements[name]
        if name in flips and (finding := _tie(exam, step, share)):
            found.append(finding)
            continue
        text = f"It is right to within {dtype_name(judged.dtype)}'s rounding ({judged.error:.1e})"
        text += ", and the ops after it magnify that." if name in named and share >= _NOTABLE_SHARE else ", as all are."
        found.append(Finding(name, "rounding", f"{text} {_remedy(judged.dtype)}", share))
    if found:
        return found
    if flips:
        return [_tie(exam, next(step for step in exam.steps if step.name in flips), None)]
    first = _first_spoiled(exam) or exam.conversion[max(exam.errors, key=exam.errors.__getitem__)]
    remedy = _remedy(max((each.dtype for each in exam.judgements.values()), key=lambda dtype: torch.finfo(dtype).eps))
    return [Finding(first.name, "rounding", f"Rounding moved its input to where the op has no finite value. {remedy}")]


def _largest_jump(exam: Examination) -> Finding:
    """For an error that no gradient explains, as behind an op that has no derivative."""
    step = max(
        exam.steps, key=lambda step: exam.errors[step.name] / max(_error_before(exam, step), exam.tolerance / 10)
    )
    text = f"The error grows from {_error_before(exam, step):.1e} to {exam.errors[step.name]:.1e} here."
    if judged := exam.judgements.get(step.name):
        return Finding(step.name, "rounding", f"{text} The op is right for its inputs. {_remedy(judged.dtype)}")
    return Finding(step.name, "converter", f"{text} PyTorch cannot run the op on the inputs that it is given.")


def _tie(exam: Examination, step: Step, share: float | None) -> Finding:
    both = pairs(exam.values[step.name], exam.attribution.choices[step.name])
    count = sum(int((a != b).sum()) if a.shape == b.shape else abs(a.numel() - b.numel()) for a, b in both)
    total = sum(b.numel() for _, b in both)
    moved = _error_before(exam, step)
    dtype = exam.judgements[step.name].dtype
    how = f"its inputs are off by {moved:.1e}" if moved else f"its inputs are rounded to {dtype_name(dtype)}"
    remedy = "" if dtype is torch.float32 else f" {_remedy(dtype)}"
    text = f"{count} of its {total} choices flip on a near tie, because {how}. The op itself is right.{remedy}"
    return Finding(step.name, "tie", text, share)
