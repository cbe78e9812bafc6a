"""The methods of a conversion that ask about elements. They work at any step, at the examples' sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError
from workbench.regions import dependence, display, expressions, masks, selecting
from workbench.regions.dependence import Edge, Hiding, Masks
from workbench.regions.facts import Trust
from workbench.regions.region import Region, Regions

if TYPE_CHECKING:
    from workbench.conversion import Conversion

Targets = str | Mapping[str, Any]
Names = str | Iterable[str] | None


def region(
    conversion: Conversion,
    name: Targets,
    index: Any = ...,
    *,
    only: Names = None,
    steps: Mapping[str, Any] | None = None,
    follow: bool = False,
) -> Regions:
    """What `name[index]` needs of every input, weight and intermediate tensor.

    `index` is an element, slices or a mask. `name` may map several names to their indices. `only` names the tensors
    to report. `steps` restricts reductions, as in `{"k": 32}`. With `follow`, indices and masks that depend on the
    data are taken from the example inputs.
    """
    query = _Query(conversion, name, index, steps, follow)
    return query.answer("What {} needs", *query.graph.backward(query.start, query.steps), only)


def affected(
    conversion: Conversion,
    name: Targets,
    index: Any = ...,
    *,
    only: Names = None,
    steps: Mapping[str, Any] | None = None,
    follow: bool = False,
) -> Regions:
    """The elements of later tensors that need any of `name[index]`. The arguments are those of `region`."""
    query = _Query(conversion, name, index, steps, follow)
    return query.answer("What {} affects", *query.graph.forward(query.start, query.steps), only)


def tiles(
    conversion: Conversion,
    name: Targets,
    index: Any = ...,
    *,
    only: Names = None,
    steps: Mapping[str, Any] | None = None,
    follow: bool = False,
) -> Regions:
    """What `name[index]` affects, with what those tiles need of their other inputs. See `region` for the arguments."""
    query = _Query(conversion, name, index, steps, follow)
    later, vague = query.graph.forward(query.start, query.steps)
    computed = {key: mask for key, mask in later.items() if key not in query.start and not isinstance(key, Hiding)}
    others, more = query.graph.backward(computed, query.steps, stops=later)
    return query.answer("The tiles that match {}", others | later, vague + more, only)


def index_expression(conversion: Conversion, name: str, source: str | None = None, *, follow: bool = False) -> Any:
    """The indices at which an element of `name` reads `source`, as formulas.

    With no `source`, a mapping with an expression for each input and weight that it reads.
    """
    graph = dependence.of(conversion, Trust.EXAMPLES if follow else Trust.WEIGHTS)
    if source is not None:
        return expressions.compose(graph, graph[name], [graph[source]])[graph[source].name]
    return expressions.compose(graph, graph[name], None)


class _Query:
    def __init__(
        self, conversion: Conversion, name: Targets, index: Any, steps: Mapping[str, Any] | None, follow: bool
    ) -> None:
        if isinstance(name, Mapping) and index is not ...:
            raise InputError("With several tensors, each has its index in the mapping: {'a': (0, 1), 'b': ...}.")
        self.graph = dependence.of(conversion, Trust.EXAMPLES if follow else Trust.WEIGHTS)
        self.start: Masks = {}
        self.pieces = []
        for each, part in name.items() if isinstance(name, Mapping) else [(name, index)]:
            tensor = self.graph[each]
            self.pieces.append(piece := Region(tensor, selecting.selected(tensor, part)))
            if 0 not in tensor.shape and piece:
                self.start[tensor.value] = masks.union(self.start.get(tensor.value), piece.compact)
        self.steps = selecting.restricted(self.graph, [each.name for each in self.pieces], steps)

    def answer(self, title: str, found: Masks, vague: list[Edge], only: Names) -> Regions:
        names = None if only is None else [only] if isinstance(only, str) else list(only)
        title = title.format(" and ".join(map(display.piece_text, self.pieces)))
        return Regions(title, self.graph, found, names, display.notes(vague))
