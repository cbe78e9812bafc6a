"""Files that save work between processes, in the platform's cache folder and within a size limit."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import zlib
from pathlib import Path

from workbench.files import replacing

DEFAULT_LIMIT = 4 << 30


def folder() -> Path:
    if chosen := os.environ.get("WORKBENCH_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or Path.home() / ".cache") / "trt-workbench"


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def read(name: str) -> bytes | None:
    """None for an entry that is missing or damaged."""
    path = folder() / f"{name}.entry"
    try:
        with path.open("rb") as file:
            checksum, data = file.read(4), file.read()
        path.touch()
    except OSError:
        return None
    return data if checksum == zlib.crc32(data).to_bytes(4) else None


def write(name: str, data: bytes | memoryview) -> None:
    """Drops the entries that were used longest ago to make room. A cache that cannot be written is only slower."""
    limit = int(os.environ.get("WORKBENCH_CACHE_BYTES", DEFAULT_LIMIT))
    if len(data) + 4 > limit:
        return
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(folder() / f"{name}.entry") as path, path.open("wb") as file:
            file.writelines([zlib.crc32(data).to_bytes(4), data])
        entries = [(each.stat(), each) for each in folder().iterdir() if each.suffix in (".entry", ".partial")]
        for status, each in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            if (limit := limit - status.st_size) < 0:
                each.unlink(missing_ok=True)
