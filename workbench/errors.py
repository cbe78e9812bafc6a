"""The errors that users see."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class WorkbenchError(Exception):
    """Something that the user can put right. The command line prints it without a traceback."""


class InputError(WorkbenchError, ValueError):
    """A model, argument or file that cannot be used as given."""


class UnknownName(InputError, KeyError):
    """A misspelt op, step or input."""

    def __init__(self, kind: str, name: str, known: Iterable[str]) -> None:
        names = list(dict.fromkeys(known))
        nearest = difflib.get_close_matches(str(name), names, n=3, cutoff=0.5)
        hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
        if not nearest and 0 < len(names) <= 6:
            hint = f" Choose from {', '.join(map(repr, names))}."
        super().__init__(f"There is no {kind} named {name!r}.{hint}")

    def __str__(self) -> str:
        return str(self.args[0])


class Unsupported(WorkbenchError):
    """Raised by a converter or rule that cannot be exact for its arguments. The message is the reason."""


class ConversionError(WorkbenchError):
    """An op could not be converted or built. `step` names it, where one op is to blame."""

    def __init__(self, message: str, step: str | None = None) -> None:
        super().__init__(message)
        self.step = step


class EngineError(WorkbenchError, RuntimeError):
    """An engine could not be loaded or run."""


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Around the writing of a file that the user named: a full disk or a bad folder is theirs to put right."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from None
