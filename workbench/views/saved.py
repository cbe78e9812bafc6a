"""What `wb.load` gives: a conversion's record, to look at with neither PyTorch nor TensorRT."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench import trace
from workbench.errors import InputError, UnknownName, writing
from workbench.files import replacing
from workbench.graph import paths
from workbench.trace import schema
from workbench.views import live, static
from workbench.views.diagnosis import Diagnosis
from workbench.views.page import page
from workbench.views.report import Report

if TYPE_CHECKING:
    from graphviz import Digraph


class SavedStep:
    def __init__(self, data: schema.Step, nodes: dict[str, schema.Node], code: dict[str, schema.Code]) -> None:
        self.data, self._nodes, self._code = data, nodes, code
        node = nodes[data["name"]]
        self.name, self.state, self.layers = data["name"], data["state"], data["layers"]
        self.op, self.module, self.source = node["op"], node["module"], node["source"]

    def __repr__(self) -> str:
        return f"{self.name} = {self.op} ({self.state}): {', '.join(layer['type'] for layer in self.layers)}"

    def _repr_html_(self) -> str:
        return static.step_html(self.data, self._nodes, self._code)


class SavedTrace:
    """As the last line of a cell, it shows the view, which replays the steps."""

    def __init__(self, data: schema.TraceData) -> None:
        self.data = data

    @cached_property
    def steps(self) -> list[SavedStep]:
        nodes = {node["name"]: node for node in self.data["nodes"] if node["kind"] != "output"}
        return [SavedStep(step, nodes, self.data["code"]) for step in self.data["steps"]]

    def __getitem__(self, name: str) -> SavedStep:
        steps = {step.name: step for step in self.steps}
        if name not in steps:
            raise UnknownName("step", name, steps)
        return steps[name]

    @cached_property
    def report(self) -> Report | None:
        """None if the conversion was not measured."""
        data = self.data["report"]
        return None if data is None else Report(data, self.data["nodes"], self.data["compared_with"])

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        return None if self.data["diagnosis"] is None else Diagnosis(self.data["diagnosis"])

    def path(self, start: str, end: str) -> list[str]:
        """The names on a shortest dependency path, ends included; `[]` if there is none."""
        return paths.shortest_path(self._dependencies, start, end)

    def ancestors(self, name: str) -> list[str]:
        return paths.ancestors(self._dependencies, name)

    def descendants(self, name: str) -> list[str]:
        return paths.descendants(self._dependencies, name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace (.trtrace) or a page that needs no network (.html)."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".trtrace", ".html"):
            raise InputError(f"The name must end in .trtrace (a trace) or .html (a page), and is {Path(path).name!r}.")
        saved = trace.Trace(self.data)
        if suffix == ".html":  # a name that came from a file's may not be Unicode
            contents = page(self.data["name"], saved.to_base64()).encode(errors="replace")
        else:
            contents = saved.to_bytes()
        with writing(path), replacing(Path(path).expanduser()) as partial:
            partial.write_bytes(contents)

    def to_graphviz(self, *args: Any, **kwargs: Any) -> Digraph:
        """A figure for slides. See `workbench.views.dot.to_graphviz` for the options."""
        from workbench.views.dot import to_graphviz

        return to_graphviz(self.data, *args, **kwargs)

    def widget(self) -> Any:
        """The view as an ipywidget, to place among others."""
        return live.widget(self.data, None)

    @cached_property
    def _dependencies(self) -> paths.Graph:
        return {node["name"]: node["inputs"] for node in self.data["nodes"] if node["kind"] != "output"}

    def __repr__(self) -> str:
        return static.headline(self.data)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return live.display_bundle(self.data, None)


def load(path: str | os.PathLike[str]) -> SavedTrace:
    """Opens a .trtrace file."""
    return SavedTrace(trace.load(path).data)
