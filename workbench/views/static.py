"""Plain HTML for a step or a whole trace, which a saved notebook shows with no kernel and no script."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from workbench.trace.schema import Code, Layer, Node, Step, TensorType, TraceData
from workbench.views.display import block

_ROWS = 12
_LAYERS = 40
_BOXED = "margin:0 0 .6em;padding:.5em .8em;border-radius:6px;background:#8881;white-space:pre;overflow-x:auto"
_LEFT = "text-align:left;vertical-align:top"


def tensor_text(tensor: TensorType) -> str:
    return f"{tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"


def headline(data: TraceData) -> str:
    ops = sum(node["kind"] == "op" for node in data["nodes"])
    name = f"{data['name']} ({data['precision']})" if data["precision"] else data["name"]
    layers = sum(len(step["layers"]) for step in data["steps"])
    made = "TensorRT layers" if data["kind"] == "conversion" else f"ops by {data['kind']}"
    return f"{name}: {len(data['steps']):,} of {ops:,} ops turned into {layers:,} {made}"


def trace_html(data: TraceData) -> str:
    parts = [f"<p><b>{escape(headline(data))}</b></p>"]
    if failure := data["failure"]:
        parts.append(_paragraph(f"Failed at {failure['name']}: {failure['message']}"))
    if report := data["report"]:
        how = "emulated" if report["errors_from"] == "emulator" else f"measured on {report['device']}"
        latency = "" if report["latency_ms"] is None else f", latency {report['latency_ms']:.3g} ms"
        parts.append(_paragraph(f"Output error {float(report['output_error']):.2e}{latency} ({how})."))
    if diagnosis := data["diagnosis"]:
        parts.append(_paragraph(diagnosis["verdict"]))
    ops = [node for node in data["nodes"] if node["kind"] == "op"]
    done = {step["name"]: step for step in data["steps"]}
    start = max(0, min(len(done) - _ROWS // 2, len(ops) - _ROWS))
    rows = [
        [node["name"], node["op"], node["module"], _outputs(node["outputs"]), _outcome(done.get(node["name"]))]
        for node in ops[start : start + _ROWS]
    ]
    parts.append(_table(["step", "op", "module", "result", "became"], rows))
    if len(ops) > _ROWS:
        parts.append(_paragraph(f"Ops {start + 1:,} to {start + _ROWS:,} of {len(ops):,}."))
    return block(parts)


def step_html(step: Step, nodes: Mapping[str, Node], code: Mapping[str, Code]) -> str:
    node = nodes[step["name"]]
    weights = {name: _outputs(nodes[name]["outputs"]) for name in node["inputs"] if nodes[name]["kind"] == "weight"}
    arguments = {name: weights.get(text, text) for name, text in node["arguments"].items()}
    call = f"{node['op']}({_pairs(arguments)}) → {_outputs(node['outputs'])}"
    parts = [f"<p><b>{escape(step['name'])}</b> = <code>{escape(call)}</code> <i>{step['state']}</i></p>"]
    if line := node["source"]:
        parts.append(_boxed(f"Source: {line['file']}:{line['line']}", line["text"]))
    if "values" in node:
        parts.append(_boxed("Result at the example inputs", node["values"]))
    if "note" in step:
        parts.append(_paragraph(step["note"]))
    if step["substeps"]:
        parts.append(_paragraph(f"As: {', '.join(each['op'] for each in step['substeps'][:_LAYERS])}"))
    if entry := code.get(step["code"] or ""):
        numbered = enumerate(entry["text"].split("\n"), entry["first_line"])
        parts.append(_boxed(f"Code: {entry['file']}", "\n".join(f"{number:>4}  {text}" for number, text in numbered)))
    if "previous_layers" in step:
        parts += [_paragraph("Before its converter was replaced:"), _layers(step["previous_layers"], step["name"])]
        parts.append(_paragraph("Now:"))
    return block([*parts, _layers(step["layers"], step["name"])])


def _layers(layers: Sequence[Layer], step: str) -> str:
    if not layers:
        return _paragraph("No layers.")
    rows = [
        [
            layer["name"].replace(f"{step}/", "#"),
            layer["type"],
            ", ".join(layer["inputs"]).replace(f"{step}/", "#"),
            _pairs(layer["attributes"]) or layer["outputs"][0].get("values", ""),
            _outputs(layer["outputs"]),
            "" if layer["line"] is None or layer["substep"] is not None else str(layer["line"]),
        ]
        for layer in layers[:_LAYERS]
    ]
    rest = _paragraph(f"And {len(layers) - _LAYERS:,} more.") if len(layers) > _LAYERS else ""
    return _table(["", "layer", "inputs", "attributes", "result", "line"], rows) + rest


def _outcome(step: Step | None) -> str:
    if step is None or step["state"] != "converted":
        return step["state"] if step else "waiting"
    counts = Counter(layer["type"] for layer in step["layers"])
    return ", ".join(name if count == 1 else f"{count} × {name}" for name, count in counts.items())


def _outputs(tensors: Iterable[TensorType]) -> str:
    return ", ".join(map(tensor_text, tensors))


def _pairs(values: Mapping[str, str]) -> str:
    return ", ".join(value if name.isdigit() else f"{name}={value}" for name, value in values.items())


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="{_LEFT}">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    return (
        f"<table><thead>{row('th', columns)}</thead><tbody>{''.join(row('td', each) for each in rows)}</tbody></table>"
    )


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _boxed(caption: str, text: str) -> str:
    return f'<small>{escape(caption)}</small><pre style="{_BOXED}">{escape(text)}</pre>'
