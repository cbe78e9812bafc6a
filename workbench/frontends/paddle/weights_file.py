"""Reads a .pdiparams file. It holds no names: its tensors follow the model's parameters in sorted order."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import torch

from workbench.errors import InputError
from workbench.graph.program import Spec

# Version, number of LoD levels, tensor version, and the length of the description that follows.
_HEADER = struct.Struct("<IQIi")
_MAX_DESCRIPTION = 256
_DTYPES = {
    0: torch.bool, 1: torch.int16, 2: torch.int32, 3: torch.int64, 4: torch.float16, 5: torch.float32,
    6: torch.float64, 20: torch.uint8, 21: torch.int8, 22: torch.bfloat16, 23: torch.complex64, 24: torch.complex128,
}  # fmt: skip
_SAME_SAVE = "Use the .json and the .pdiparams that one call of paddle.jit.save wrote."


def read(path: Path, expected: Mapping[str, Spec]) -> dict[str, torch.Tensor]:
    if not expected:
        return {}
    if not path.is_file():
        raise InputError(f"The model's weights are missing: there is no file {path}. {_SAME_SAVE}")
    size = path.stat().st_size
    with path.open("rb") as file:
        weights = {name: _tensor(file, path, size, name, expected[name]) for name in sorted(expected)}
        if file.tell() != size:
            raise InputError(f"{path} holds more than this model's {len(weights)} weights. {_SAME_SAVE}")
    return weights


def _tensor(file: BinaryIO, path: Path, size: int, name: str, expected: Spec) -> torch.Tensor:
    def available(count: int) -> int:
        if count > size - file.tell():
            raise InputError(
                f"{path} is truncated, or is another model's: it ends before the weight {name!r} does. "
                "Copy or download it again."
            )
        return count

    version, levels, tensor_version, length = _HEADER.unpack(file.read(available(_HEADER.size)))
    is_record = not (version or levels or tensor_version) and 0 < length <= _MAX_DESCRIPTION
    found = _description(file.read(available(length))) if is_record else None
    if found is None:
        raise InputError(f"{path} is not a .pdiparams file, or is damaged at the weight {name!r}. {_SAME_SAVE}")
    if found != expected:
        raise InputError(
            f"{path} does not match the model: it holds {found} where {name!r} must be {expected}. {_SAME_SAVE}"
        )
    shape = [int(each or 0) for each in found.shape]
    data = torch.empty(available(math.prod(shape) * found.dtype.itemsize), dtype=torch.uint8)
    file.readinto(data.numpy())  # type: ignore[attr-defined]
    return data.view(found.dtype).reshape(shape) if len(data) else torch.empty(shape, dtype=found.dtype)


def _description(message: bytes) -> Spec | None:
    """A protobuf message that is all varints: 8 and the dtype, then 16 before each size."""
    numbers, number, shift = [], 0, 0
    for byte in message:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    keys, values = numbers[::2], numbers[1::2]
    if shift or not values or keys != [8] + [16] * (len(values) - 1) or values[0] not in _DTYPES:
        return None
    return Spec(_DTYPES[values[0]], tuple(values[1:]))
