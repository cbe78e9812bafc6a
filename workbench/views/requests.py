"""What a view may ask of a live conversion. A handler takes the session and the parameters, and gives JSON."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.views.session import Session

HANDLERS: dict[str, Callable[..., Any]] = {}


def handler(function: Callable[..., Any]) -> Callable[..., Any]:
    HANDLERS[function.__name__] = function
    return function


@handler
def step(session: Session) -> None:
    if not session.conversion.done:
        session.conversion.step()


@handler
def back(session: Session) -> None:
    session.conversion.back()


@handler
def run(session: Session) -> None:
    session.conversion.run()


@handler
def seek(session: Session, position: int) -> None:
    """Moves until `position` steps are done, or a breakpoint comes first."""
    conversion = session.conversion
    if position:
        conversion.run(until=conversion.program.ops[position - 1].name)
    else:
        for _ in conversion.steps:
            conversion.back()


@handler
def select(session: Session, names: list[str]) -> None:
    session.conversion.selection = names
    session.conversion.changed()


@handler
def breakpoints(session: Session, names: list[str]) -> None:
    session.conversion.breakpoints = set(names)
    session.conversion.changed()


@handler
def measure(session: Session) -> None:
    session.conversion.measure(progress=session.progress)


@handler
def diagnose(session: Session) -> None:
    session.conversion.diagnose(progress=session.progress)


@handler
def region_layout(session: Session) -> dict[str, Any]:
    from workbench.views import regions  # it needs NumPy, which opening a trace does not

    return regions.layout(session.conversion)


@handler
def region(session: Session, name: str, box: list[list[int]], shown: list[str], follow: bool) -> dict[str, Any]:
    from workbench.views import regions

    return regions.answer(session.conversion, name, box, shown, follow)
