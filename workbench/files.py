"""Writing a file so that a full disk or a kill leaves the earlier one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to, which becomes `path` once the block ends without an error."""
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with suppress(FileNotFoundError):
            shutil.copymode(target, partial)  # a private file stays private
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
