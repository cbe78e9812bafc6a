"""Reads the .json half of a saved Paddle model into a list of ops, without Paddle."""

from __future__ import annotations

import json
import keyword
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import torch

from workbench.errors import InputError
from workbench.graph.program import Spec, dtype_name
from workbench.graph.sizes import MAX_SIZE

NEWEST_VERSION = 4
MAX_FILE_BYTES = 256 << 20
MAX_RANK = 9  # Paddle's own limit
MAX_ELEMENTS = 1 << 40
MAX_NESTING = 32

Type: TypeAlias = Spec | list[Spec] | None  # None for anything but tensors
_T = TypeVar("_T")

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}
_ELEMENTS = {
    "bool": torch.bool, "ui8": torch.uint8, "i8": torch.int8, "i16": torch.int16, "i32": torch.int32,
    "i64": torch.int64, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
    "c64": torch.complex64, "c128": torch.complex128,
}  # fmt: skip
_DTYPES = {dtype_name(dtype): dtype for dtype in _ELEMENTS.values()}
_BOOKKEEPING = ("op_callstack", "stop_gradient", "persistable", "op_role", "chunk_id")


@dataclass(frozen=True)
class Op:
    name: str  # "pd_op.topk"
    operands: list[int]  # the numbers of earlier results; 0 for one that is absent
    results: dict[int, Type]
    attributes: dict[str, Any]
    layer_path: str = ""
    on_host: bool = False
    blocks: tuple[list[Op], ...] = ()  # the branches of an `if`, or the body of a loop


def read(path: Path) -> list[Op]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MB, too large for a Paddle model's graph.")
    try:
        document = json.loads(path.read_bytes())
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a Paddle model.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not whole JSON ({error}). If it was cut short or edited, copy or save the model again."
        ) from None
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise InputError(
            f"{path} is JSON, but not a Paddle model. Pass the file that paddle.jit.save wrote next to the "
            ".pdiparams, often inference.json."
        )
    try:
        if (version := _whole(header["version"])) <= NEWEST_VERSION:
            return _block(document["program"]["regions"][0]["blocks"][0], 0)
    except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
        raise damaged(path, f"{error} is missing" if isinstance(error, KeyError) else str(error)) from None
    raise InputError(
        f"{path} has format version {version}, and the workbench reads up to {NEWEST_VERSION}. "
        "Upgrade the workbench, or save the model with Paddle 3.3."
    )


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is a damaged Paddle model: {cause[:200]}. Copy or save the model again.")


def _block(block: Any, depth: int) -> list[Op]:
    return [_op(each, _deeper(depth)) for each in _a(list, block["ops"])]


def _op(op: Any, depth: int) -> Op:
    if op["#"] == "p":
        kind = "builtin.parameter" if op["OA"][0] else "pd_op.unsaved_weight"  # the first flag is `persistable`
        return Op(kind, [], _results([op["O"]]), {"name": _a(str, op["A"][3])})
    dialect, _, name = _a(str, op["#"]).partition(".")
    saved = {_a(str, each["N"]): each["AT"] for each in _a(list, op["A"])}
    attributes = {
        key + "_" * keyword.iskeyword(key): _attribute(value, 0)
        for key, value in saved.items()
        if key not in _BOOKKEEPING
    }
    if name == "data" and _is_persistable(op):  # a static program's global variable, which lies among the weights
        dialect, name = "builtin", "parameter"
    return Op(
        f"{_DIALECTS.get(dialect, dialect)}.{name}",
        [_whole(each["%"]) for each in _a(list, op["I"])],
        _results(op["O"]),
        attributes,
        _a(str, attributes.pop("struct_name", "")),
        "place" in saved and saved["place"]["D"][0] == 1,
        tuple(_block(block, depth) for region in _a(list, op.get("regions", [])) for block in region["blocks"]),
    )


def _is_persistable(op: Any) -> bool:
    return any(each["N"] == "persistable" and _attribute(each["AT"], 0) == [True] for each in op.get("OA", ()))


def _results(results: Any) -> dict[int, Type]:
    return {_whole(each["%"]): _type(each["TT"]) for each in _a(list, results)}


def _type(saved: Any) -> Type:
    if saved["#"] != "0.t_vec":
        return _tensor_type(saved)
    members = [_tensor_type(each) for each in _a(list, saved["D"])]
    return None if None in members else [each for each in members if each]


def _tensor_type(saved: Any) -> Spec | None:
    if saved["#"] != "0.t_dtensor":
        return None
    element, dims = _a(str, saved["D"][0]["#"]), [_whole(size) for size in _a(list, saved["D"][1])]
    if len(dims) > MAX_RANK or max(dims, default=0) > MAX_SIZE or math.prod(max(n, 1) for n in dims) > MAX_ELEMENTS:
        raise ValueError(f"it declares a tensor of impossible shape {dims[: MAX_RANK + 1]}")
    dtype = _ELEMENTS.get(element.removeprefix("0.t_"))
    return Spec(dtype, tuple(None if size < 0 else size for size in dims)) if dtype else None


def _attribute(saved: Any, depth: int) -> Any:
    """Numbers take their declared type, since a JSON formatter may write 2.0 as 2."""
    kind, value = _a(str, saved["#"]).partition(".a_")[2], saved.get("D")
    match kind:
        case "bool":
            return _a(bool, value)
        case "i32" | "i64" | "index":
            return _whole(value)
        case "f32" | "f64":
            return float(saved.get("VD", value))
        case "str":
            return _a(str, value)
        case "array":
            return [_attribute(each, _deeper(depth)) for each in _a(list, value)]
        case "intarray":
            return [_whole(each) for each in _a(list, value)]
        case "scalar":
            return float(value[1]) if "float" in value[0] else _whole(int(value[1]))
        case "dtype":
            return _DTYPES.get(_a(str, value))
        case "place":
            return torch.device("cpu")  # which stands for wherever the graph runs
    return json.dumps(value)


def _deeper(depth: int) -> int:
    if depth >= MAX_NESTING:
        raise ValueError(f"it is nested over {MAX_NESTING} deep")
    return depth + 1


def _whole(value: Any) -> int:
    """A formatter that reads numbers as doubles rounds the largest int64, which stands for "to the end", up."""
    if type(value) not in (int, float) or value != int(value) or abs(value) > 2**63 + 1024:
        raise ValueError(f"{json.dumps(value)[:40]} is not a 64-bit integer")
    return max(min(int(value), 2**63 - 1), -(2**63))


def _a(kind: type[_T], value: Any) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"it holds a {type(value).__name__} where a {kind.__name__} belongs")
    return value
