"""Static figures, drawn by Graphviz."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import graphviz

from workbench.errors import InputError, UnknownName
from workbench.trace.schema import Node, Step, TensorType, TraceData
from workbench.views.static import tensor_text

_READABLE = 24
_FILLS = {"converted": "#dcefe6", "folded": "#eceef1", "fallback": "#fdeccb", "failed": "#fbd9d6", "waiting": "white"}
_ACCENT = "#2563eb"


def to_graphviz(
    data: TraceData, step: str | None = None, *, depth: int | None = None, highlight: Iterable[str] = ()
) -> graphviz.Digraph:
    """The source graph or, given a step's name, that step's layers.

    Modules below `depth` become one box each; the default is the deepest that stays readable. `highlight` takes names,
    such as those of a `path`.
    """
    figure = graphviz.Digraph(
        graph_attr={"ranksep": "0.3", "nodesep": "0.25"},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": "Helvetica", "fontsize": "11"},
        edge_attr={"fontname": "Helvetica", "fontsize": "9", "color": "#8a93a0", "arrowsize": "0.6"},
    )
    figure.node_attr["color"] = figure.edge_attr["color"]
    if step is None:
        _draw_graph(figure, data, depth, set(highlight))
        return figure
    steps = {each["name"]: each for each in data["steps"]}
    if step not in steps:
        raise UnknownName("converted step", step, steps)
    _draw_layers(figure, steps[step])
    return figure


def _draw_graph(figure: graphviz.Digraph, data: TraceData, depth: int | None, highlight: set[str]) -> None:
    nodes = [node for node in data["nodes"] if node["kind"] != "weight"]
    if depth is None:
        deepest = max((node["module"].count(".") + 1 for node in nodes), default=1)
        depth = next((d for d in range(deepest + 1, 1, -1) if len(list(_boxes(nodes, d))) <= _READABLE), 1)
    if depth < 1:
        raise InputError(f"`depth` counts levels of modules from 1, and is {depth}.")
    states: dict[str, str] = {step["name"]: step["state"] for step in data["steps"]}
    if data["failure"]:
        states[data["failure"]["name"]] = "failed"
    # Boxes go by number, since Graphviz reads a colon in a name as a port.
    box_of: dict[str, str] = {}
    edges: dict[tuple[str, str], str] = {}
    outputs = {node["name"]: node["outputs"] for node in nodes}
    for number, (module, members) in enumerate(_boxes(nodes, depth)):
        box, first = str(number), members[0]
        found = {states.get(node["name"], "waiting") for node in members}
        state = next(each for each in ("failed", "fallback", "waiting", "converted", "folded") if each in found)
        lines = [module, f"{len(members)} ops"] if len(members) > 1 else [first["name"], first["module"]]
        style = {"shape": "oval"} if first["kind"] != "op" else {}
        if any(node["name"] in highlight for node in members):
            style |= {"color": _ACCENT, "penwidth": "2"}
        figure.node(box, _label([*lines, state * (state in ("failed", "fallback"))]), fillcolor=_FILLS[state], **style)
        for node in members:
            box_of[node["name"]] = box
            for name in node["inputs"]:
                if box_of.get(name, box) != box:
                    edges[box_of[name], box] = _shapes(outputs[name])
    for (tail, head), label in edges.items():
        figure.edge(tail, head, _label([f" {label}"]))


def _boxes(nodes: Sequence[Node], depth: int) -> Iterator[tuple[str, list[Node]]]:
    """Runs of ops that share the first `depth` parts of their module's name."""
    module, run = "", list[Node]()
    for node in nodes:
        parts = node["module"].split(".") if node["module"] else []
        prefix = ".".join(parts[:depth]) if len(parts) >= depth else ""
        if run and not (prefix and prefix == module):
            yield module, run
            run = []
        module = prefix
        run.append(node)
    if run:
        yield module, run


def _draw_layers(figure: graphviz.Digraph, step: Step) -> None:
    boxes: dict[str, str] = {}
    for number, layer in enumerate(step["layers"]):
        attributes = [f"{name} = {value}" for name, value in layer["attributes"].items()]
        results = [each.get("values") or tensor_text(each) for each in layer["outputs"]]
        fill = _FILLS["folded" if layer["is_shape"] or not layer["inputs"] else "converted"]
        figure.node(str(number), _label([layer["type"], *attributes, *results]), fillcolor=fill)
        for name in layer["inputs"]:
            if name not in boxes:
                boxes[name] = f"input{len(boxes)}"
                figure.node(boxes[name], _label([name]), shape="oval", fillcolor="white")
            figure.edge(boxes[name], str(number))
        boxes |= {each["name"]: str(number) for each in layer["outputs"]}


def _shapes(tensors: Sequence[TensorType]) -> str:
    return ", ".join("×".join(map(str, each["shape"])) for each in tensors[:3])


def _label(lines: Iterable[str]) -> Any:
    """Text that Graphviz takes for neither markup, an entity nor an escape."""
    return graphviz.nohtml("\\n".join(graphviz.escape(line).replace("&", "&amp;") for line in lines if line))
