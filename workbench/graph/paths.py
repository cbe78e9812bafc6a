"""Dependency paths, on a mapping from each node's name to the names of its inputs. All take linear time."""

from collections import deque
from collections.abc import Mapping, Sequence

from workbench.errors import UnknownName

Graph = Mapping[str, Sequence[str]]


def ancestors(graph: Graph, name: str) -> list[str]:
    """All that `name` depends on, in the graph's order."""
    reached = _search(graph, name)
    return [each for each in graph if each in reached and each != name]


def descendants(graph: Graph, name: str) -> list[str]:
    """All that depends on `name`, in the graph's order."""
    users: dict[str, list[str]] = {each: [] for each in graph}
    for user, inputs in graph.items():
        for each in inputs:
            users[each].append(user)
    return ancestors(users, name)


def shortest_path(graph: Graph, start: str, end: str) -> list[str]:
    """The fewest nodes through which data flows from `start` to `end`, ends included; `[]` if it does not."""
    _require(graph, start)
    towards_end = _search(graph, end)
    if start not in towards_end:
        return []
    path = [start]
    while path[-1] != end:
        path.append(towards_end[path[-1]])
    return path


def _search(graph: Graph, origin: str) -> dict[str, str]:
    """Breadth first from `origin`: each node reached, and the one it was reached from."""
    _require(graph, origin)
    reached = {origin: origin}
    queue = deque([origin])
    while queue:
        name = queue.popleft()
        for each in graph[name]:
            if each not in reached:
                reached[each] = name
                queue.append(each)
    return reached


def _require(graph: Graph, name: str) -> None:
    if name not in graph:
        raise UnknownName("step or input", name, graph)
