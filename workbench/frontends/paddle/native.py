"""Paddle's own execution of a model, to check the rules against. Paddle is imported only when it is called."""

from __future__ import annotations

import contextlib
import importlib.util
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from workbench.frontends.paddle import isolation
from workbench.frontends.paddle.model_file import Op
from workbench.graph.program import Spec
from workbench.graph.signature import Signature


def is_installed() -> bool:
    return importlib.util.find_spec("paddle") is not None


@contextlib.contextmanager
def imported() -> Iterator[Any]:
    """Paddle, without its warnings about compilers and its own internals."""
    with warnings.catch_warnings(action="ignore"):
        import paddle

        yield paddle


class Saved:
    """Runs a saved model in Paddle's executor on the CPU, from Paddle's own reading of the files."""

    def __init__(
        self,
        path: Path,
        ops: Sequence[Op],
        signature: Signature,
        names: Mapping[str, str],
        results: Mapping[str, list[int]],
    ) -> None:
        self._path, self._signature, self._names = path.resolve(), signature, names
        places = {
            number: (i, j)
            for i, op in enumerate(ops)
            for j, (number, kind) in enumerate(op.results.items())
            if isinstance(kind, Spec)
        }
        self._places = {
            name: [places[number] for number in numbers]
            for name, numbers in results.items()
            if numbers and all(number in places for number in numbers)
        }
        fetches = [(op.attributes["col"], i) for i, op in enumerate(ops) if op.name == "pd_op.fetch"]
        self._outputs = [(i, 0) for _, i in sorted(fetches)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._signature.results.unflatten(self.outputs(self._signature.bind(args, kwargs)))

    def outputs(self, inputs: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        return self._run(inputs, self._outputs)

    def intermediates(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor | list[torch.Tensor]]:
        """What Paddle computes for each op, by node name."""
        values = iter(self._run(inputs, [place for places in self._places.values() for place in places]))
        found = {name: [next(values) for _ in places] for name, places in self._places.items()}
        return {name: results[0] if len(results) == 1 else results for name, results in found.items()}

    def _run(self, inputs: Mapping[str, torch.Tensor], wanted: Sequence[tuple[int, int]]) -> list[torch.Tensor]:
        """`wanted` holds the positions of ops and of their results."""
        arrays = {saved: inputs[name].numpy(force=True).copy() for name, saved in self._names.items()}
        with imported() as paddle:
            return [torch.tensor(each) for each in isolation.run(paddle, lambda: self._execute(paddle, arrays, wanted))]

    def _execute(self, paddle: Any, arrays: Mapping[str, Any], wanted: Sequence[tuple[int, int]]) -> list[Any]:
        with paddle.base.framework._dygraph_guard(None), paddle.static.scope_guard(paddle.static.Scope()):
            executor = paddle.static.Executor(paddle.CPUPlace())
            program, fed, _ = paddle.static.load_inference_model(str(self._path.with_suffix("")), executor)
            ops, copies = list(program.global_block().ops), []
            with paddle.static.program_guard(program):
                for op, result in wanted:  # copied at once, since a later op may overwrite it
                    paddle.pir.set_insertion_point_after(ops[op])
                    is_fetch = ops[op].name() == "pd_op.fetch"
                    copies.append(paddle.assign(ops[op].operand_source(0) if is_fetch else ops[op].result(result)))
            for op, _ in self._outputs:
                program.global_block().remove_op(ops[op])
            feed = {name: each for name, each in arrays.items() if name in fed}
            return list(executor.run(program, feed=feed, fetch_list=copies))
