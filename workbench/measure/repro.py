"""`step.repro(path)`: a script that runs some steps' layers with only TensorRT and PyTorch, for a bug report."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import torch

from workbench.errors import EngineError, InputError, writing
from workbench.files import replacing
from workbench.graph import sizes
from workbench.measure import memory, parts, running
from workbench.measure.distance import leaves
from workbench.measure.examination import Examination, gpu_units
from workbench.measure.judging import ROUNDINGS
from workbench.measure.reference import Reference
from workbench.measure.transcript import Transcript
from workbench.network import emulator, flavour
from workbench.network.block import is_static
from workbench.network.layers import HOST_LAYERS, Network, Value
from workbench.runtime.fusion import guards
from workbench.steps.step import Step

if TYPE_CHECKING:
    from workbench.conversion import Conversion


@memory.releasing
def repro(c: Conversion, names: str | Sequence[str], path: str | os.PathLike[str], inputs: Any = None) -> Path:
    """Writes the script for one step or several, and beside it a `.pt` file with their inputs and weights.

    The script exits with status 1 where TensorRT's result differs from PyTorch's, or the engine does not build.
    `inputs` are the model's, and default to the examples.
    """
    chosen = {c[name] for name in ([names] if isinstance(names, str) else names)}
    steps = [step for step in c.steps if step in chosen]
    script = Path(path).expanduser()
    if script.suffix != ".py" or not script.parent.is_dir():
        raise InputError(f"The script needs a name that ends in .py, in a folder that exists, and {path} is not one.")
    network = parts.fused(steps)
    if not network.layers or any(layer.type in HOST_LAYERS for layer in network.layers):
        why = "some run in Python between two engines" if network.layers else "there are none"
        raise InputError(f"A script holds the layers of one engine, and for {', '.join(s.name for s in steps)} {why}.")
    reference = Reference(c.program, running.bind(c.program, inputs), running.gpu(c.program) or torch.device("cpu"))
    exam = Examination(c, reference).judge()
    if exam.crash and not network.inputs.keys() <= exam.tensors.keys():
        raise InputError(f"An earlier step, {exam.crash[0].name}, cannot run. Write the script for that one.")
    transcript = Transcript(guards.add(network))
    data = {
        "inputs": {name: exam.tensors[name].to(value.dtype) for name, value in network.inputs.items()},
        "weights": transcript.weights,
        "expected": _expected(exam, steps, network),
        "emulated": _emulated(exam, network),
    }
    stored = script.with_name(f"{script.stem}.inputs.pt")
    text = _script(steps, network, transcript, stored.name, _tolerance(exam, steps))
    copies = {
        kind: {k: v.detach().to("cpu", copy=True).contiguous() for k, v in some.items()} for kind, some in data.items()
    }
    torch.save(copies, saved := io.BytesIO())
    with writing(path), replacing(script) as new_script, replacing(stored) as new_data:
        new_data.write_bytes(saved.getbuffer())
        new_script.write_text(text, encoding="utf-8")
    return script


def _expected(exam: Examination, steps: Sequence[Step], network: Network) -> running.Tensors:
    """PyTorch's results in float64, from the inputs that the script's engine gets."""
    values, expected = dict(exam.values), {}
    for step in steps:
        values[step.name] = exam.reference.call(step.node, values)
        for ours, theirs in zip(leaves(step.result), leaves(values[step.name]), strict=True):
            if isinstance(ours, Value) and ours.name in network.outputs:
                expected[ours.name] = torch.as_tensor(theirs)
    return expected


def _emulated(exam: Examination, network: Network) -> running.Tensors:
    try:
        return emulator.run(network, exam.tensors, exam.reference.device)
    except EngineError:
        return {}


def _tolerance(exam: Examination, steps: Sequence[Step]) -> float:
    units = gpu_units(exam.conversion)
    judged = [exam.judgements[step.name] for step in steps if step.name in exam.judgements]
    allowed = [max(each.tolerance, ROUNDINGS * units[each.dtype] / 2) for each in judged]
    return float(sum(each**2 for each in allowed) ** 0.5) or ROUNDINGS * units[torch.float32]


def _script(steps: Sequence[Step], network: Network, transcript: Transcript, stored: str, tolerance: float) -> str:
    ranges = {
        name: tuple(
            zip(*((max(sizes.bounds(d)[0], 0), sizes.evaluate(d), sizes.bounds(d)[1]) for d in v.shape), strict=True)
        )
        for name, v in network.inputs.items()
        if not is_static(v.shape)
    }
    calls = [f"{step.name} = {step.op}{step.node.args!r}{step.node.kwargs or ''}" for step in steps]
    template = Template(resources.files(__package__).joinpath("repro.py.txt").read_text(encoding="utf-8"))
    return template.substitute(
        ops="\n".join(f"#   {ascii(call)[1:-1]}" for call in calls),
        version=flavour.version(),
        module=flavour.module_name(),
        tf32="1" if flavour.allows_tf32() else "0",
        stored=repr(stored),
        tolerance=f"{tolerance:.1e}",
        layers="\n".join(transcript.lines),
        ranges=repr(ranges),
    )
