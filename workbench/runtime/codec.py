"""The values in an engine's description as JSON: sizes, nestings, and the arguments of ops left to PyTorch.

Reading calls nothing that the file names, and imports only modules of transformers.
"""

from __future__ import annotations

import collections
import importlib
import operator
import re
import sys
from dataclasses import astuple
from typing import Any, TypeVar, cast

import torch
from torch.utils import _pytree as pytree

from workbench.errors import InputError
from workbench.frontends import caches, items  # noqa: F401  (items registers a kind of nesting)
from workbench.graph.program import op_name
from workbench.graph.sizes import Call, Dim, Size, Symbol
from workbench.network.host import Slot

T = TypeVar("T")
_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)
_MOST_FACTORS = 64


def expect(kind: type[T], value: Any) -> T:
    if (isinstance(value, int) and abs(value) > 2**63) or type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {value!r:.40}")
    return value


def encode(value: Any) -> Any:
    """JSON's own types stay as they are. Anything else becomes `{tag: contents}`."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, list):
        return [encode(each) for each in value]
    if isinstance(value, float | complex):
        return {"float" if isinstance(value, float) else "complex": str(value)}
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, _TORCH_CONSTANTS):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, torch._ops.OperatorBase):
        return {"op": op_name(value)}
    if isinstance(value, Slot):
        return {"slot": value.position}
    if isinstance(value, Size):
        return {"size": [[scale, [*map(_encode_factor, factors)]] for factors, scale in value.terms.items()]}
    raise InputError(f"An engine file cannot hold a {type(value).__name__}, which this model takes or returns.")


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(each) for each in data]
    if not isinstance(data, dict):
        return data
    [(tag, contents)] = data.items()
    match tag:
        case "float" | "complex":
            return (float if tag == "float" else complex)(expect(str, contents))
        case "tuple":
            return tuple(decode(expect(list, contents)))
        case "dict":
            return dict(decode(expect(list, contents)))
        case "torch" if isinstance(found := vars(torch).get(contents), _TORCH_CONSTANTS):
            return found
        case "device":
            return torch.device(expect(str, contents))
        case "op":
            return _find_op(expect(str, contents))
        case "slot":
            return Slot(expect(int, contents))
        case "size":
            return Size({_decode_factors(factors): expect(int, scale) for scale, factors in contents})
    raise ValueError(f"it has the unknown value {data!r:.40}")


def decode_dim(data: Any) -> Dim:
    dim = decode(data)
    return dim if isinstance(dim, Size) else expect(int, dim)


def _encode_factor(factor: Symbol | Call) -> dict[str, Any]:
    if isinstance(factor, Symbol):
        return {"symbol": list(astuple(factor))}
    return {factor.function: [encode(factor.left), encode(factor.right), factor.low, factor.high]}


def _decode_factors(data: Any) -> tuple[Symbol | Call, ...]:
    if len(data) > _MOST_FACTORS:
        raise ValueError(f"a size has {len(data)} factors")
    factors: list[Symbol | Call] = []
    for each in data:
        [(tag, parts)] = each.items()
        if tag == "symbol":
            name, low, opt, high, from_data = parts
            factors.append(Symbol(expect(str, name), expect(int, low), expect(int, opt), expect(int, high), from_data))
        elif tag in ("//", "%", "min", "max"):
            left, right, low, high = parts
            factors.append(Call(tag, decode_dim(left), decode_dim(right), expect(int, low), expect(int, high)))
        else:
            raise ValueError(f"a size uses the unknown function {tag!r:.40}")
    return tuple(factors)


def _find_op(name: str) -> Any:
    found = None
    if re.fullmatch(r"\w+\.\w+\.\w+|higher_order\.auto_functionalized\w*", name):
        try:
            found = operator.attrgetter(name)(torch.ops)
        except AttributeError:
            raise InputError(f"The engine calls the op {name}. Import the code that defines it, then load.") from None
    if not isinstance(found, torch._ops.OperatorBase):
        raise ValueError(f"{name!r:.60} is no op")
    return found


def encode_nesting(nesting: pytree.TreeSpec) -> Any:
    """A leaf is null."""
    if nesting.is_leaf():
        return None
    kind, context = nesting.type, nesting.context
    record: dict[str, Any] = {"children": [encode_nesting(child) for child in nesting.children()]}
    if kind is collections.namedtuple:
        kind, record["fields"] = context, list(context._fields)
    else:
        record["context"] = encode(context)
    return record | {"module": kind.__module__, "class": kind.__qualname__}


def decode_nesting(data: Any) -> pytree.TreeSpec:
    if data is None:
        return pytree.tree_structure(0)
    module, name = expect(str, data["module"]), expect(str, data["class"])
    children = [decode_nesting(child) for child in expect(list, data["children"])]
    if "fields" in data:
        fields = tuple(expect(list, data["fields"]))
        kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if not (isinstance(kind, type) and issubclass(kind, tuple) and getattr(kind, "_fields", None) == fields):
            kind = cast(Any, collections.namedtuple)(name.rpartition(".")[2], fields, rename=True)
        if len(fields) != len(children):
            raise ValueError(f"{name:.40} has {len(fields)} fields")
        return pytree.TreeSpec(collections.namedtuple, kind, children)
    return pytree.TreeSpec(_find_container(module, name), decode(data["context"]), children)


def _find_container(module: str, name: str) -> Any:
    """Only among the types that PyTorch knows how to nest."""
    if re.fullmatch(r"transformers(\.[a-z]\w*)+", module):
        _register_hugging_face(module, name)
    for kind in reversed(pytree.SUPPORTED_NODES):
        if (kind.__module__, kind.__qualname__) == (module, name):
            return kind
    raise InputError(f"The engine takes or returns a {name:.80}. Import {module:.80}, which defines it, then load.")


def _register_hugging_face(module: str, name: str) -> None:
    try:
        importlib.import_module(module)  # which registers its ModelOutput classes
    except ImportError:
        raise InputError(f"The engine takes or returns a {name:.80}, so it needs {module:.80} installed.") from None
    caches.register()
