"""The view in a notebook's output. Importing this does not yet import Jupyter."""

from __future__ import annotations

from typing import Any

from workbench.trace import Trace
from workbench.trace.schema import TraceData
from workbench.views import static
from workbench.views.session import Session

MIME_TYPE = "application/vnd.trt-workbench+json"
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def widget(data: TraceData, session: Session | None, keep: object = None) -> Any:
    """Without a session, it replays the trace."""
    from workbench.views.widget import Workbench

    return Workbench(Trace(data).to_base64(), session, keep)


def display_bundle(data: TraceData, session: Session | None) -> dict[str, Any]:
    """JupyterLab with our extension takes the trace, other live notebooks the widget, and static readers the HTML."""
    shown = widget(data, session)
    if session:
        session.touch()
    return {
        MIME_TYPE: {"packed": shown.packed, "id": shown.conversion_id},
        WIDGET_MIME_TYPE: {"version_major": 2, "version_minor": 0, "model_id": shown.model_id},
        "text/html": static.trace_html(data),
    }
