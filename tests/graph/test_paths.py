import random
from itertools import pairwise

import pytest

from workbench.errors import UnknownName
from workbench.graph.paths import ancestors, descendants, shortest_path

DIAMOND = {"x": [], "w": [], "a": ["x"], "b": ["a", "w"], "c": ["b", "x"], "d": ["x"]}


def test_the_shortcut_is_taken():
    assert shortest_path(DIAMOND, "x", "c") == ["x", "c"]
    assert shortest_path(DIAMOND, "w", "c") == ["w", "b", "c"]
    assert shortest_path(DIAMOND, "a", "a") == ["a"]


def test_no_path_runs_backwards_or_sideways():
    assert shortest_path(DIAMOND, "c", "x") == []
    assert shortest_path(DIAMOND, "a", "d") == []


def test_relatives_come_in_graph_order():
    assert ancestors(DIAMOND, "c") == ["x", "w", "a", "b"]
    assert descendants(DIAMOND, "x") == ["a", "b", "c", "d"]


@pytest.mark.parametrize("ends", [("rol", "roll"), ("roll", "rol")])
def test_a_misspelt_name_gets_a_suggestion(ends):
    with pytest.raises(UnknownName, match="Did you mean 'roll'"):
        shortest_path({"roll": []}, *ends)


def test_a_long_ladder_needs_neither_recursion_nor_a_walk_of_every_path():
    graph = {str(i): [str(j) for j in (i - 1, i - 2) if j >= 0] for i in range(50_001)}
    assert len(shortest_path(graph, "0", "50000")) == 25_001
    assert len(descendants(graph, "0")) == 50_000


@pytest.mark.parametrize("seed", range(10))
def test_paths_are_as_short_as_dynamic_programming_says(seed):
    rng = random.Random(seed)
    graph = {str(i): [str(j) for j in range(i) if rng.random() < 0.12] for i in range(30)}
    length = {"0": 1}
    for name, inputs in graph.items():
        if known := [length[each] for each in inputs if each in length]:
            length[name] = min(known) + 1
    for name in graph:
        path = shortest_path(graph, "0", name)
        assert len(path) == length.get(name, 0)
        assert all(a in graph[b] for a, b in pairwise(path))
    assert descendants(graph, "0") == list(length)[1:]
