"""Which rule says which Paddle op.

A rule takes the op's operands by position, and by keyword the attributes that it names. Paddle passes axes and sizes
as tensors: an operand annotated `int`, `float` or `Ints` arrives as numbers instead, which may be symbolic.
A rule returns the op's leading results, and leaves out those that only training reads.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, TypeAlias, TypeVar

from torch import Tensor
from torch._guards import active_fake_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true

from workbench.errors import Unsupported

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Tensors: TypeAlias = Sequence[Tensor]
Unused: TypeAlias = None  # an operand that only training reads
Rule: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Rule)

TRAINING = "it was saved in training mode; call layer.eval() before saving"
RULES: dict[str, Rule] = {}
REFUSED = {
    "pd_op.multiclass_nms3": "each box that it keeps depends on those kept before, which takes a loop; "
    "export the model without NMS, and apply that to the engine's results",
    "pd_op.if": "its condition is known only at run time; use paddle.where, or narrow the size ranges to one branch",
    "pd_op.while": "loops are not converted; use a Python loop over a fixed count, which Paddle unrolls",
    "pd_op.unsaved_weight": "it is not persistable, so Paddle left its values out of the weights file",
}


def rule(*ops: str) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        RULES.update({f"pd_op.{op}": function for op in ops})
        return function

    return add


def find(op: str) -> Rule | None:
    """An in-place op, such as `relu_`, shares its twin's rule."""
    return refusal(REFUSED[op]) if op in REFUSED else RULES.get(op.removesuffix("_"))


def refusal(reason: str) -> Rule:
    def refuse(*operands: Any) -> NoReturn:
        raise Unsupported(reason)

    return refuse


def certainly(condition: Any) -> bool:
    """Whether it holds at every size. A plain `if` would tie the rule to the example's sizes."""
    return bool(statically_known_true(condition))


def at_any_size() -> AbstractContextManager[Any]:
    """For an op whose result has one formula at all sizes, though PyTorch looks at the example's to choose a kernel."""
    mode = active_fake_mode()
    return mode.shape_env.suppress_guards() if mode and mode.shape_env else nullcontext()


def channels_first(function: Callable[[Tensor], Tensor], x: Tensor, data_format: str) -> Tensor:
    """Applies a function that wants NCHW to a tensor that may be NHWC."""
    return function(x.movedim(-1, 1)).movedim(1, -1) if data_format.endswith("C") and x.ndim > 2 else function(x)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """A vector laid along the channels of `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 2))
