"""The view as an ipywidget."""

from __future__ import annotations

from typing import Any

import anywidget
import traitlets

from workbench.views.page import bundle
from workbench.views.session import Message, Session


class Workbench(anywidget.AnyWidget):
    _esm = bundle("widget.js")
    packed = traitlets.Unicode().tag(sync=True)  # what is shown until the kernel answers
    conversion_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, packed: str, session: Session | None, keep: object) -> None:
        super().__init__(packed=packed, conversion_id=session.id if session else "")
        self._session, self._keep = session, keep
        self.on_msg(self._answer)

    def _answer(self, _widget: Any, request: Message, _buffers: Any) -> None:
        if self._session:
            self._session.answer(request, self.send)

    def close(self) -> None:
        if self._session:
            self._session.leave(self.send)
        self._session = self._keep = None
        super().close()

    def __repr__(self) -> str:
        return "Workbench()"
