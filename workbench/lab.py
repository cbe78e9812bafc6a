"""The kernel's end of the JupyterLab extension, which calls `listen` and then opens a comm for each view."""

from __future__ import annotations

import functools
import sys
from typing import Any, cast

import comm
from IPython.core.getipython import get_ipython

from workbench.views.session import GONE, Message, Session

_NONE_YET: Message = {"type": "closed", "reason": "This notebook has no conversion. Make one with wb.open(model, x)."}


@functools.cache
def listen() -> None:
    comm.get_comm_manager().register_target("trt-workbench", _link)


def _link(channel: Any, opening: Message) -> None:
    _Link(channel, opening["content"]["data"].get("id"))  # the comm keeps it


class _Link:
    """To the conversion that the comm names by its id or, with no id, to whichever was used last."""

    def __init__(self, channel: Any, conversion_id: str | None) -> None:
        self._send, self._id = channel.send, conversion_id
        self._shell = cast(Any, get_ipython())
        self._session: Session | None = None
        channel.on_msg(self._answer)
        channel.on_close(self._close)
        self._shell.events.register("post_run_cell", self._follow)

    def _wanted(self) -> Session | None:
        # Until the user has imported it there is no conversion, and no reason to load PyTorch.
        if self._id is None and (module := sys.modules.get("workbench.conversion")):
            from workbench import showing

            for value in list(self._shell.user_ns.values()):
                if type(value) is getattr(module, "Conversion", None):
                    showing.session(value)
        sessions = [each for each in Session.living.values() if self._id in (None, each.id)]
        return max(sessions, key=lambda each: each.touched, default=None)

    def _answer(self, message: Message) -> None:
        self._session = self._session or self._wanted()
        if self._session:
            self._session.answer(message["content"]["data"], self._send)
        else:
            self._send(GONE if self._id else _NONE_YET)

    def _follow(self, _result: object) -> None:
        if (wanted := self._wanted()) is self._session:
            return
        if self._session:
            self._session.leave(self._send)
        self._session = wanted
        if wanted:
            wanted.join(self._send)
        else:
            self._send(GONE)

    def _close(self, _message: Message) -> None:
        self._shell.events.unregister("post_run_cell", self._follow)
        if self._session:
            self._session.leave(self._send)
