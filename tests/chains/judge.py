"""Holds chains to eager PyTorch, many side by side in one engine. A batch splits only if it fails."""

import warnings

import torch

import workbench as wb
from tests.chains.chain import distance, tolerance
from tests.support import moved, runner


def verdicts(chains, backend):
    """For each chain, "right", or "refused", "failed" or "wrong" with the reason."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            return _run(chains, backend)
    except Exception as error:
        if len(chains) > 1:
            return verdicts(chains[: len(chains) // 2], backend) | verdicts(chains[len(chains) // 2 :], backend)
        is_refusal = isinstance(error, wb.WorkbenchError) and not str(error).startswith("TensorRT")
        return {chains[0]: f"{'refused' if is_refusal else 'failed'}: {error}"}


def _run(chains, backend):
    def side_by_side(inputs):
        return [chain(*each) for chain, each in zip(chains, inputs, strict=True)]

    dynamic = {"inputs": [[chain.dynamic] * 2 for chain in chains]} if any(each.dynamic for each in chains) else None
    run, device = runner(wb.convert(side_by_side, ([chain.calls[0] for chain in chains],), dynamic), backend)
    found = dict.fromkeys(chains, "right")
    for turn in (0, -1):
        inputs = [chain.calls[turn] for chain in chains]
        for chain, given, results in zip(chains, inputs, run(moved(inputs, device)), strict=True):
            values = chain.values(given)
            for position, ours in zip(chain.results, results, strict=True):
                if difference := _difference(ours.cpu(), values[position], tolerance(values)):
                    found[chain] = f"wrong: v{position} at {list(given[0].shape)} {difference}"
    return found


def _difference(ours, theirs, allowed):
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"is {ours.dtype}{list(ours.shape)}, for {theirs.dtype}{list(theirs.shape)}"
    off = distance(ours, theirs)
    return None if off <= allowed else f"is off by {off:.2g} of its largest element"
