"""A live `paddle.nn.Layer`, which Paddle saves for us to read."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import re
import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends.call import Call
from workbench.frontends.paddle import native
from workbench.frontends.paddle.axes import Axes
from workbench.frontends.paddle.saved import SavedModel
from workbench.graph.program import Program, SourceLine, dtype_name
from workbench.graph.signature import Fixed, Signature

_FRAME = re.compile(r'\s*File "(.*)", line (\d+), in ')
_MARK = "#"  # between an op's layer path and the number of its source line


def load(layer: Any, inputs: Any, dynamic: Any) -> Program:
    with native.imported() as paddle:
        if not isinstance(layer, paddle.nn.Layer):
            raise InputError(
                f"A Paddle source must be a paddle.nn.Layer or a saved model, and is {type(layer).__name__}."
            )
        if isinstance(layer, paddle.jit.TranslatedLayer):
            raise InputError("This layer came from paddle.jit.load. Pass the path of its .json instead.")
        _refuse_training(layer)
        call = Call.of(getattr(layer.forward, "dygraph_function", layer.forward), inputs)
        leaves = call.leaves()
        examples = {name: each.detach().clone() for name, each in leaves.items() if isinstance(each, torch.Tensor)}
        axes = Axes(examples, call.dynamic_axes({} if dynamic is None else dynamic))
        folder = tempfile.TemporaryDirectory(prefix="workbench-")
        saved, results = _save(paddle, layer, call, axes, Path(folder.name, "model.json"))
    names = {name: name for name in examples}
    built = saved.build(axes, names)
    typed = {each.name: each for each in axes.inputs()}
    signature = Signature(
        call.nestings, tuple(typed.get(name) or Fixed(name, each) for name, each in leaves.items()), results
    )
    eager = native.Saved(saved.path, saved.ops, signature, names, built.result_numbers)
    weakref.finalize(eager, folder.cleanup)
    return Program(type(layer).__name__, built.graph, built.weights, signature, examples, eager)


def _refuse_training(layer: Any) -> None:
    for name, each in layer.named_sublayers(include_self=True):
        kind = type(each).__name__
        rate = getattr(each, "p" if "Dropout" in kind else "dropout", 0)
        drops = isinstance(rate, float) and rate > 0
        if each.training and (drops or "BatchNorm" in kind):
            raise InputError(
                f"The layer is in training mode, where {name or 'it'} ({kind}) "
                f"{'is random' if drops else 'updates its statistics'}. Call layer.eval() first."
            )


def _save(paddle: Any, layer: Any, call: Call, axes: Axes, path: Path) -> tuple[SavedModel, pytree.TreeSpec]:
    """Saves a copy, since Paddle rewrites the methods of a layer that it traces. Also gives the results' nesting."""
    leaves = call.leaves()
    nestings: list[pytree.TreeSpec] = []

    def arrange(tensors: list[Any]) -> Any:
        given = iter(tensors)
        pack = dataclasses.replace(call, function=lambda *args, **kwargs: (args, kwargs))
        return pack.with_leaves([next(given) if isinstance(each, torch.Tensor) else each for each in leaves.values()])

    def flatten(returned: Any) -> list[Any]:
        flat, nesting = pytree.tree_flatten(returned)
        if not all(isinstance(each, paddle.pir.Value) for each in flat):
            raise InputError("The layer must return only tensors, alone or in tuples, lists and dicts.")
        nestings.append(nesting)
        return flat

    class Flat(paddle.nn.Layer):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = _plain_copy(layer)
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
        lines = _mark_lines(paddle, traced.forward.concrete_program.main_program)
        paddle.jit.save(traced, str(path.with_suffix("")))
    except Exception as error:
        raise InputError(f"paddle.jit could not trace the layer.\n{type(error).__name__}: {error}") from error
    saved = SavedModel.read(path)
    for position, op in enumerate(saved.ops):
        layer_path, _, line = op.layer_path.partition(_MARK)
        saved.ops[position] = dataclasses.replace(op, layer_path=layer_path.lstrip("/").partition("/")[2])
        if line and op.results:
            saved.lines[next(iter(op.results))] = lines[int(line)]
    return saved, nestings[-1]


def _plain_copy(layer: Any) -> Any:
    """With weights named as in its state dict, and no `to_static`, whose copies share the original's programs."""
    twin = copy.deepcopy(layer)
    for name, weight in twin.state_dict().items():
        weight.name = name
    for each in twin.sublayers(include_self=True):
        if function := getattr(each.forward, "dygraph_function", None):
            each.forward = getattr(function, "__func__", function).__get__(each)
    return twin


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
