"""Has Paddle trace and save a copy of a live layer, keeping each op's source line."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends.call import Call
from workbench.frontends.paddle.axes import Axes
from workbench.frontends.paddle.saved import SavedModel
from workbench.graph.program import SourceLine, dtype_name

_FRAME = re.compile(r'\s*File "(.*)", line (\d+), in ')
_MARK = "#"  # between an op's layer path and the number of its source line
_RECORDS = "paddle.jit.dy2static.parameter_recorder"


@contextlib.contextmanager
def _own_records() -> Iterator[None]:
    """Paddle files a trace's values under its program's address, and leaves them there if the trace fails.

    A later program at that address would take them over, freed, and crash the process. So ours go in tables apart.
    """
    with (
        mock.patch.multiple(f"{_RECORDS}._global_parameter_recorder", params_dict={}, tensor2value={}),
        mock.patch.multiple(f"{_RECORDS}._global_inplace_map", params_dict={}),
    ):
        yield


@_own_records()
def save(paddle: Any, layer: Any, call: Call, axes: Axes, path: Path) -> tuple[SavedModel, pytree.TreeSpec]:
    """Saves a copy, since Paddle rewrites the methods of a layer that it traces. Also gives the results' nesting."""
    returned: list[Any] = []

    def arrange(tensors: list[Any]) -> Any:
        return arguments(call, tensors)

    def flatten(results: Any) -> list[Any]:
        returned.append(results)
        flat = [each for each in pytree.tree_leaves(results) if isinstance(each, paddle.pir.Value)]
        return [paddle.assign(x) if _would_be_lost(x, flat[:i]) else x for i, x in enumerate(flat)]

    class Flat(paddle.nn.Layer):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = plain_copy(layer)
            self.arrange, self.flat = paddle.jit.not_to_static(arrange), paddle.jit.not_to_static(flatten)

        def forward(self, tensors: list[Any]) -> Any:
            args, kwargs = self.arrange(tensors)
            return self.flat(self.model(*args, **kwargs))

    specs = [
        paddle.static.InputSpec(
            [size if isinstance(size, int) else -1 for size in each.shape], dtype_name(each.dtype), each.name
        )
        for each in axes.inputs()
    ]
    try:
        flat = Flat()
        flat.eval()
        traced = paddle.jit.to_static(flat, input_spec=[specs], full_graph=True, backend=None)
        concrete = traced.forward.concrete_program
        lines = _mark_lines(paddle, concrete.main_program)
        used = [
            x.name for x in pytree.tree_leaves(concrete.inputs) if isinstance(x, paddle.pir.Value) and not x.use_empty()
        ]
        paddle.jit.save(traced, str(path.with_suffix("")), input_spec=[specs], input_names_after_prune=used)
    except Exception as error:
        raise InputError(f"paddle.jit could not trace the layer.\n{type(error).__name__}: {error}") from error
    results, nesting = pytree.tree_flatten(returned[-1])
    if not all(isinstance(each, paddle.pir.Value) for each in results):
        raise InputError("The layer must return only tensors, alone or in tuples, lists and dicts.")
    saved = SavedModel.read(path)
    for position, op in enumerate(saved.ops):
        layer_path, _, line = op.layer_path.partition(_MARK)
        saved.ops[position] = dataclasses.replace(op, layer_path=layer_path.lstrip("/").partition("/")[2])
        if line and op.results:
            saved.lines[next(iter(op.results))] = lines[int(line)]
    return saved, nesting


def arguments(call: Call, tensors: list[Any]) -> Any:
    """The call's positional and keyword arguments, with Paddle's tensors in place of ours."""
    pack = dataclasses.replace(call, function=lambda *args, **kwargs: (args, kwargs))
    return pack.with_leaves(call.leaves_with(tensors))


def plain_copy(layer: Any) -> Any:
    """With weights named as in its state dict, and no `to_static`, whose copies share the original's programs."""
    twin = copy.deepcopy(layer)
    for name, weight in twin.state_dict().items():
        weight.name = name
    for each in twin.sublayers(include_self=True):
        if function := getattr(each.forward, "dygraph_function", None):
            each.forward = getattr(function, "__func__", function).__get__(each)
    twin.eval()
    return twin


def _would_be_lost(output: Any, earlier: list[Any]) -> bool:
    """Paddle saves a repeated output once, and an output `x + 1` as `x` where that is an input or a weight."""
    op = output.get_defining_op()
    return any(map(output.is_same, earlier)) or (op.name() == "pd_op.scale" and op.operand_source(0).has_name)


def _mark_lines(paddle: Any, program: Any) -> list[SourceLine]:
    """Saving drops an op's stack, and keeps its layer path. So that carries the number of its line through the file."""
    inside = str(Path(paddle.__file__).parent)
    zoo = str(Path(inside, "vision"))
    lines: list[SourceLine] = []
    for op in program.global_block().ops:
        stack = op.callstack if op.has_attr("op_callstack") else []
        frames = [
            SourceLine(found[1], int(found[2]), text.strip())
            for place, text in itertools.pairwise(stack)
            if (found := _FRAME.match(place))
        ]
        start = max((i + 1 for i, each in enumerate(frames) if each.file == __file__), default=len(frames))
        users = [each for each in frames[start:] if not each.file.startswith(inside) or each.file.startswith(zoo)]
        if users:
            path = op.str_attr("struct_name") if op.has_attr("struct_name") else ""
            op.set_str_attr("struct_name", f"{path}{_MARK}{len(lines)}")
            lines.append(users[-1])
    return lines
