"""How well `c.diagnose()` finds faults, and whether it leaves healthy models alone. It needs no GPU.

python -m benchmarks.faults planted    # seeded faults, each in one op of a real architecture
python -m benchmarks.faults healthy    # every architecture of tests/zoo.py, in three precisions
"""

import argparse
import random
from collections import Counter

import torch

import workbench as wb
from tests import zoo
from workbench.converters.registry import EVERYWHERE
from workbench.graph.program import op_name
from workbench.measure.distance import error
from workbench.network import block
from workbench.steps import arguments

ARCHITECTURES = ("unet", "vit", "swin_v2", "segformer", "bert", "gpt2", "t5", "llama")
PRECISIONS = ("fp32", "fp16", "bf16")


def wrong_axis(names, args):
    """An axis argument, or else the op reads its input with the last two axes mixed up."""
    at = next((i for i, name in enumerate(names) if name in ("dim", "dims", "dim0")), None)
    if at is None:
        args[0] = args[0].transpose(-1, -2).reshape(args[0].shape)
        return
    axis, rank = args[at], (args[0][0] if isinstance(args[0], list) else args[0]).rank
    if isinstance(axis, int):
        args[at] = (axis - 1) % rank
    else:  # a permutation has two axes swapped, and a reduction its first one moved
        args[at] = [*axis[:-2], axis[-1], axis[-2]] if len(axis) > 1 else [(axis[0] - 1) % rank]


def off_by_one(names, args):
    """An index or a bound, or else the op reads its input one element late."""
    at = next((i for i, name in enumerate(names) if name in ("index", "shifts") and not _is_tensor(args[i])), None)
    if at is None:
        at = names.index("indices") if "indices" in names and _is_tensor(args[1]) else 0
        x = args[at]
        args[at] = x.slice([0] * (x.rank - 1) + [1], x.shape, mode="wrap")
    else:
        args[at] = args[at] + 1 if isinstance(args[at], int) else [each + 1 for each in args[at]]


def swapped_operands(names, args):
    if isinstance(args[0], list):
        args[0] = args[0][::-1]
        return
    tensors = [i for i, each in enumerate(args) if _is_tensor(each)]
    a, b = next((a, b) for a in tensors for b in tensors if a < b and args[a].shape == args[b].shape)
    args[a], args[b] = args[b], args[a]


def scale(names, args):
    return lambda result: result * 1.02 if result.is_float else None


def lost_cast(names, args):
    """A value is left in a narrower type than the op computes in."""
    narrower = {torch.float32: torch.float16}.get(args[0].dtype, torch.int32)
    args[0] = args[0].to(narrower).to(args[0].dtype)


FAULTS = (wrong_axis, off_by_one, swapped_operands, scale, lost_cast)


def _is_tensor(value):
    return isinstance(value, wb.Tensor)


def plant(c, node, fault):
    """A converter for the node's op that is right everywhere but at that node."""
    healthy = EVERYWHERE.find(op_name(node.target)).function
    names = [each.name for each in node.target._schema.arguments]

    def faulty(*args, **kwargs):
        args = [list(each) if isinstance(each, list | tuple) else each for each in args]
        after = fault(names[: len(args)], args) if block.current().step == node.name else None
        result = arguments.call(healthy, node.target, args, kwargs)
        return after(result) if after else result

    c.converter(node.target)(faulty)


def planted(names, each, seed):
    """Yields, for each fault that converts and changes the output, its description and whether it ranked first."""
    for name in names:
        model, inputs, *_ = zoo.load(name)
        base, chance = wb.open(model, inputs), random.Random(f"{name} {seed}")
        nodes = [s.node for s in base.variant("fp32").finish().steps if s.layers and s.converter and not s.substeps]
        for number in range(each):
            fault, precision = FAULTS[number % len(FAULTS)], PRECISIONS[number % len(PRECISIONS)]
            for node in chance.sample(nodes, len(nodes)):
                plant(c := base.variant(precision), node, fault)
                try:
                    outputs = _outputs(c.finish())
                    # A replaced converter is never folded, which can change the rounding with no fault at all.
                    plant(control := base.variant(precision), node, lambda names, args: None)
                    change = error(outputs, _outputs(control))
                except wb.ConversionError:  # it does not fit this op, or gives a shape that is refused at once
                    continue
                except wb.EngineError:
                    change = float("inf")
                if change:
                    first = next(iter(c.diagnose(progress=False).suspects["step"]), "nothing")
                    text = f"{name} {precision} {fault.__name__} in {node.name}, output moved by {change:.1e}: {first}"
                    yield fault.__name__, text, first == node.name
                    break


def _outputs(c):
    return torch.utils._pytree.tree_leaves(c.emulate())


def healthy(names):
    for name in names:
        model, inputs, dynamic, _ = zoo.load(name)
        base = wb.open(model, inputs, dynamic)
        for precision in PRECISIONS:
            try:
                diagnosis = base.variant(precision).diagnose(progress=False)
            except wb.ConversionError as failure:
                yield precision, f"{name} {precision} does not convert: {failure}", False
            else:
                yield precision, f"{name} {precision}: {diagnosis.verdict}", diagnosis.healthy


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["planted", "healthy"])
    parser.add_argument("names", nargs="*", help="architectures from tests/zoo.py")
    parser.add_argument("--each", type=int, default=15, help="faults in each architecture")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.what == "planted":
        results = planted(given.names or ARCHITECTURES, given.each, given.seed)
    else:
        results = healthy(given.names or [name for name in zoo.ZOO if not zoo.missing(name)])
    tried, right = Counter(), Counter()
    for kind, text, is_right in results:
        print("ok  " if is_right else "MISS", text, flush=True)
        tried[kind] += 1
        right[kind] += is_right
    print(*(f"{kind}: {right[kind]} of {tried[kind]}" for kind in tried), sep="\n")
    print(f"in all: {right.total()} of {tried.total()}")


if __name__ == "__main__":
    main()
