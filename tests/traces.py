"""Made-up traces of any size, which need no model."""

from workbench.trace.schema import FORMAT, VERSION

TENSOR = {"dtype": "float16", "shape": ["batch", 128, 768]}
CODE = {
    "name": "add",
    "file": "rules.py",
    "first_line": 10,
    "text": "def add(x, y):\n    z = x + y\n    return z.relu()",
}


def node(name, inputs=(), kind="op", module="", **rest):
    source = {"file": "model.py", "line": 7, "text": f"{name} = f(x)"} if kind == "op" else None
    fields = {"name": name, "kind": kind, "op": "aten.add.Tensor", "module": module, "module_type": "Block"}
    arguments = dict(zip(["self", "other"], inputs, strict=False))
    return fields | {"source": source, "inputs": list(inputs), "arguments": arguments, "outputs": [TENSOR]} | rest


def layer(name, type, inputs, line, **rest):
    fields = {"name": name, "type": type, "attributes": {"op": "SUM"}, "inputs": inputs, "line": line}
    return fields | {"outputs": [{"name": name, **TENSOR}], "substep": None, "is_shape": False} | rest


def step(op):
    name = op["name"]
    layers = [layer(f"{name}/0", "ElementWise", op["inputs"], 11), layer(f"{name}/1", "Activation", [f"{name}/0"], 12)]
    return {"name": name, "state": "converted", "code": "add", "layers": layers, "substeps": []}


def trace(ops, **rest):
    """`ops` read an input named x, and all are converted."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": "Model",
        "kind": "conversion",
        "precision": "fp16",
        "versions": {},
        "nodes": [node("x", kind="input"), *ops, node("output", [ops[-1]["name"] if ops else "x"], kind="output")],
        "steps": [step(op) for op in ops],
        "code": {"add": CODE},
        "failure": None,
        "report": None,
        "compared_with": None,
        "diagnosis": None,
    } | rest


def tower(count, nested):
    """A chain with residual edges, whose first op also feeds every 25th, as an attention mask does."""
    ops = []
    for i in range(count):
        far = ["op0"] if i % 25 == 24 else [f"op{i - 4}"] if i % 5 == 4 else []
        module = f"stages.{i // 1000}.blocks.{i // 25 % 40}.part{i // 5 % 5}" if nested else ""
        ops.append(node(f"op{i}", [f"op{i - 1}" if i else "x", *far], module=module))
    return trace(ops)


def report(errors, groups, label="fp16"):
    """`errors` by op name, and `groups` as (ms, names)."""
    first_group = {name: i for i, (_, names) in reversed(list(enumerate(groups))) for name in names}
    ranges = {"min": -1, "max": 1, "nonfinite": 0}
    return {
        "label": label,
        "errors_from": "gpu",
        "device": "a made-up card",
        "reference": "PyTorch, float64",
        "output_error": 1e-3,
        "latency_ms": sum(ms for ms, _ in groups),
        "unattributed_ms": 0.0,
        "no_latency_reason": None,
        "tapping_changed_result": False,
        "notes": [],
        "ops": [
            {"name": name, "local_error": error, "error": error, **ranges, "group": first_group.get(name)}
            for name, error in errors.items()
        ],
        "kernels": [{"name": f"kernel{i}", "ms": ms, "ops": names, "group": i} for i, (ms, names) in enumerate(groups)],
        "groups": [{"ops": names, "ms": ms} for ms, names in groups],
    }
