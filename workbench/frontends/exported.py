"""An `ExportedProgram` that the user brings, or its .pt2 file."""

from __future__ import annotations

import os
import re
import zipfile
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind

from workbench.errors import InputError
from workbench.frontends import saved_guards
from workbench.frontends.call import Call, as_tensors
from workbench.frontends.to_program import Boundary, to_program
from workbench.graph.program import Program


def read(path: str | os.PathLike[str]) -> ExportedProgram:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .pt2 file. Write one with torch.export.save.")
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise InputError(f"torch.export.load (PyTorch {torch.__version__}) could not read {path}: {error}") from error


def load(exported: ExportedProgram, name: str, inputs: Any) -> Program:
    """`inputs`, if given, replace the examples that the program brings."""
    if inputs is None and exported.example_inputs is None:
        raise InputError("This exported program holds no example inputs, so pass some.")
    args_nesting, kwargs_nesting = exported.call_spec.in_spec.children()
    positional = args_nesting.num_children
    known = exported.module_call_graph[0].signature.forward_arg_names or []
    names = [*(known[i] if i < len(known) else f"input_{i}" for i in range(positional)), *kwargs_nesting.context]
    if inputs is None:
        args, kwargs = exported.example_inputs
    else:
        args, kwargs = (
            ((), inputs) if isinstance(inputs, dict) else (inputs if isinstance(inputs, tuple) else (inputs,), {})
        )
    given = dict(zip(names, args, strict=False)) | kwargs
    if given.keys() != set(names) or len(args) > len(names):
        raise InputError(f"The exported program takes ({', '.join(names)}).")
    call = Call(lambda: None, {name: as_tensors(name, given[name]) for name in names}, positional)
    _refuse_other_arguments(exported, call)
    boundary = Boundary(call.nestings, call.leaves(), exported.call_spec.out_spec, saved_guards=_saved(exported, names))
    return to_program(exported, name, boundary)


def _traced_leaves(exported: ExportedProgram) -> list[Any]:
    """The fake tensors and fixed values that it was traced with."""
    placeholders = zip(exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True)
    given = [(node, spec.arg) for node, spec in placeholders if spec.kind is InputKind.USER_INPUT]
    return [arg.value if isinstance(arg, ConstantArgument) else node.meta["val"] for node, arg in given]


def _refuse_other_arguments(exported: ExportedProgram, call: Call) -> None:
    args, kwargs = exported.call_spec.in_spec.children()
    for (name, ours), theirs in zip(call.nestings.items(), [*args.children(), *kwargs.children()], strict=True):
        if ours != theirs:
            raise InputError(f"{name!r} is not nested as it was when the program was exported.")
    for (name, leaf), traced in zip(call.leaves().items(), _traced_leaves(exported), strict=True):
        if isinstance(traced, bool | int | float | str | None) and (type(leaf), leaf) != (type(traced), traced):
            raise InputError(f"{name!r} was fixed at {traced!r} when the program was exported.")


def _saved(exported: ExportedProgram, names: list[str]) -> list[sympy.Basic]:
    """A program that was read from a file has its guards only as text."""
    args, kwargs = exported.call_spec.in_spec.unflatten(_traced_leaves(exported))
    arguments: dict[str, Any] = dict(zip(names, args, strict=False)) | kwargs
    for name in names:  # *rest goes by rest_0 and so on in the program, and by rest[0] in its guards
        if (starred := re.fullmatch(r"(.+)_\d+", name)) and starred[1] not in names:
            arguments.setdefault(starred[1], []).append(arguments[name])
    return [saved_guards.parse(code, {"args": args, "kwargs": kwargs} | arguments) for code in exported._guards_code]
