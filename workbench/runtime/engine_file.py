"""The engine file: plans and weights as a safetensors file, with a JSON description of how they are called."""

from __future__ import annotations

import json
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch.utils import _pytree as pytree

from workbench.errors import EngineError, InputError
from workbench.files import replacing
from workbench.graph.signature import Fixed, Guard, Input, Signature
from workbench.graph.sizes import Size, linear, symbols
from workbench.network import flavour
from workbench.network.host import Slot
from workbench.network.layers import Layer
from workbench.runtime.codec import decode, decode_dim, decode_nesting, encode, encode_nesting, expect
from workbench.runtime.empties import WhenEmpty
from workbench.runtime.layer_codec import decode_network, decode_value, encode_network, encode_value
from workbench.runtime.pipeline import Pipeline
from workbench.runtime.plan import Plan
from workbench.runtime.results import Result

FORMAT, VERSION = "trt-workbench engine", 1
MAX_DESCRIPTION = 16 << 20  # bytes
_REBUILD = "Build it again on this machine, with wb.convert(model, inputs).build().save(path)."


class Contents(NamedTuple):
    signature: Signature
    pipeline: Pipeline
    outputs: list[Any]


def write(path: str | os.PathLike[str], contents: Contents, built_for: Mapping[str, Any]) -> None:
    signature, pipeline, outputs = contents
    tensors = {f"state/{name}": value for name, value in signature.state.items()}
    description: dict[str, Any] = {
        "built_for": built_for,
        "parameters": [[name, encode_nesting(nesting)] for name, nesting in signature.parameters.items()],
        "leaves": [
            encode_value(leaf) if isinstance(leaf, Input) else {"name": leaf.name, "fixed": encode(leaf.value)}
            for leaf in signature.leaves
        ],
        "results": encode_nesting(signature.results),
        "guards": [{"holds": encode(guard.holds), "text": guard.text} for guard in signature.guards],
        "mutated": signature.mutated,
        "updated": signature.updated,
        "family": pipeline.family,
        "stages": [_encode_stage(stage, str(i), tensors) for i, stage in enumerate(pipeline.stages)],
        "outputs": [
            {"value": pipeline.outputs[each.name], "dtype": encode(each.dtype)}
            if isinstance(each, Result)
            else {"fixed": encode(each)}
            for each in outputs
        ],
    }
    if signature.reads_memory:
        description["reads_memory"] = True
    text = json.dumps(description, separators=(",", ":"))
    tensors = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
    header = {"format": FORMAT, "version": str(VERSION), "description": text, "checksum": checksum(text, tensors)}
    try:
        with replacing(path) as partial:
            partial.touch()
            mode = partial.stat().st_mode  # safetensors makes its files private
            safetensors.torch.save_file(tensors, partial, header)
            partial.chmod(mode)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {getattr(error, 'strerror', error)}.") from None


def read(path: str | os.PathLike[str]) -> tuple[Contents, dict[str, Any]]:
    """What `write` was given."""
    name = Path(path).name
    text, tensors = _open(Path(path))
    try:
        description = json.loads(text)
        _refuse_other_target(name, description["built_for"])
        contents = _decode(description, tensors)
        _check_links(contents)
    except (InputError, EngineError):
        raise
    except RecursionError:
        raise InputError(f"{name} is damaged: it is nested too deeply.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise InputError(f"{name} is damaged: {'it lacks ' * isinstance(error, KeyError)}{error!s:.200}.") from None
    return contents, description["built_for"]


def this_machine() -> dict[str, Any]:
    """With no GPU, TensorRT for RTX builds for all that it supports."""
    gpu = torch.cuda.is_available()
    return {
        "tensorrt": flavour.version(),
        "gpu": torch.cuda.get_device_name() if gpu else None,
        "capability": list(torch.cuda.get_device_capability()) if gpu else None,
    }


def checksum(text: str, tensors: Mapping[str, torch.Tensor]) -> str:
    """TensorRT may crash on a damaged plan, and would compute with damaged weights."""
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def _open(path: Path) -> tuple[str, dict[str, torch.Tensor]]:
    foreign = f"{path.name} is not an engine written by Engine.save"
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise InputError(f"{foreign}.")
            if header.get("version") != str(VERSION):
                found = f"{path.name} has format version {header.get('version')!s:.20}"
                raise InputError(f"{found}, and this release reads {VERSION}. Upgrade trt-workbench.")
            if len(text := header.get("description", "")) > MAX_DESCRIPTION:
                raise InputError(f"{path.name} is damaged: its description is over {MAX_DESCRIPTION >> 20} MiB.")
            # Copies, so that the engine outlives changes to its file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise InputError(f"{foreign}, or is cut short ({error!s:.200}).") from None
    if header.get("checksum") != checksum(text, tensors):
        raise InputError(f"{path.name} is damaged: its checksum does not match. Copy or save it again.")
    return text, tensors


def _refuse_other_target(name: str, theirs: Mapping[str, Any]) -> None:
    ours = this_machine()
    if expect(str, theirs["tensorrt"]).split(".")[:3] != ours["tensorrt"].split(".")[:3]:
        raise EngineError(f"{name} was built with {theirs['tensorrt']:.40}, and this is {ours['tensorrt']}. {_REBUILD}")
    if ours["capability"] and theirs["capability"] not in (None, ours["capability"]):
        raise EngineError(f"{name} was built for an {theirs['gpu']:.60}, and this is an {ours['gpu']}. {_REBUILD}")


def _encode_stage(stage: Plan | Layer, key: str, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    inputs = stage.inputs if isinstance(stage, Plan) else stage.operands
    record: dict[str, Any] = {"inputs": [*map(encode_value, inputs)], "outputs": [*map(encode_value, stage.outputs)]}
    if isinstance(stage, Layer):
        return record | {"type": stage.type, "step": stage.step, "attributes": encode(stage.attributes)}
    with warnings.catch_warnings(action="ignore"):  # that the buffer is read-only
        tensors[f"plan/{key}"] = torch.frombuffer(stage.data, dtype=torch.uint8)
    tensors |= {f"weights/{key}/{name}": weight for name, weight in stage.weights.items()}
    record["when_empty"] = stage.when_empty and encode_network(stage.when_empty.network, f"constants/{key}/", tensors)
    return record | {"type": "Plan", "output_names": stage.output_names, "fp32_products": stage.has_fp32_products}


def _decode_stage(data: Any, key: str, tensors: Mapping[str, torch.Tensor]) -> Plan | Layer:
    inputs, outputs = (tuple(map(decode_value, expect(list, data[side]))) for side in ("inputs", "outputs"))
    if data["type"] == "Plan":
        names = tuple(name for name, _ in zip(_names(data["output_names"]), outputs, strict=True))
        plan, weights = tensors[f"plan/{key}"].numpy(), _under(f"weights/{key}/", tensors)
        layers = data["when_empty"]
        when_empty = None if layers is None else WhenEmpty(decode_network(layers, f"constants/{key}/", tensors))
        return Plan(plan, inputs, outputs, names, weights, expect(bool, data["fp32_products"]), None, when_empty)
    attributes = expect(dict, decode(data["attributes"]))
    kinds: dict[str, dict[str, type]] = {
        "ReadSize": {"low": int, "high": int},
        "PyTorch": {"op": torch._ops.OperatorBase, "args": tuple, "kwargs": dict},
    }
    slots = [each.position for each in pytree.tree_leaves(attributes) if isinstance(each, Slot)]
    if not all(isinstance(attributes[name], kind) for name, kind in kinds[data["type"]].items()):
        raise ValueError(f"stage {key} has attributes of the wrong type")
    if not all(0 <= position < len(inputs) for position in slots):
        raise ValueError(f"stage {key} reads an input that it lacks")
    return Layer(f"{expect(str, data['step'])}/0", data["type"], inputs, outputs, attributes, data["step"])


def _decode(data: Any, tensors: Mapping[str, torch.Tensor]) -> Contents:
    def leaf(each: Any) -> Input | Fixed:
        if "fixed" in each:
            return Fixed(expect(str, each["name"]), decode(each["fixed"]))
        value = decode_value(each)
        return Input(value.name, value.dtype, value.shape)

    signature = Signature(
        {expect(str, name): decode_nesting(nesting) for name, nesting in data["parameters"]},
        tuple(map(leaf, expect(list, data["leaves"]))),
        decode_nesting(data["results"]),
        tuple(Guard(decode_dim(each["holds"]), expect(str, each["text"])) for each in data["guards"]),
        _names(data["mutated"]),
        _under("state/", tensors),
        _names(data["updated"]),
        expect(bool, data.get("reads_memory", False)),
    )
    listed = list(enumerate(expect(list, data["outputs"])))
    outputs = [
        decode(each["fixed"]) if "fixed" in each else Result(str(i), expect(torch.dtype, decode(each["dtype"])))
        for i, each in listed
    ]
    stages = [_decode_stage(stage, str(i), tensors) for i, stage in enumerate(expect(list, data["stages"]))]
    values = {str(i): expect(str, each["value"]) for i, each in listed if "fixed" not in each}
    return Contents(signature, Pipeline(stages, values, expect(str, data["family"])), outputs)


def _check_links(contents: Contents) -> None:
    """Every name, count and size that a call will rely on."""
    signature, pipeline, outputs = contents
    shapes = {each.name: each.shape for each in signature.inputs}
    known = {line[0] for shape in shapes.values() for dim in shape if (line := linear(dim))}
    formulas = [*(dim for shape in shapes.values() for dim in shape), *(guard.holds for guard in signature.guards)]
    faults = {
        "its inputs": sum(each.num_leaves for each in signature.parameters.values()) != len(signature.leaves),
        "its results": signature.results.num_leaves + len(signature.mutated) != len(outputs),
        "the inputs that it changes": set(signature.mutated) - shapes.keys(),
        "the arguments that it updates": set(signature.updated) - signature.parameters.keys(),
        "its sizes": set(symbols(*formulas, *(each for each in outputs if isinstance(each, Size)))) - known,
    }
    for i, stage in enumerate(pipeline.stages):
        faults[f"the inputs of stage {i}"] = any(x is not None and x.name not in shapes for x in stage.inputs)
        shapes |= {value.name: value.shape for value in stage.outputs}
    faults["its outputs"] = set(pipeline.outputs.values()) - shapes.keys()
    for what in (what for what, fault in faults.items() if fault):
        raise ValueError(f"{what} do not fit the rest")


def _names(data: Sequence[Any]) -> tuple[str, ...]:
    return tuple(expect(str, each) for each in expect(list, data))


def _under(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
