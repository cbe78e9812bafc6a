"""Holds parsed JSON to the schema, so that nothing downstream meets a surprise."""

import sys
from collections.abc import Callable, Container, Iterable
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from workbench.trace.schema import TraceData

Check = Callable[[Any], None]
_LARGEST = {int: 2**63 - 1, float: sys.float_info.max}


class Malformed(Exception):
    """`where` gathers the path to the fault as the exception travels outwards."""

    def __init__(self, problem: str, where: str = "") -> None:
        self.problem, self.where = problem, where

    def __str__(self) -> str:
        return f"{self.where.lstrip('.')[:200]} {self.problem}"


def validate(data: Any) -> TraceData:
    """Gives `data` without the fields that the schema lacks, or raises `Malformed`."""
    _checker(TraceData)(data)
    trace: TraceData = data
    _check_references(trace)
    return trace


@cache
def _checker(kind: Any) -> Check:
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        return _record({key: _checker(each) for key, each in get_type_hints(kind).items()}, kind.__required_keys__)
    if origin in (list, dict):
        return _collection(origin, _checker(arguments[-1]))
    options = arguments if origin in (Union, UnionType) else (kind,)
    plain = {each for each in options if each in (str, int, float, bool, type(None))}
    words = {word for each in options if get_origin(each) is Literal for word in get_args(each)}
    nested = [_checker(each) for each in options if each not in plain and get_origin(each) is not Literal]
    if float in plain:
        plain.add(int)

    def check(value: Any) -> None:
        found = type(value)
        if (found in plain and (found not in _LARGEST or abs(value) <= _LARGEST[found])) or (
            found is str and value in words
        ):
            return
        if not nested:
            raise Malformed(f"cannot be {value!r:.40}")
        nested[0](value)

    return check


def _record(fields: dict[str, Check], required: frozenset[str]) -> Check:
    def check(value: Any) -> None:
        if type(value) is not dict:
            raise Malformed("must be an object")
        if not value.keys() >= required:
            raise Malformed("is missing", "." + min(required - value.keys()))
        for key in value.keys() - fields.keys():
            del value[key]
        try:
            for key, each in value.items():
                fields[key](each)
        except Malformed as fault:
            fault.where = f".{key}{fault.where}"
            raise

    return check


def _collection(container: Any, item: Check) -> Check:
    def check(value: Any) -> None:
        if type(value) is not container:
            raise Malformed("must be a list" if container is list else "must be an object")
        for key, each in enumerate(value) if container is list else value.items():
            try:
                item(each)
            except Malformed as fault:
                fault.where = f"[{key!r}]{fault.where}"
                raise

    return check


def _check_references(trace: TraceData) -> None:
    names: set[str] = set()
    for node in trace["nodes"]:
        _require(node["inputs"], names, "nodes", "an earlier input, weight or op")
        if node["name"] in names:
            raise Malformed(f"has two named {node['name']!r:.60}", "nodes")
        if node["kind"] != "output":
            names.add(node["name"])
    ops = [node["name"] for node in trace["nodes"] if node["kind"] == "op"]
    if [step["name"] for step in trace["steps"]] != ops[: len(trace["steps"])]:
        raise Malformed("do not follow the graph's ops", "steps")
    for report in (trace["report"], trace["compared_with"]):
        if report is not None:
            groups = [op["group"] for op in report["ops"]] + [kernel["group"] for kernel in report["kernels"]]
            _require((each for each in groups if each is not None), range(len(report["groups"])), "report", "a group")
    if trace["report"] is not None:
        _require((op["name"] for op in trace["report"]["ops"]), names, "report", "a node")
    if trace["diagnosis"] is not None:
        _require((suspect["step"] for suspect in trace["diagnosis"]["suspects"]), names, "diagnosis", "a node")


def _require(references: Iterable[object], known: Container[object], where: str, what: str) -> None:
    for each in references:
        if each not in known:
            raise Malformed(f"refers to {each!r:.60}, which is not {what}", where)
