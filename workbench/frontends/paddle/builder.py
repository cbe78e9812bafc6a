"""Builds the `torch.fx` graph of a saved model: one node for each Paddle op that computes data."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.graph import _Namespace
from torch.utils import _pytree as pytree

from workbench.errors import InputError, Unsupported
from workbench.frontends import functional
from workbench.frontends.paddle import known, operands, rules
from workbench.frontends.paddle.formulas import Formulas
from workbench.frontends.paddle.inference import Need, do_not_broadcast, infer
from workbench.frontends.paddle.known import Known
from workbench.frontends.paddle.model_file import Op, Type
from workbench.frontends.paddle.operands import Given, Operand
from workbench.frontends.paddle.target import PaddleOp, kind_of
from workbench.graph import sizes
from workbench.graph.program import Origin, SourceLine, SourceOp, Spec, origin
from workbench.graph.signature import Input

INPUT_OPS = ("pd_op.data", "pd_op.feed")
# The operand that an in-place op overwrites, where that is not its first. None for running statistics.
_OVERWRITTEN = {"pd_op.assign_out_": 1, "pd_op.where_": 1, "pd_op.batch_norm_": None, "pd_op.sync_batch_norm_": None}


class Damaged(Exception):
    """The ops do not fit together."""


class Builder:
    """`inputs` and `stored` go by the names in the file. `on_need` hears what an op needs of the dynamic sizes."""

    def __init__(
        self,
        ops: list[Op],
        inputs: Mapping[str, Input],
        stored: Mapping[str, torch.Tensor],
        lines: Mapping[int, SourceLine],
        on_need: Callable[[Need, str], None],
    ) -> None:
        self.graph = fx.Graph()
        self.is_complete = True  # whether every rule took its operands' sizes
        self.misfit: str | None = None  # where the sizes themselves are to blame for that
        self._stored, self._lines, self._on_need = stored, lines, on_need
        self._formulas = Formulas(self.graph)
        self._inputs = {
            name: self._placeholder(each.name, Spec(each.dtype, each.shape)) for name, each in inputs.items()
        }
        self._weights: dict[fx.Node, torch.Tensor] = {}
        self._values: dict[int, Given] = {0: None}
        self._memory: dict[int, list[int]] = {}  # the results that in-place ops have made one tensor
        self._as_saved = {0}  # the results whose fixed type in the file is right
        self._results: dict[fx.Node, list[int]] = {}
        self._outputs: dict[int, fx.Node] = {}
        self._used = {number for op in _all(ops) for number in op.operands}
        self._add_block(ops)
        if not self._outputs:
            raise Damaged("it has no outputs")
        self.graph.output([node for _, node in sorted(self._outputs.items())]).meta = {
            "origin": Origin("output"),
            "spec": None,
        }
        self._tidy()

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        return {node.name: weight for node, weight in self._weights.items() if node.users}

    @property
    def result_numbers(self) -> dict[str, list[int]]:
        """The file's numbers for each op's results, by node name."""
        return {node.name: numbers for node, numbers in self._results.items() if node.users}

    def _add_block(self, ops: list[Op]) -> list[Given]:
        """Gives what the block yields."""
        for op in ops:
            if any(number not in self._values for number in op.operands):
                raise Damaged(f"{op.name} reads a value that no earlier op gives")
            given = [self._values[number] for number in op.operands]
            if op.name == "cf.yield":
                return given
            self._values |= dict(zip(op.results, self._add(op, given), strict=False))
            self._values[0] = None
            self._overwrite(op, given)
            for number, saved in op.results.items():
                if pytree.tree_map_only(Operand, lambda each: each.type, self._values.get(number)) == saved:
                    self._as_saved.add(number)
        return []

    def _add(self, op: Op, given: list[Given]) -> Sequence[Given]:
        match op.name, given, [*op.results.values()]:
            case name, _, _ if name in INPUT_OPS:
                return [self._inputs[op.attributes["name"]]]
            case "builtin.parameter", _, _:
                return [self._weight(op.attributes["name"], self._stored[op.attributes["name"]])]
            case "pd_op.fetch", [Operand(type=Spec()) as result], _ if isinstance(op.attributes.get("col"), int):
                self._outputs[op.attributes["col"]] = result.node
                return given
            case "builtin.combine", _, _ if all(isinstance(each, Operand) for each in given):
                return [[each for each in given if isinstance(each, Operand)]]
            case "builtin.split", [list() as parts], _:
                self._results |= {part.node: [number] for part, number in zip(parts, op.results, strict=False)}
                return parts
            case "builtin.slice", [list() as parts], _ if op.attributes.get("index") in range(len(parts)):
                return [parts[int(op.attributes["index"])]]
            case "pd_op.if", [Operand(known=Known(elements=(int() as taken,)))], _ if len(op.blocks) == 2:
                return self._add_block(op.blocks[0 if taken else 1])
            case "pd_op.assign_value" | "pd_op.assign_value_", _, [Spec() as made]:
                values = self._weight("assign_value", _assigned(op, made), is_literal=True)
                return self._call(dataclasses.replace(op, attributes={}), [values])
            case "pd_op.fetch" | "builtin.combine" | "builtin.split" | "builtin.slice", _, _:
                raise Damaged(f"{op.name} has the wrong operands")
        return self._call(op, given)

    def _overwrite(self, op: Op, given: list[Given]) -> None:
        """After an in-place op, every name of its operand means the result."""
        position = _OVERWRITTEN.get(op.name, 0) if op.name.endswith("_") else None
        result = next(iter(op.results), 0)
        if position is None or position >= len(given) or not isinstance(before := given[position], Operand):
            return
        if before.node in self._weights:
            raise InputError(
                f"The model changes its weight {origin(before.node).op} with {op.name}, which an engine cannot."
            )
        names = self._memory[result] = self._memory.setdefault(op.operands[position], [op.operands[position]])
        names.append(result)
        self._values |= dict.fromkeys(names, self._values.get(result))

    def _call(self, op: Op, given: list[Given]) -> list[Given]:
        rule, args, numbers = self._choose_rule(op, given)
        target, where = PaddleOp(op.name, rule), self._origin(op)
        saved = [op.results[number] for number in numbers]
        if op.name in ("pd_op.full", "pd_op.full_int_array"):
            types, values = self._constant(target, op.attributes, saved)
        else:
            types = self._types(target, args, op.attributes, saved, self._as_saved.issuperset(op.operands))
            values = self._follow(target, args, op.attributes, types, where) if rule else None
        in_graph = pytree.tree_map(lambda a: a.node if isinstance(a, Operand) else self._formulas.argument(a), args)
        node = self.graph.create_node("call_function", target, tuple(in_graph), op.attributes, "op")
        node.meta = {"origin": where, "spec": _public(types)}
        self._results[node] = numbers
        if not isinstance(types, list):
            return [Operand(node, types, values, op.on_host)] * len(op.results)
        parts = (self._item(node, i, each, values[i] if values else None) for i, each in enumerate(types))
        by_number: dict[int, Given] = {
            number: [next(parts) for _ in type] if isinstance(type, list) else next(parts)
            for number, type in zip(numbers, saved, strict=True)
        }
        return [by_number.get(number) for number in op.results]

    def _choose_rule(self, op: Op, given: list[Given]) -> tuple[rules.Rule | None, list[Any], list[int]]:
        """The rule, its arguments, and the results that it gives."""
        rule, numbers = rules.find(op.name), list(op.results)
        if rule and op.name not in rules.REFUSED:
            count = operands.result_count(rule)
            try:
                if self._used.intersection(numbers[count:]) - {0}:
                    raise Unsupported("only its first result is converted, and the model reads another")
                return rule, operands.fit(rule, given), numbers[:count]
            except Unsupported as error:
                rule = rules.refusal(str(error))
        return rule, operands.guess(given), [number for number in numbers if op.results[number]]

    def _types(
        self, target: SourceOp, args: list[Any], attributes: dict[str, Any], saved: list[Type], trust: bool
    ) -> Any:
        """One result's type, or a list of them. Paddle's own can be wrong where it had to compute with a -1."""
        found: list[Any] = pytree.tree_leaves(saved)
        described = pytree.tree_map_only(Operand, lambda each: each.type, args)
        if target.rule and None not in found and (not trust or _are_known(args) or any(None in x.shape for x in found)):
            inferred = infer(target, described, attributes)
            if inferred and len(inferred.types) == len(found):
                found = [Spec(theirs.dtype, ours.shape) for theirs, ours in zip(found, inferred.types, strict=True)]
                for need in inferred.needs:
                    self._on_need(need, target.name)
            else:
                if self.is_complete and do_not_broadcast(target, described):
                    self.misfit = f"{target.name} gets {' and '.join(map(str, described))}"
                self.is_complete = False
        types = [
            each and Spec(each.dtype, tuple(self._formulas.unknown() if size is None else size for size in each.shape))
            for each in found
        ]
        return types if len(saved) > 1 or any(isinstance(each, list) for each in saved) else next(iter(types), None)

    def _constant(self, target: SourceOp, attributes: dict[str, Any], saved: list[Type]) -> tuple[Any, Any]:
        """Most of a model's ops are these two, so they take a short cut."""
        try:
            is_list = target.name == "pd_op.full_int_array"
            shape = (len(attributes["value"]),) if is_list else tuple(attributes["shape"])
            if saved != [Spec(attributes["dtype"], shape)]:
                raise ValueError("its attributes disagree with its type")
            values = Known.of(target(**attributes)) if math.prod(shape) <= known.MAX_ELEMENTS else None
        except (KeyError, TypeError, ValueError, RuntimeError, OverflowError, Unsupported) as error:
            raise Damaged(f"{target.name} is not valid ({error})") from None
        return Spec(attributes["dtype"], shape), values

    def _follow(self, target: SourceOp, args: list[Any], attributes: dict[str, Any], types: Any, where: Origin) -> Any:
        """The op's results, where they are known now."""
        kind = kind_of(target)
        match kind, args, types:
            case "shape" | "shape64" | "numel", [Operand(type=Spec(shape=shape)) as x], Spec(dtype=dtype):
                dims: Any = shape
                for axis, size in enumerate(dims):
                    self._formulas.read(size, x.node, axis, where)
                if kind != "numel":
                    return Known(dims, (len(dims),), dtype)
                with contextlib.suppress(OverflowError):
                    return Known((functools.reduce(self._arithmetic(where, operator.mul), dims, 1),), (), dtype)
        results = pytree.tree_leaves(types)
        if not _are_known(args) or not all(map(_is_small, results)):
            return None
        try:
            if infer(target, pytree.tree_map_only(Operand, lambda each: each.type, args), attributes) is None:
                return None
            given = pytree.tree_map_only(Operand, lambda each: each.known, args)
            values = known.follow(kind, target, given, attributes, self._arithmetic(where))
        except Exception:  # the op stays in the graph, and its step reports what is wrong
            return None
        return values if isinstance(values, list | tuple) == isinstance(types, list) else None

    def _arithmetic(self, where: Origin, *function: Any) -> Any:
        return functools.partial(self._formulas.apply, where, *function)

    def _item(self, node: fx.Node, index: int, type: Spec | None, values: Known | None) -> Operand:
        item = self.graph.call_function(operator.getitem, (node, index))
        item.meta = {"origin": dataclasses.replace(origin(node), op="operator.getitem"), "spec": _public(type)}
        return Operand(item, type, values)

    def _placeholder(self, name: str, type: Spec) -> Operand:
        node = self.graph.create_node("placeholder", name, name="value")
        node.meta = {"origin": Origin(name), "spec": type}
        return Operand(node, type)

    def _weight(self, name: str, tensor: torch.Tensor, is_literal: bool = False) -> Operand:
        made = self._placeholder(name, Spec(tensor.dtype, tuple(tensor.shape)))
        self._weights[made.node] = tensor
        is_setting = is_literal or not (tensor.is_floating_point() or tensor.is_complex())
        return dataclasses.replace(made, known=Known.of(tensor)) if is_setting else made

    def _origin(self, op: Op) -> Origin:
        module = op.layer_path.strip("/").replace("/", ".")
        kind = re.sub(r"_\d+$", "", module.rpartition(".")[2])
        return Origin(op.name, module, kind, self._lines.get(next(iter(op.results), 0)))

    def _tidy(self) -> None:
        """Drops what no output needs, and names each node after its op."""
        functional.prune(self.graph)
        names = _Namespace()
        for each in self._inputs.values():
            names.create_name(str(each.node.target), None)
            each.node.name = str(each.node.target)
        first_op = next(node for node in self.graph.nodes if node.op != "placeholder")
        for node in self.graph.find_nodes(op="placeholder"):
            first_op.prepend(node)
        for node in self.graph.nodes:
            if node in self._weights and not node.users:
                self.graph.erase_node(node)
            elif node in self._weights:
                node.meta["origin"] = Origin(origin(node).op, origin(next(iter(node.users))).module)
                node.name = node.target = names.create_name(f"p_{node.target}", None)
            elif node.op != "placeholder":
                node.name = names.create_name(origin(node).op.rpartition(".")[2].rstrip("_") or "op", None)


def _all(ops: list[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for block in op.blocks:
            yield from _all(block)


def _are_known(args: list[Any]) -> bool:
    return all(each.known for each in pytree.tree_leaves(args) if isinstance(each, Operand))


def _is_small(type: Any) -> bool:
    return type is not None and sizes.bounds(sizes.product(type.shape))[1] <= known.MAX_ELEMENTS


def _public(types: Any) -> Any:
    """As `node.meta["spec"]` has them, with None for a size that has no formula."""

    def hide(size: Any) -> Any:
        return None if any(symbol.from_data for symbol in sizes.symbols(size)) else size

    return pytree.tree_map_only(Spec, lambda each: Spec(each.dtype, tuple(map(hide, each.shape))), types)


def _assigned(op: Op, made: Spec) -> torch.Tensor:
    try:
        values = op.attributes["values"]
        exact = torch.tensor(values, dtype=torch.float64 if float in map(type, values) else None)
        return exact.to(made.dtype).reshape(op.attributes["shape"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise Damaged(f"{op.name} is not valid ({error})") from None
