"""The methods of a conversion that show or save it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from workbench import recording
from workbench.graph import paths
from workbench.recording.steps import record_step
from workbench.regions import stored
from workbench.steps.step import Step
from workbench.trace.schema import Code
from workbench.views import live, static
from workbench.views.saved import SavedTrace
from workbench.views.session import Session

if TYPE_CHECKING:
    from graphviz import Digraph

    from workbench.conversion import Conversion


def path(conversion: Conversion, start: str, end: str) -> list[str]:
    """The names on a shortest dependency path, ends included; `[]` if there is none."""
    return paths.shortest_path(_dependencies(conversion), start, end)


def ancestors(conversion: Conversion, name: str) -> list[str]:
    """The inputs, weights and ops that `name` depends on, in running order."""
    return paths.ancestors(_dependencies(conversion), name)


def descendants(conversion: Conversion, name: str) -> list[str]:
    """The ops that depend on `name`, in running order."""
    return paths.descendants(_dependencies(conversion), name)


def save(conversion: Conversion, path: str | os.PathLike[str]) -> None:
    """Writes a trace (.trtrace) or a page that needs no network (.html)."""
    SavedTrace(recording.record(conversion) | {"regions": stored.record(conversion)}).save(path)


def to_graphviz(conversion: Conversion, *args: Any, **kwargs: Any) -> Digraph:
    """A figure for slides. See `workbench.views.dot.to_graphviz` for the options."""
    return SavedTrace(recording.record(conversion)).to_graphviz(*args, **kwargs)


def session(conversion: Conversion) -> Session:
    return Session.of(conversion, recording.record)


def widget(conversion: Conversion) -> Any:
    """The view as an ipywidget, to place among others. It keeps the conversion alive until it is closed."""
    return live.widget(recording.record(conversion), session(conversion), keep=conversion)


def display_bundle(conversion: Conversion, **_: Any) -> dict[str, Any]:
    return live.display_bundle(recording.record(conversion), session(conversion))


def step_html(conversion: Conversion, step: Step) -> str:
    code: dict[str, Code] = {}
    nodes = recording.nodes(conversion.program, conversion.settings.precision)
    return static.step_html(record_step(step, code), {node["name"]: node for node in nodes}, code)


def _dependencies(conversion: Conversion) -> paths.Graph:
    nodes = conversion.program.graph.nodes
    return {node.name: [each.name for each in node.all_input_nodes] for node in nodes if node.op != "output"}
