"""Formulas as SymPy expressions, text and LaTeX."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import sympy

from workbench.regions.accesses import Access
from workbench.regions.formulas import Atom, Formula, Lookup, Quotient, Remainder, Variable
from workbench.regions.moves import Between


class Notation:
    """Names the variables and tables of one expression. The target's own reductions go by their letters alone."""

    def __init__(self, target: str, own: Sequence[Variable], accesses: Sequence[Access]) -> None:
        self.target, self.own = target, own
        atoms = dict.fromkeys(atom for each in accesses for formula in each.formulas for atom in formula.atoms())
        self.tables: dict[Lookup, str] = {}
        taken: dict[str, dict[Any, str]] = {}
        for atom in (each for each in atoms if isinstance(each, Lookup)):
            namesakes = taken.setdefault(atom.name, {})
            suffix = f"_{len(namesakes) + 1}" if namesakes else ""
            self.tables[atom] = namesakes.setdefault(atom.identity, atom.name + suffix)

    def name(self, variable: Variable) -> str:
        letter, _, step = variable.name.partition("_")
        return letter if step == self.target.partition("[")[0] else variable.name

    def reductions(self, access: Access) -> list[Variable]:
        atoms = dict.fromkeys(atom for formula in access.formulas for atom in formula.atoms())
        return [atom for atom in atoms if isinstance(atom, Variable) and atom not in self.own]

    def symbol(self, variable: Variable) -> Any:
        return sympy.Symbol(self.name(variable), integer=True)

    def sympy(self, formula: Formula) -> Any:
        return sympy.Add(formula.constant, *(scale * self._sympy(atom) for atom, scale in formula.terms.items()))

    def _sympy(self, atom: Atom) -> Any:
        if isinstance(atom, Variable):
            return self.symbol(atom)
        if isinstance(atom, Lookup):
            return sympy.IndexedBase(self.tables[atom], integer=True)[tuple(map(self.sympy, atom.indices)) or 0]
        inner = self.sympy(atom.inner)
        if isinstance(atom, Quotient):
            return sympy.floor(inner / atom.by)
        # SymPy gets a remainder of a multiple of a remainder wrong.
        return sympy.Mod(inner, atom.by, evaluate=not inner.has(sympy.Mod))

    def condition(self, conditions: Iterable[Between]) -> Any:
        parts = []
        for formula, low, high in conditions:
            quantity = self.sympy(formula)
            parts += [quantity >= low] * (low > formula.low) + [quantity <= high] * (high < formula.high)
        return sympy.And(*parts)

    def lines(self, source: str, accesses: Sequence[Access], is_inverse: bool, latex: bool) -> list[str]:
        writer = (_Latex if latex else _Text)(self)
        head = writer.element(self.target, map(Formula.of, self.own))
        arrow = writer.GOES_TO if is_inverse else writer.READS
        lines = []
        for access in accesses:
            ranges = [f"0 {writer.AT_MOST} {writer.atom(x)} < {x.high + 1}" for x in self.reductions(access)]
            clauses = {"for": ranges, "if": [writer.condition(*each) for each in access.conditions]}
            tail = "".join(writer.clause(word, parts) for word, parts in clauses.items() if parts)
            lines.append(f"{head} {arrow} {writer.element(source, access.index)}{tail}")
        return lines or [f"{head} {arrow} {writer.NOTHING} {writer.tensor(source)}"]


class _Text:
    READS, GOES_TO, NOTHING, AT_MOST, AT_LEAST, MOD, TIMES = "←", "→", "nothing of", "≤", "≥", "mod", "*"

    def __init__(self, notation: Notation) -> None:
        self.notation = notation

    def tensor(self, name: str) -> str:
        return name

    def variable(self, name: str) -> str:
        return name

    def clause(self, word: str, parts: Sequence[str]) -> str:
        return f"  {word} {', '.join(parts)}"

    def grouped(self, text: str) -> str:
        return f"({text})"

    def quotient(self, atom: Quotient) -> str:
        return f"{self.operand(atom.inner)} // {atom.by}"

    def needs_brackets(self, atom: Atom) -> bool:
        return isinstance(atom, Quotient | Remainder)

    def element(self, name: str, index: Iterable[Formula]) -> str:
        return f"{self.tensor(name)}[{', '.join(map(self.formula, index))}]"

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self.variable(self.notation.name(atom))
        if isinstance(atom, Lookup):
            return self.element(self.notation.tables[atom], atom.indices)
        return self.quotient(atom) if isinstance(atom, Quotient) else f"{self.operand(atom.inner)} {self.MOD} {atom.by}"

    def operand(self, formula: Formula) -> str:
        atom = next(iter(formula.terms))
        is_simple = formula == Formula.of(atom) and not self.needs_brackets(atom)
        return self.formula(formula) if is_simple else self.grouped(self.formula(formula))

    def formula(self, formula: Formula) -> str:
        parts = []
        for atom, scale in sorted(formula.terms.items(), key=lambda term: -term[1]):
            is_bare = not self.needs_brackets(atom) or formula == Formula.of(atom)
            text = self.atom(atom) if is_bare else self.grouped(self.atom(atom))
            parts.append((scale, text if abs(scale) == 1 else f"{abs(scale)}{self.TIMES}{text}"))
        if formula.constant or not parts:
            parts.insert(
                0 if parts and parts[0][0] < 0 < formula.constant else len(parts),
                (formula.constant, str(abs(formula.constant))),
            )
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def condition(self, formula: Formula, low: int, high: int) -> str:
        if low == high:
            return f"{self.formula(formula)} = {low}"
        if high < formula.high:
            return f"{low} {self.AT_MOST} " * (low > formula.low) + f"{self.formula(formula)} {self.AT_MOST} {high}"
        taken = Formula((atom, -scale) for atom, scale in formula.terms.items() if scale < 0)
        if taken.terms and (kept := formula + taken).terms:  # k ≤ i reads better than i - k ≥ 0
            return f"{self.formula(taken + low)} {self.AT_MOST} {self.formula(kept)}"
        return f"{self.formula(formula)} {self.AT_LEAST} {low}"


class _Latex(_Text):
    READS, GOES_TO, NOTHING = r"&\leftarrow", r"&\rightarrow", r"\text{nothing of }"
    AT_MOST, AT_LEAST, MOD, TIMES = r"\le", r"\ge", r"\bmod", r"\,"

    def tensor(self, name: str) -> str:
        return rf"\mathrm{{{escaped(name)}}}"

    def variable(self, name: str) -> str:
        letter, _, step = name.partition("_")
        below = ",".join(filter(None, [letter[1:], step and self.tensor(step)]))
        return f"{letter[0]}_{{{below}}}" if below else letter

    def clause(self, word: str, parts: Sequence[str]) -> str:
        return rf" \\ &\qquad \text{{{word} }} " + r",\ \ ".join(parts)

    def grouped(self, text: str) -> str:
        return rf"\left({text}\right)"

    def quotient(self, atom: Quotient) -> str:
        return rf"\left\lfloor \frac{{{self.formula(atom.inner)}}}{{{atom.by}}} \right\rfloor"

    def needs_brackets(self, atom: Atom) -> bool:
        return isinstance(atom, Remainder)


def escaped(name: str) -> str:
    return re.sub(r"[^\w\[\].]", "", name).replace("_", r"\_")
