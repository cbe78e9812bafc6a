"""The bridge between our sizes and PyTorch's symbolic ones, and tracing a function into ATen with them."""

from __future__ import annotations

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import sympy
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from workbench.errors import Unsupported
from workbench.graph import sizes
from workbench.graph.program import Spec, without_autocast
from workbench.graph.sizes import Call, Dim, Size, Symbol

_SYMPY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "CeilDiv": sizes.ceil_divide,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": sizes.minimum,
    "Max": sizes.maximum,
    "And": sizes.minimum,
    "Or": sizes.maximum,
    "Equality": sizes.equal,
    "Unequality": sizes.unequal,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}
# How many combinations of sizes a condition is tried at. SymPy is slow.
_CHECKS, _SYMPY_CHECKS = 20_000, 400
# PyTorch's tracers patch global state, so only one thread may trace at a time.
TRACING = threading.RLock()
_ACTIVE: ContextVar[Fakes] = ContextVar("fakes")


class Sizes:
    """Translates PyTorch's size formulas into ours, given the size that each of its symbols stands for."""

    def __init__(self, known: Mapping[sympy.Expr, Dim]) -> None:
        self._known: dict[sympy.Expr, Dim | None] = dict(known)

    def dim(self, size: Any) -> Dim | None:
        """None where it depends on the data, or on arithmetic that is not on integers."""
        if isinstance(size, int):
            return size
        formula = size.node.expr if isinstance(size, torch.SymInt | torch.SymBool) else size
        if formula not in self._known:
            self._known[formula] = self._translate(formula)
        return self._known[formula]

    def spec(self, value: Any) -> Any:
        """What `node.meta["spec"]` holds for a node whose fake result is `value`."""
        if isinstance(value, list | tuple):
            return [self.spec(each) for each in value]
        return Spec(value.dtype, tuple(map(self.dim, value.shape))) if isinstance(value, torch.Tensor) else None

    def _translate(self, formula: sympy.Basic) -> Dim | None:
        if formula.is_Integer or formula in (sympy.true, sympy.false):
            return int(formula) if formula.is_Integer else int(bool(formula))
        function = _SYMPY.get(type(formula).__name__)
        operands = [self.dim(each) for each in formula.args]
        if function is None or any(each is None for each in operands):
            return None
        if function is operator.pow and not (isinstance(operands[1], int) and operands[1] >= 0):
            return None
        return functools.reduce(function, operands)


def is_about_size_one(guard: sympy.Basic) -> bool:
    """PyTorch's broadcasting and stride code asks if a size is 0 or 1. The answer does not change the graph."""
    return isinstance(guard, sympy.Ne) and guard.rhs in (0, 1) and "Mod" not in type(guard.lhs).__name__


def renamed(formula: sympy.Basic, known: Mapping[sympy.Expr, Dim]) -> sympy.Basic:
    """With our names for its symbols."""
    with sympy.evaluate(False):
        return formula.xreplace({theirs: sympy.Symbol(str(ours)) for theirs, ours in known.items()})


def counterexample(formula: sympy.Basic, known: Mapping[sympy.Expr, Dim], least: int) -> str | None:
    """Sizes from `least` up at which a condition fails, such as "s0 = 9". Long ranges are sampled."""
    holds, used = Sizes(known).dim(formula), sorted(formula.free_symbols & known.keys(), key=str)
    if not used or (holds is not None and sizes.bounds(holds)[0] > 0):
        return None
    count = int((_SYMPY_CHECKS if holds is None else _CHECKS) ** (1 / len(used)))
    for point in itertools.product(*(_sample(known[each], least, count) for each in used)):
        at = {str(known[each]): size for each, size in zip(used, point, strict=True)}
        if holds is None:
            fails = formula.xreplace(dict(zip(used, map(sympy.Integer, point), strict=True))) == sympy.false
        else:
            fails = not sizes.evaluate(holds, at)
        if fails:
            return ", ".join(f"{name} = {size}" for name, size in at.items())
    return None


def _sample(dim: Dim, least: int, count: int) -> list[int]:
    """Every size in a short range. In a long one, runs at both ends and the tuned size, and a spread between."""
    low, high = (max(end, least) for end in sizes.bounds(dim))
    run = max(count // 4, 2)
    runs = [range(start, start + run) for start in (low, sizes.evaluate(dim), high - run + 1)]
    spread = range(low, high, max((high - low) // run, 1))
    return sorted(size for size in set(spread).union(*runs) if low <= size <= high)


def holds_in_range(condition: bool | torch.SymBool) -> bool:
    """Whether it holds all over the active fakes' ranges. PyTorch knows none, and takes each size to be 2 or more."""
    holds = _ACTIVE.get().sizes.dim(condition) if isinstance(condition, torch.SymBool) else condition
    return holds is not None and sizes.bounds(holds)[0] > 0


class Fakes:
    """Makes fake tensors and symbolic ints for our sizes, and checks what PyTorch then assumes about them."""

    def __init__(self) -> None:
        self.env = ShapeEnv(duck_shape=False)
        self.mode = FakeTensorMode(shape_env=self.env, allow_non_fake_inputs=True)
        self.mode.cache_enabled = False  # its keys cost more than they save on graphs this small
        self._ints: dict[Symbol, Any] = {}
        self._symbols: dict[sympy.Symbol, Symbol] = {}

    def size(self, dim: Dim) -> Any:
        if not isinstance(dim, Size):
            return dim
        terms = [functools.reduce(operator.mul, map(self._factor, factors), c) for factors, c in dim.terms.items()]
        return functools.reduce(operator.add, terms)

    def tensor(self, dtype: torch.dtype, shape: Sequence[Dim]) -> torch.Tensor:
        with self.mode:
            return torch.empty([self.size(dim) for dim in shape], dtype=dtype)

    @property
    def _known(self) -> dict[sympy.Expr, Dim]:
        return {theirs: ours.size for theirs, ours in self._symbols.items()}

    @property
    def sizes(self) -> Sizes:
        return Sizes(self._known)

    @contextmanager
    def active(self) -> Iterator[None]:
        """For calling ops on the fakes."""
        token = _ACTIVE.set(self)
        with (
            ExitStack() as stack,
            TRACING,
            self.mode,
            enable_python_dispatcher(),
            torch.no_grad(),
            without_autocast(),
            # Or PyTorch would look at the example's sizes to choose a short cut, and assume them.
            symbolic_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        ):
            stack.callback(_ACTIVE.reset, token)
            yield

    def trace(self, function: Callable[..., Any], args: Sequence[Any], **options: Any) -> fx.GraphModule:
        """The ATen graph of `function` on flat fake `args`, with a `spec` on every node.

        `options` go to `make_fx`. Refuses a function that takes a different path elsewhere in the sizes' ranges.
        """
        symbolic = [self._ints[each] for each in self._symbols.values()]
        with self.active(), torch.backends.nnpack.flags(enabled=False):  # choosing it would assume the batch size
            # Each symbol is an argument too, since the tracer can compute only with sizes that it was given.
            traced = make_fx(lambda *given: function(*given[: len(args)]), **options)(*args, *symbolic)
        self._check_guards()
        translate = self.sizes
        for node in traced.graph.nodes:
            node.meta["spec"] = translate.spec(node.meta.get("val"))
        return traced

    @property
    def symbols(self) -> list[Symbol]:
        """The symbols in use, in the order of the last placeholders of a traced graph."""
        return list(self._symbols.values())

    def _check_guards(self) -> None:
        known = self._known
        for formula in (guard.expr for guard in self.env.guards):
            if not is_about_size_one(formula) and (at := counterexample(formula, known, least=2)):
                raise Unsupported(f"PyTorch's formula for it assumes {renamed(formula, known)}, which fails at {at}")

    def _factor(self, factor: Symbol | Call) -> Any:
        if isinstance(factor, Call):
            functions: dict[str, Any] = {
                "//": operator.floordiv,
                "%": operator.mod,
                "min": torch.sym_min,
                "max": torch.sym_max,
            }
            return functions[factor.function](self.size(factor.left), self.size(factor.right))
        if factor not in self._ints:
            # PyTorch would take an example of 0 or 1 for a constant.
            example = factor.opt if factor.opt > 1 else max(factor.high, 2)
            source = ConstantSource(f"size{len(self._ints)}")
            # SymPy would make 1 of `min(size, 1)` for a positive symbol.
            symbol = self.env.create_symbol(example, source, DimDynamic.DYNAMIC, positive=factor.low > 0 or None)
            if factor.low == 0:
                self.env.constrain_symbol_range(symbol, 0, sizes.MAX_SIZE)
            self._ints[factor] = self.env.create_symintnode(symbol, hint=example, source=source)
            self._symbols[symbol] = factor
        return self._ints[factor]
