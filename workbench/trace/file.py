"""The .trtrace file: a trace as gzipped JSON."""

import base64
import gzip
import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import InputError
from workbench.trace.schema import FORMAT, VERSION, TraceData
from workbench.trace.validation import Malformed, validate

MAX_BYTES = 128 * 2**20  # unpacked
MAX_VALUES = 10_000_000  # bounds memory: two bytes of JSON can become a hundred in Python


@dataclass(frozen=True, repr=False)
class Trace:
    """The record of a conversion: graph, steps and measurements, as plain data."""

    data: TraceData

    def to_bytes(self) -> bytes:
        text = json.dumps(self.data, separators=(",", ":"), allow_nan=False, check_circular=False).encode()
        return gzip.compress(text, compresslevel=4, mtime=0)

    def to_base64(self) -> str:
        """The file's bytes as text that needs no escaping, for pages and Jupyter messages."""
        return base64.b64encode(self.to_bytes()).decode()


def load(path: str | os.PathLike[str]) -> Trace:
    """Reads and checks a trace. Nothing in it is ever run."""
    name = Path(path).name
    if name.lower().endswith(".html"):
        raise InputError(f"{name} is a page: open it in a browser. `load` reads a .trtrace file.")
    try:
        with gzip.open(Path(path).expanduser()) as file:
            text = file.read(MAX_BYTES + 1)
    except EOFError:
        raise InputError(f"{name} is cut short. Copy or save it again.") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{name} is damaged, or is not a trace written by `save('name.trtrace')`.") from None
    except OSError as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None
    if len(text) > MAX_BYTES or sum(map(text.count, b",:[{")) > MAX_VALUES:
        raise InputError(f"{name} is too large: the limits are {MAX_BYTES >> 20} MiB and {MAX_VALUES:,} values.")
    try:
        data = json.loads(text, parse_constant=int)  # int refuses NaN and Infinity, which are not JSON
    except RecursionError:
        raise InputError(f"{name} is not a trace: it is nested too deeply.") from None
    except ValueError:
        data = None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{name} is not a trace written by `save('name.trtrace')`.")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, and this release reads {VERSION}. Upgrade trt-workbench."
        )
    try:
        return Trace(validate(data))
    except Malformed as fault:
        raise InputError(f"{name} is damaged: {fault}.") from None
