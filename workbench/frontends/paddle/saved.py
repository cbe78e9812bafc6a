"""A saved model as a `Program`."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from workbench.errors import InputError
from workbench.frontends.call import Call
from workbench.frontends.paddle import model_file, native, weights_file
from workbench.frontends.paddle.axes import Axes, misfit
from workbench.frontends.paddle.builder import INPUT_OPS, Builder, Damaged
from workbench.frontends.paddle.inference import Need
from workbench.frontends.paddle.model_file import Op
from workbench.graph.program import Program, SourceLine, Spec
from workbench.graph.signature import Signature


class _Narrowed(Exception):
    """The dynamic sizes have changed, so the graph must be built again."""


@dataclass
class SavedModel:
    path: Path
    ops: list[Op]
    weights: dict[str, torch.Tensor]
    inputs: dict[str, Spec]  # by their names in the file
    lines: dict[int, SourceLine] = field(default_factory=dict)  # by the number of an op's first result

    @classmethod
    def read(cls, path: Path) -> SavedModel:
        ops = model_file.read(path)
        inputs, parameters = (_declared(path, ops, names) for names in (INPUT_OPS, ("builtin.parameter",)))
        return cls(path, ops, weights_file.read(path.with_suffix(".pdiparams"), parameters), inputs)

    def build(self, axes: Axes, names: Mapping[str, str]) -> Builder:
        """`names` gives each input's name in the file."""
        built = at_example = self._settle(axes, names, tune_for_example=False)
        if not built.is_complete and axes.inputs() != axes.inputs(tune_for_example=True):
            # The sizes to tune for may not fit together. The example's do, and show what the ops need.
            at_example = self._settle(axes, names, tune_for_example=True)
            built = self._settle(axes, names, tune_for_example=False)
        if at_example.misfit:
            raise misfit(at_example.misfit)
        return built

    def _settle(self, axes: Axes, names: Mapping[str, str], tune_for_example: bool) -> Builder:
        def require(need: Need, op: str) -> None:
            if axes.narrow(need, op):
                raise _Narrowed

        while True:
            inputs = {names[each.name]: each for each in axes.inputs(tune_for_example)}
            try:
                return Builder(self.ops, inputs, self.weights, self.lines, require)
            except _Narrowed:
                continue
            except Damaged as error:
                raise model_file.damaged(self.path, str(error)) from None


def load(path: Path, inputs: Any, dynamic: Any) -> Program:
    saved = SavedModel.read(path)
    names = _python_names(saved.inputs)
    types = {name: saved.inputs[in_file] for name, in_file in names.items()}
    call = _call(types, inputs)
    examples = {name: call.arguments[name].detach().clone() for name in names}
    axes = Axes(examples, call.dynamic_axes({} if dynamic is None else dynamic))
    for name, example in examples.items():
        _check(name, example, types[name], axes)
    built = saved.build(axes, names)
    count = len(built.graph.output_node().args[0])  # type: ignore[arg-type]
    signature = Signature.flat(axes.inputs(), None if count == 1 else count)
    eager = native.Saved(path, saved.ops, signature, names, built.result_numbers) if native.is_installed() else None
    name = path.resolve().parent.name if path.stem in ("inference", "model") else path.stem
    return Program(name, built.graph, built.weights, signature, examples, eager)


def _declared(path: Path, ops: list[Op], kinds: tuple[str, ...]) -> dict[str, Spec]:
    found = {}
    for op in ops:
        if op.name in kinds:
            match op.attributes.get("name"), [*op.results.values()]:
                case str() as name, [Spec() as spec]:
                    found[name] = spec
                case _:
                    raise model_file.damaged(path, f"a {op.name} op has no name, or is not a dense tensor")
    return found


def _python_names(in_file: Mapping[str, Spec]) -> dict[str, str]:
    """Each input's name in the file, by one that can be a keyword argument."""
    names: dict[str, str] = {}
    for saved in in_file:
        name = re.sub(r"\W|^(?=\d)|^$", "_", saved, flags=re.ASCII)
        while name in names or keyword.iskeyword(name):
            name += "_"
        names[name] = saved
    return names


def _call(types: Mapping[str, Spec], inputs: Any) -> Call:
    listed = ", ".join(f"{name}: {spec}" for name, spec in types.items())
    if inputs is None:
        raise InputError(
            f"A Paddle model holds no example inputs, so pass some (to a command, with --inputs). It takes ({listed})."
        )

    def model() -> None: ...

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    model.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in types])  # type: ignore[attr-defined]
    call = Call.of(model, inputs)
    for name, value in call.arguments.items():
        if not isinstance(value, torch.Tensor):
            raise InputError(f"{name!r} must be a tensor or an array, and is {type(value).__name__}.")
    return call


def _check(name: str, example: torch.Tensor, saved: Spec, axes: Axes) -> None:
    given = Spec(example.dtype, tuple(example.shape))
    fits = example.ndim == len(saved.shape) and all(
        a in (None, b) for a, b in zip(saved.shape, given.shape, strict=True)
    )
    if not fits or example.dtype != saved.dtype:
        raise InputError(f"The model was saved for {name!r} as {saved}, and the example is {given}.")
    for axis, size in enumerate(saved.shape):
        if size is not None and axes.varies(name, axis):
            raise InputError(
                f"Axis {axis} of {name!r} was saved with the fixed size {size}. To let it vary, save the model "
                "with -1 there in its InputSpec."
            )
