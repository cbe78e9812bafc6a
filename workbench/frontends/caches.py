"""Hugging Face's key-value caches as nestings of tensors, so that they can be a model's arguments and results."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree as pytree

from workbench.frontends.subclasses import with_subclasses

MODULE = "transformers.cache_utils"
_BASES = ("Cache", "CacheLayerMixin", "LinearAttentionCacheLayerMixin")


def register() -> None:
    """Does nothing in a process that has not imported them."""
    module = sys.modules.get(MODULE)
    for kind in with_subclasses(getattr(module, name) for name in _BASES if hasattr(module, name)):
        if kind not in pytree.SUPPORTED_NODES:
            pytree.register_pytree_node(
                kind,
                _flatten,
                functools.partial(_unflatten, kind),
                serialized_type_name=f"{kind.__module__}.{kind.__qualname__}",
                flatten_with_keys_fn=_flatten_with_keys,
            )
            fx_pytree.register_pytree_flatten_spec(kind, lambda cache, _: _flatten(cache)[0])


def is_cache(value: Any) -> bool:
    return any(kind.__module__ == MODULE for kind in type(value).__mro__)


def _flatten_with_keys(cache: Any) -> tuple[list[tuple[Any, Any]], str]:
    """The context is JSON, with the children's names and the attributes that are plain settings."""
    children: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for name, value in sorted(vars(cache).items()):
        if name in ("device", "_sliding_window_tensor"):  # these follow from the rest
            settings[name] = None
        elif name == "cumulative_length" and not isinstance(value, torch.Tensor):
            # It grows with the keys until a sliding window fills. The difference is the same from call to call.
            children["dropped"] = value - _length(cache)
        elif isinstance(value, torch.dtype | type):
            settings[name] = {"dtype": str(value)[6:]} if isinstance(value, torch.dtype) else {"class": value.__name__}
        elif value is None or isinstance(value, bool | int | float | str):
            settings[name] = value
        else:
            children[name] = value
    return [(pytree.GetAttrKey(name), child) for name, child in children.items()], json.dumps([[*children], settings])


def _flatten(cache: Any) -> tuple[list[Any], str]:
    keyed, context = _flatten_with_keys(cache)
    return [child for _, child in keyed], context


def _unflatten(kind: type, children: Iterable[Any], context: str) -> Any:
    names, settings = _read(context)
    cache: Any = object.__new__(kind)
    attributes = vars(cache)
    attributes.update(settings, **dict(zip(names, children, strict=True)))
    if "device" in attributes:
        tensors = (x for name in names for x in pytree.tree_leaves(attributes[name]) if isinstance(x, torch.Tensor))
        cache.device = next((x.device for x in tensors), None)
    if "_sliding_window_tensor" in attributes:
        cache._sliding_window_tensor = torch.tensor(cache.sliding_window)
    if "dropped" in attributes:
        dropped = attributes.pop("dropped")  # any object, where PyTorch only maps over the nesting
        cache.cumulative_length = dropped + _length(cache) if isinstance(dropped, int | torch.SymInt) else dropped
    return cache


def _length(layer: Any) -> Any:
    keys = getattr(layer, "keys", None)
    return keys.shape[-2] if isinstance(keys, torch.Tensor) and keys.ndim > 1 else 0


@functools.lru_cache(256)
def _read(context: str) -> tuple[list[str], dict[str, Any]]:
    names, settings = json.loads(context)
    for name, value in settings.items():
        if isinstance(value, dict):
            home, expected = (torch, torch.dtype) if "dtype" in value else (sys.modules[MODULE], type)
            settings[name] = vars(home)[value.get("dtype") or value["class"]]
            if not isinstance(settings[name], expected):
                raise ValueError(f"{value} is not a cache's setting")
    return names, settings
