"""Export's failures, in the user's terms."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Sequence

from torch._subclasses.fake_tensor import DataDependentOutputException

from workbench.errors import InputError
from workbench.frontends import source_lines, state
from workbench.frontends.size_watch import SizeWatch


@contextlib.contextmanager
def explained(names: Sequence[str] = (), sizes: SizeWatch | None = None) -> Iterator[None]:
    """Around a call of export. `names` are those of the input tensors."""
    try:
        with _quiet():
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(error, names, sizes or SizeWatch())) from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Export logs and prints pages about a failure that it also raises, and warns of things that are not the user's."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* when there are global hooks on modules")
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            yield
        sys.stderr.write(printed.getvalue())
    finally:
        logging.disable(before)


def _explain(error: Exception, names: Sequence[str], sizes: SizeWatch) -> str:
    reason, line = str(error).strip().split("\n\n")[0], source_lines.from_error(error)
    for position, name in enumerate(names):
        reason = reason.replace(f"L['tensors'][{position}]", name).replace(f"inputs['tensors'][{position}]", name)
    if changed := re.match(r"Constant (?:model\.)?(\S+) is mutated", reason):
        what = "a tensor from outside its modules" if "lifted_tensor" in changed[1] else repr(changed[1])
        return f"The model changes {what} in place for its next call. {state.ADVICE}"
    if fixed := re.search(r"marked (\S+) as dynamic but your code specialized it to be a constant \((\d+)", reason):
        line = sizes.fixed_at
        reason = (
            f"It holds only where {fixed[1]} is {fixed[2]}, so that size cannot be dynamic. Look for len(x), "
            "int(size), a Python loop over the axis, or another input whose matching axis is not in `dynamic`."
        )
    elif "data-dependent" in reason.lower() or isinstance(error, DataDependentOutputException):
        reason = (
            "Python needs a tensor's value here, which is known only at run time. "
            "For a branch use torch.where or torch.cond, and for a number x.item() in place of int(x) or float(x)."
        )
    elif "found a fake tensor in the exported program" in reason:
        line, reason = None, "It uses a tensor whose making export does not see. For torch.autograd.grad, use wb.vjp."
    else:
        reason = f"{type(error).__name__}: {reason}"
    return f"torch.export could not trace the model{f' at {line}' if line else ''}\n{reason}"
