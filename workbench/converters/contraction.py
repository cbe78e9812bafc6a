"""Einstein summation, as one matrix product for each further operand."""

import string
from collections.abc import Sequence

from workbench.converters.registry import converter
from workbench.converters.windows import diagonal
from workbench.graph.sizes import product
from workbench.network.tensor import Tensor, as_tensor

Term = tuple[Tensor, str]  # an operand, and a letter for each of its axes


@converter("aten.einsum.default")
def einsum(equation: str, operands: Sequence[Tensor], path: Sequence[int] | None) -> Tensor:
    terms, result = _parse(equation.replace(" ", ""), operands)
    term = terms.pop(0)
    while terms:
        other = terms.pop(0)
        term = _contract(term, other, needed=result + "".join(letters for _, letters in terms))
    return _arranged(_summed(term, result), result)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Term], str]:
    """The axes that "..." stands for get digits for letters. A letter that repeats in one operand is a diagonal."""
    left, arrow, right = equation.partition("->")
    terms = []
    for x, text in zip(operands, left.split(","), strict=True):
        letters = text.replace("...", string.digits[: max(x.rank - len(text) + 3, 0)][::-1])
        while twice := next((letter for letter in letters if letters.count(letter) > 1), None):
            x = diagonal(x, 0, letters.index(twice), letters.rindex(twice))
            letters = "".join(letters.replace(twice, "", 1).rsplit(twice, 1)) + twice
        terms.append((x, letters))
    batch = "".join(digit for digit in string.digits[::-1] if any(digit in letters for _, letters in terms))
    once = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return terms, right.replace("...", batch) if arrow else batch + once


def _summed(term: Term, needed: str) -> Term:
    x, letters = term
    gone = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return x.sum(gone).to(x.dtype) if gone else x, "".join(letter for letter in letters if letter in needed)


def _arranged(term: Term, order: Sequence[str]) -> Tensor:
    return term[0].permute([term[1].index(letter) for letter in order])


def _contract(a: Term, b: Term, needed: str) -> Term:
    """[batch, rows, inner] @ [batch, inner, columns], where rows, inner and columns may each be several axes."""
    a, b = _summed(a, needed + b[1]), _summed(b, needed + a[1])
    batch, inner = ([each for each in a[1] if each in b[1] and (each in needed) == kept] for kept in (True, False))
    rows, columns = [each for each in a[1] if each not in b[1]], [each for each in b[1] if each not in a[1]]
    size = {each: n for x, letters in (a, b) for each, n in zip(letters, x.shape, strict=True) if n != 1}

    def matrix(term: Term, first: list[str], second: list[str]) -> Tensor:
        x = _arranged(term, batch + first + second)
        lead, down, across = x.shape[: len(batch)], *([size.get(each, 1) for each in part] for part in (first, second))
        return x.expand([*lead, *down, *across]).reshape([*lead, product(down), product(across)])

    left, right = matrix(a, rows, inner), matrix(b, inner, columns)
    result = left @ right if inner else left * right
    return result.reshape([size.get(each, 1) for each in batch + rows + columns]), "".join(batch + rows + columns)


@converter("aten.bilinear.default")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = einsum("...i,oij,...j->...o", [a.widen(), weight.widen(), b.widen()], None)
    return result if bias is None else result + bias


@converter("aten.addbmm.default")
def addbmm(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    total = einsum("bij,bjk->ik", [a, b], None) * as_tensor(alpha, None if a.is_float else a.dtype)
    return total if beta == 0 else total + bias * as_tensor(beta, None if a.is_float else a.dtype)
