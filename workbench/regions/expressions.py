"""Index expressions: where an element of one tensor reads another, as SymPy formulas."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import InputError
from workbench.regions import accesses, display
from workbench.regions.accesses import Access
from workbench.regions.dependence import Dependence, Edge, Named
from workbench.regions.formulas import Formula, Lookup, Variable
from workbench.regions.masks import Integers
from workbench.regions.moves import Indexed
from workbench.regions.notation import Notation

MAX_ACCESSES = 256
MAX_ATOMS = 1000


class Reading:
    """`source[indices]`, for each value of the reduction variables in `ranges` at which `condition` holds."""

    def __init__(self, access: Access, notation: Notation) -> None:
        self.indices = tuple(map(notation.sympy, access.index))
        self.ranges = {notation.symbol(each): range(each.high + 1) for each in notation.reductions(access)}
        self.condition = notation.condition(access.conditions)


class IndexExpression:
    """An element of `target` at `variables` reads `source` at each of `readings`. Most have exactly one."""

    def __init__(
        self, target: Named, source: Named, found: Sequence[Access], notes: list[str], is_inverse: bool = False
    ) -> None:
        self.target, self.source, self.notes, self.is_inverse = target.name, source.name, notes, is_inverse
        self._target, self._source, self._accesses = target, source, found
        self._notation = Notation(target.name, _variables(target), found)

    @property
    def variables(self) -> tuple[Any, ...]:
        """A symbol for each axis of the target."""
        return tuple(map(self._notation.symbol, self._notation.own))

    @cached_property
    def readings(self) -> list[Reading]:
        return [Reading(access, self._notation) for access in self._accesses]

    indices = property(lambda self: self._only.indices, doc="A SymPy expression for each axis of the source.")
    ranges = property(lambda self: self._only.ranges, doc="Each reduction variable's range.")
    condition = property(lambda self: self._only.condition, doc="Where it reads at all; SymPy's `true` for always.")

    @property
    def tables(self) -> dict[str, Integers | None]:
        """The index tensors and masks that it names. None for one that depends on the data."""
        return {name: atom.table for atom, name in self._notation.tables.items()}

    @property
    def is_one_to_one(self) -> bool:
        return self.why_not_one_to_one is None

    @cached_property
    def why_not_one_to_one(self) -> str | None:
        if not self._accesses:
            return f"{self.target} does not read {self.source}"
        if data := [name for name, table in self.tables.items() if table is None]:
            return f"the index {data[0]} depends on the data"
        if running := [each for access in self._accesses for each in self._notation.reductions(access)]:
            return f"an element of {self.target} reads {self.source} over a range of {self._notation.name(running[0])}"
        shape = self._target.shape
        values = dict(zip(self._notation.own, np.indices(shape, sparse=True), strict=True))
        read = np.full(shape, -1)
        for access in self._accesses:
            holds, flat = np.ones(shape, bool), 0
            for quantity, low, high in access.conditions:
                holds &= (low <= (value := quantity.at(values))) & (value <= high)
            for position, size in zip(access.index, self._source.shape, strict=True):
                flat = flat * size + position.at(values)
            if (holds & (read >= 0) & (read != flat)).any():
                return f"an element of {self.target} reads several of {self.source}"
            read = np.where(holds, flat, read)
        if np.bincount(read[read >= 0], minlength=1).max() > 1:
            return f"several elements of {self.target} read the same one of {self.source}"
        return None

    def inverse(self) -> IndexExpression:
        """For an element of the source, the one element of the target that reads it."""
        if self.is_inverse:
            raise InputError(f"This is an inverse already: of c.index_expression({self.source!r}, {self.target!r}).")
        if reason := self.why_not_one_to_one:
            raise InputError(f"There is no inverse, as {reason}.")
        found = []
        for forward in self._accesses:
            access = Access(tuple(map(Formula.of, _variables(self._source))))
            for move, step in reversed(forward.path):
                access = accesses.back(access, move, step)
            found += [access] * access.is_possible
        return IndexExpression(self._source, self._target, found, [], is_inverse=True)

    def lines(self, latex: bool) -> list[str]:
        return self._notation.lines(self.source, self._accesses, self.is_inverse, latex)

    @property
    def _only(self) -> Reading:
        if len(self.readings) != 1:
            raise InputError(f"{self.target} reads {self.source} in {len(self.readings)} places. See `.readings`.")
        return self.readings[0]

    def __repr__(self) -> str:
        return "\n".join([*self.lines(False), *self.notes])

    def _repr_latex_(self) -> str:
        return display.aligned(self.lines(True), self.notes)


class IndexExpressions(Mapping[str, IndexExpression]):
    def __init__(self, dependence: Dependence, found: dict[str, IndexExpression]) -> None:
        self._dependence, self._found = dependence, found

    def __getitem__(self, name: str) -> IndexExpression:
        try:
            return self._found[self._dependence[name].name]
        except KeyError:
            raise KeyError(f"{name!r} is not among {', '.join(self._found) or 'the tensors read'}.") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def _shown(self, latex: bool) -> tuple[list[str], list[str]]:
        notes = dict.fromkeys(note for each in self.values() for note in each.notes)
        return [line for each in self.values() for line in each.lines(latex)], list(notes)

    def __repr__(self) -> str:
        return "\n".join(line for part in self._shown(False) for line in part) or "It reads no input or weight."

    def _repr_latex_(self) -> str | None:
        return display.aligned(*self._shown(True)) if self else None


def compose(dependence: Dependence, target: Named, sources: Sequence[Named] | None) -> IndexExpressions:
    """With no `sources`, the inputs and weights that the target reads."""
    wanted = sources or [each for each in dependence.tensors.values() if each.kind != "op"]
    leads_there: set[Hashable] = {each.value for each in wanted}
    for edge in dependence.edges:
        if edge.source in leads_there:
            leads_there.add(edge.result)
    own = _variables(target)
    found: dict[Hashable, dict[Hashable, Access]] = collections.defaultdict(dict)
    vague: dict[Hashable, dict[Edge, None]] = collections.defaultdict(dict)
    if math.prod(target.shape):
        found[target.value][None] = Access(tuple(map(Formula.of, own)))
    for edge in reversed(dependence.edges):
        for access in list(found[edge.result].values()) if edge.source in leads_there else ():
            for move in edge.moves:
                access = accesses.through(access, move, edge.step)
            if access.is_possible:
                found[edge.source].setdefault(_pattern(access, own), access)
                vague[edge.source] |= vague[edge.result] | ({edge: None} if _is_vague(edge) else {})
            atoms = sum(1 for formula in access.formulas for _ in formula.atoms())
            if len(found[edge.source]) > MAX_ACCESSES or atoms > MAX_ATOMS:
                raise InputError(
                    f"By {edge.step!r} the expression is too long to be of use. Name a later source, as in "
                    f"c.index_expression({target.name!r}, {_last_input(dependence, target)!r}), or use c.region."
                )
    return IndexExpressions(
        dependence,
        {
            each.name: IndexExpression(target, each, list(found[each.value].values()), display.notes(vague[each.value]))
            for each in wanted
            if sources or found[each.value]
        },
    )


def _is_vague(edge: Edge) -> bool:
    """A formula can name an index that depends on the data, where a mask has to cover the axis."""
    return edge.note is not None and not any(isinstance(move, Indexed) for move in edge.moves)


def _variables(tensor: Named) -> list[Variable]:
    rank = len(tensor.shape)
    names = ["", "i", "ij", "nij", "nmij"][rank] if rank < 5 else [f"i{axis}" for axis in range(rank)]
    return [Variable(name, 0, size - 1) for name, size in zip(names, tensor.shape, strict=True)]


def _pattern(access: Access, own: Sequence[Variable]) -> Hashable:
    """The same for two accesses that differ only in what their reduction variables are called."""
    numbers: dict[Variable, int] = {}

    def pattern(formula: Formula) -> Hashable:
        return frozenset((atom_pattern(atom), scale) for atom, scale in formula.terms.items()), formula.constant

    def atom_pattern(atom: Any) -> Hashable:
        if isinstance(atom, Variable):
            return atom if atom in own else (numbers.setdefault(atom, len(numbers)), atom.high)
        if isinstance(atom, Lookup):
            return atom.name, atom.identity, tuple(map(pattern, atom.indices))
        return type(atom).__name__, atom.by, pattern(atom.inner)

    return tuple(map(pattern, access.index)), frozenset((pattern(x), low, high) for x, low, high in access.conditions)


def _last_input(dependence: Dependence, target: Named) -> str:
    read = {edge.source for edge in dependence.edges if edge.step == target.name.partition("[")[0]}
    return next((x.name for x in reversed(dependence.tensors.values()) if x.value in read), target.name)
