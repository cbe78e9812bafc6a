"""How long region queries take on whole models, with random weights. Needs no GPU.

python benchmarks/regions.py [resnet50] [bert] [gpt2] [swin]

Times are CPU time, summed over threads. Each query asks about another random place, and reads the input's mask.
"""

import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

import workbench as wb

QUERIES = 15
IMAGE = {"pixel_values": torch.randn(1, 3, 224, 224)}
MODELS: dict[str, Callable[[], tuple[torch.nn.Module, dict[str, torch.Tensor]]]] = {
    "resnet50": lambda: (hf.ResNetModel(hf.ResNetConfig()), IMAGE),
    "bert": lambda: (hf.BertModel(hf.BertConfig()), {"input_ids": torch.randint(999, (1, 128))}),
    "gpt2": lambda: (
        hf.GPT2Model(hf.GPT2Config(use_cache=False, attn_implementation="eager")),
        {"input_ids": torch.randint(999, (1, 128))},
    ),
    "swin": lambda: (hf.SwinModel(hf.SwinConfig()), IMAGE),
}


def milliseconds(query: Any, name: str, index: Any, wanted: str) -> float:
    start = time.process_time()
    query(name, index)[wanted].mask  # noqa: B018
    return 1000 * (time.process_time() - start)


def main(names: list[str]) -> None:
    rng = random.Random(0)
    print("model | ops | first query | needs: median, worst | affects: median, worst")
    for name in names:
        model, inputs = MODELS[name]()
        c, [given] = wb.open(model.eval(), inputs), inputs
        row = [name, str(len(c.program.ops)), f"{milliseconds(c.region, 'output', ..., given):.0f} ms"]
        for query, start, end in ((c.region, "output", given), (c.affected, given, "output")):
            shape = query(start)[start].tensor_shape
            times = [milliseconds(query, start, tuple(map(rng.randrange, shape)), end) for _ in range(QUERIES)]
            row.append(f"{statistics.median(times):.0f} ms, {max(times):.0f} ms")
        print(" | ".join(row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
