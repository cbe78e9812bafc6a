"""The workbench's own costs, which need no GPU: `python -m benchmarks.overhead [--memory]`."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

import workbench as wb
from benchmarks import models


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_a_new_process(setup, statement):
    code = f"import time; {setup}; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def per_op(label, conversion):
    elapsed = seconds(conversion.run)
    print(f"convert {label}: {len(conversion.steps)} ops, {elapsed / len(conversion.steps) * 1e3:.2f} ms an op")


def chain(length):
    def function(x):
        for _ in range(length // 4):
            x = (x * 1.5 + x).tanh().roll(1, 0)
        return x

    return function


def speed():
    wb.convert(torch.relu, torch.ones(1))
    resnet = transformers.ResNetModel(transformers.ResNetConfig()).eval()
    per_op("resnet50", wb.open(resnet, torch.randn(8, 3, 224, 224), precision="fp16"))
    for name in ("gpt2", "vit", "t5", "bert"):
        per_op(name, c := wb.open(*models.load(name), precision="fp16"))
    with tempfile.TemporaryDirectory() as folder:
        c.save(path := Path(folder) / "bert.trtrace")
        print(f"open BERT's trace: {in_a_new_process('import workbench as wb', f'wb.load({str(path)!r})'):.3f} s")
    moves = [seconds(move) for move in (c.back, c.step) for _ in c.program.ops]
    print(f"step and back in BERT: median {statistics.median(moves) * 1e3:.2f} ms, worst {max(moves) * 1e3:.1f} ms")
    print(f"import workbench: {in_a_new_process('pass', 'import workbench'):.3f} s")
    for length in (500, 5_000, 20_000):
        per_op("a chain", wb.open(chain(length), torch.ones(4, 4)))


def memory():
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(vocab_size=128256, tie_word_embeddings=True, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    weights = sum(each.nbytes for each in model.parameters())
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    elapsed = seconds(lambda: wb.convert(model, torch.randint(0, 1000, (1, 128))).build())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(f"Llama with {weights / 1e9:.2f} GB of weights: {elapsed:.1f} s, peak {peak / weights:.2f} times its weights")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="convert and build a 1B-parameter Llama instead")
    memory() if parser.parse_args().memory else speed()
