"""Keeps views in step with a live conversion: it sends them what changed, and answers their requests.

A view sends `{id, method, params}`. It gets a `state` when it asks to `sync`, a `patch` after every change, `progress`
during long work, and a `reply` to each request. extensions/src/view/connection.ts is the other half.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from workbench.errors import ConversionError, WorkbenchError
from workbench.trace import Trace
from workbench.trace.schema import TraceData
from workbench.views.requests import HANDLERS

Message = dict[str, Any]
Send = Callable[[Message], None]

GONE: Message = {"type": "closed", "reason": "The kernel no longer has this conversion."}
_FIELDS = ("failure", "report", "compared_with", "diagnosis", "stages")
_PROGRESS_INTERVAL = 0.1

# JupyterLab delivers a widget's requests on a thread of their own. They take turns with each other and with cells.
_turn = threading.RLock()


class Session:
    """Holds its conversion weakly: a view left on the screen must not keep a model and its engines in memory."""

    living: ClassVar[weakref.WeakKeyDictionary[Any, Session]] = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, conversion: Any, record: Callable[[Any], TraceData]) -> Session:
        if conversion not in cls.living:
            cls.living[conversion] = cls(conversion, record)
        return cls.living[conversion]

    def __init__(self, conversion: Any, record: Callable[[Any], TraceData]) -> None:
        self.id = uuid.uuid4().hex
        self._conversion, self._record = weakref.ref(conversion), record
        self._views: list[Send] = []
        self._sent: Message = {}
        self._moving = False
        self._last_progress = 0.0
        self.touch()
        conversion.observe(self._changed)
        _take_turns_with_cells()

    @property
    def conversion(self) -> Any:
        return self._conversion()

    def touch(self) -> None:
        """Makes this the conversion that was used last."""
        self.touched = time.perf_counter()

    def join(self, send: Send) -> None:
        """Sends a view the whole state, and from then on the changes."""
        conversion = self.conversion
        data = self._push(conversion)
        if send not in self._views:
            self._views.append(send)
        state = {"type": "state", "id": self.id, "packed": Trace(data).to_base64(), "methods": list(HANDLERS)}
        send(state | _shared(conversion))

    def leave(self, send: Send) -> None:
        if send in self._views:
            self._views.remove(send)

    def answer(self, request: Message, send: Send) -> None:
        reply = {"type": "reply", "id": request.get("id")}
        with _turn:
            if (conversion := self.conversion) is None:
                send(GONE)
                return
            try:
                reply["result"] = self._handle(conversion, request["method"], request["params"], send)
            except KeyboardInterrupt:
                reply["error"] = "Interrupted."
            except Exception as error:
                shown_in_place = isinstance(error, ConversionError) and conversion.failure is not None
                if not shown_in_place:
                    reply["error"] = str(error) if isinstance(error, WorkbenchError) else repr(error)
            send(reply)

    def _handle(self, conversion: Any, method: str, params: Message, send: Send) -> Any:
        self._moving = True  # one patch at the end, however many steps it takes
        try:
            if method != "sync":
                return HANDLERS[method](self, **params)
            self.join(send)
        finally:
            self._moving = False
            self._push(conversion, author=send if method in ("select", "breakpoints") else None)

    def progress(self, done: int, total: int, label: str) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_INTERVAL:
            self._last_progress = time.monotonic()
            for send in self._views:
                send({"type": "progress", "done": done, "total": total, "label": label})

    def _changed(self, conversion: Any) -> None:
        self.touch()
        if self._views and not self._moving:
            self._push(conversion)

    def _push(self, conversion: Any, author: Send | None = None) -> TraceData:
        """An `author` has made the change itself, and perhaps a later one, which an echo would undo."""
        data = self._record(conversion)
        old, new = self._sent, {**data, **_shared(conversion)}
        self._sent = new
        if self._views and (patch := _difference(old, new)):
            for send in self._views:
                if send != author:
                    send(patch)
        return data


def _shared(conversion: Any) -> Message:
    return {"selection": list(conversion.selection), "breakpoints": sorted(conversion.breakpoints)}


def _difference(old: Message, new: Message) -> Message | None:
    pairs = enumerate(zip(old["steps"], new["steps"], strict=False))
    keep = next((i for i, (a, b) in pairs if a is not b), min(len(old["steps"]), len(new["steps"])))
    fields = {name: new[name] for name in _FIELDS if new[name] is not old[name] and new[name] != old[name]}
    shared = {name: new[name] for name in ("selection", "breakpoints") if new[name] != old[name]}
    if keep == len(old["steps"]) == len(new["steps"]) and not fields and not shared:
        return None
    code = {key: entry for key, entry in new["code"].items() if key not in old["code"]}
    return {"type": "patch", "keep": keep, "steps": new["steps"][keep:], "code": code, "fields": fields, **shared}


@functools.cache
def _take_turns_with_cells() -> None:
    from IPython.core.getipython import get_ipython

    def after_cell(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the cell that registered this had not taken a turn
            _turn.release()
        # A cell may have set `selection` or `breakpoints`, which tell no observer.
        for conversion, session in list(Session.living.items()):
            if session._views:
                session._push(conversion)

    if shell := get_ipython():
        shell.events.register("pre_run_cell", lambda _: _turn.acquire())
        shell.events.register("post_run_cell", after_cell)
