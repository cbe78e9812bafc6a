"""Finds a saved model's files from whichever path the user gave."""

from __future__ import annotations

import difflib
from pathlib import Path

from workbench.errors import InputError

_SOURCES = "a .pt2 file from torch.export.save, or a Paddle model's .json or folder"


def graph_file(path: Path) -> Path:
    """The .json, given itself, its folder, its .pdiparams or the prefix that it was saved under."""
    if path.is_dir():
        return _in_folder(path)
    suffix = path.suffix.lower()
    if suffix == ".json" and path.is_file():
        return path
    prefix = path.with_suffix("") if suffix in (".pdiparams", ".pdmodel") else path
    if suffix != ".pdmodel" and (saved := Path(f"{prefix}.json")).is_file():
        return saved
    if (legacy := Path(f"{prefix}.pdmodel")).is_file():
        raise _legacy(legacy)
    if not path.exists():
        names = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(path.name, names, 1, 0.8))
        raise InputError(f"There is no file or folder {path}.{hint} A path must name {_SOURCES}.")
    if suffix in (".pdiparams", ".pdparams"):
        raise InputError(f"{path} holds only weights. Pass the layer itself, or the .json from paddle.jit.save.")
    raise InputError(f"{path} is not a model that the workbench reads. Pass {_SOURCES}.")


def _in_folder(folder: Path) -> Path:
    documents = sorted(folder.glob("*.json"))
    models = [each for each in documents if each.with_suffix(".pdiparams").is_file()]
    if not models and (legacy := next(folder.glob("*.pdmodel"), None)):
        raise _legacy(legacy)
    # A model may have no weights, or have lost them. Its settings often lie beside it as JSON too.
    models = models or [each for each in documents if each.stem in ("inference", "model")]
    models = models or [each for each in documents if "config" not in each.stem]
    if len(models) > 1:
        raise InputError(f"{folder} holds {', '.join(each.name for each in models[:5])}. Pass the model's own file.")
    if not models:
        raise InputError(f"The folder {folder} holds no saved Paddle model. Pass an nn.Module, {_SOURCES}.")
    return models[0]


def _legacy(path: Path) -> InputError:
    return InputError(
        f"{path} is in the legacy format of Paddle 2. Save the model again with paddle.jit.save in Paddle 3, "
        "which writes a .json, and pass that."
    )
