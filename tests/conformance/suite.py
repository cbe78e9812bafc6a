"""Holds conversions to eager PyTorch on PyTorch's own OpInfo samples.

Many samples sit side by side in one export and one engine, each on its own inputs. A batch splits only if it fails.
"""

import contextlib
import functools
import random
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

import workbench as wb
from tests.support import moved

# Relative, and absolute as a share of the result's typical size.
TOLERANCE = {torch.float32: 5e-5, torch.float64: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_BATCH = 48


@functools.cache
def entries():
    # The import freezes PyTorch's backend flags, which other tests set.
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        from torch.testing._internal.common_methods_invocations import op_db
    return {entry.full_name: entry for entry in op_db}


@dataclass(eq=False)
class Sample:
    entry: str
    index: int
    function: Callable[..., list[Any]]
    tensors: list[torch.Tensor]
    text: str
    expected: list[Any]
    verdict: str = "right"  # or "refused", with a reason; "failed", after converting; "wrong", with no error at all
    reason: str = ""

    def judge(self, verdict, reason):
        self.verdict, self.reason = verdict, str(reason)


@contextlib.contextmanager
def _quiet():
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        yield


@_quiet()
def samples(name, dtype, limit=None):
    """All those that eager PyTorch runs, or a seeded choice of `limit`."""
    entry, dtype = entries()[name], getattr(torch, dtype)
    if dtype not in entry.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    listed = list(enumerate(entry.sample_inputs("cpu", dtype, set_seed=False)))
    if limit and len(listed) > limit:
        listed = random.Random(0).sample(listed, limit)
    found = []
    for index, given in listed:
        if name in ("sort", "argsort") and not given.args:  # or eager leaves the order of ties open
            given.kwargs["stable"] = True
        leaves, nesting = pytree.tree_flatten((given.input, given.args, given.kwargs))
        tensors = [leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor)]
        function = functools.partial(_call, entry, leaves, nesting)
        text = str(pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", nesting.unflatten(leaves)))
        with contextlib.suppress(Exception):
            found.append(Sample(name, index, function, tensors, text, function(*moved(tensors, "cpu"))))
    return found


def _call(entry, leaves, nesting, *tensors):
    rest = iter(tensors)
    first, args, kwargs = nesting.unflatten([next(rest) if isinstance(x, torch.Tensor) else x for x in leaves])
    return pytree.tree_leaves(entry.op(first, *args, **kwargs))


def judge(found, backends):
    """Gives each sample its verdict. The backends are "emulator", "build", which runs nothing, and "gpu"."""
    with _quiet():
        for start in range(0, len(found), _BATCH):
            _judge(found[start : start + _BATCH], backends)
    return found


def _judge(batch, backends):
    if not batch:
        return
    verdict = "refused"
    try:
        conversion, traced = _open(batch)
        if _refuse_blocked(conversion, traced):
            return _judge([sample for sample in traced if sample.verdict == "right"], backends)
        _ = conversion.network  # refuses a result of a dtype that TensorRT lacks
        verdict = "failed"
        inputs = [sample.tensors for sample in batch]
        results = {"emulator": conversion.emulate(moved(inputs, "cpu"))} if "emulator" in backends else {}
        engine = conversion.build() if {"build", "gpu"} & set(backends) else None
        if "gpu" in backends:
            results["gpu"] = pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, engine(moved(inputs, "cuda")))
    except Exception as error:
        if len(batch) == 1:
            return batch[0].judge(verdict if isinstance(error, wb.WorkbenchError) else "failed", error)
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            _judge([sample for sample in half if sample.verdict == "right"], backends)
        return
    for backend, outputs in results.items():
        for sample, actual in zip(traced, outputs, strict=True):
            if sample.verdict == "right" and (difference := _difference(sample, actual)):
                sample.judge("wrong", f"{backend}: {difference}")


def _open(batch):
    """The conversion, and the samples that export could trace."""
    traced = []

    def side_by_side(inputs):
        results = []
        for sample, tensors in zip(batch, inputs, strict=True):
            try:
                results.append(sample.function(*tensors))
                traced.append(sample)
            except Exception as error:
                sample.judge("refused", f"torch.export cannot trace it ({type(error).__name__})")
        return results

    return wb.open(side_by_side, ([sample.tensors for sample in batch],)), traced


def _refuse_blocked(conversion, traced):
    """Marks the samples whose results hang on an op that cannot convert. False if there is no such op."""
    reasons = {blocker.name: f"{blocker.op}: {blocker.reason}" for blocker in conversion.blockers}
    for node in conversion.program.ops:
        for operand in node.all_input_nodes:
            if operand.name in reasons:
                reasons.setdefault(node.name, reasons[operand.name])
    owners = [sample for sample in traced for _ in sample.expected]
    outputs = zip(owners, conversion.program.outputs, strict=False)
    blocked = {sample: reasons[node.name] for sample, node in outputs if getattr(node, "name", None) in reasons}
    if reasons and not blocked:  # only the new value of a mutated input is blocked
        conversion.finish()
    for sample, reason in blocked.items():
        sample.judge("refused", reason)
    return bool(blocked)


def _difference(sample, actual):
    """How the results differ from eager's, or None."""
    if len(actual) != len(sample.expected):
        return f"{len(actual)} results, for {len(sample.expected)}"
    for position, (ours, theirs) in enumerate(zip(actual, sample.expected, strict=True)):
        ours, theirs = (torch.as_tensor(float("nan") if x is None else x).cpu() for x in (ours, theirs))
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {position} is {ours.dtype}{list(ours.shape)}, for {theirs.dtype}{list(theirs.shape)}"
        if re.match(r"(new_)?empty", sample.entry):  # its values are undefined
            continue
        tolerance = TOLERANCE.get(theirs.dtype)
        off = ~_close(ours, theirs, tolerance)
        if off.any() and tolerance:
            off &= ~_close(ours, _in_float64(sample, position, theirs), tolerance)
        if off.any() and not (position == 1 and _names_equal_elements(sample, actual)):
            return (
                f"result {position} has {ours[off][:3].tolist()} for {theirs[off][:3].tolist()}, in {off.sum()} places"
            )
    return None


def _close(ours, theirs, tolerance):
    if tolerance is None:
        return ours == theirs
    finite = theirs[theirs.isfinite()].abs().double()
    typical = max(float(finite.median()), 1) if len(finite) else 1
    return torch.isclose(ours.double(), theirs.double(), tolerance, tolerance * typical, equal_nan=True)


def _in_float64(sample, position, theirs):
    """Eager rounds between the steps of an op. To be nearer to the true value than that is no fault."""
    with contextlib.suppress(Exception):
        exact = sample.function(*(x.double() if x.is_floating_point() else x.clone() for x in sample.tensors))
        return exact[position].to(theirs.dtype).reshape(theirs.shape)
    return theirs


def _names_equal_elements(sample, actual):
    """These ops may give the position of any one of several equal elements."""
    if sample.entry not in ("topk", "kthvalue", "median", "nanmedian", "mode"):
        return False
    (values, positions), x = actual, sample.tensors[0]
    for axis in range(x.ndim):
        with contextlib.suppress(RuntimeError):
            index = positions if positions.ndim == x.ndim else positions.unsqueeze(axis)
            distinct = index.sort(axis).values.diff(dim=axis).all()
            if distinct and torch.equal(x.gather(axis, index).reshape(values.shape), values):
                return True
    return False
