"""Seconds from an nn.Module to its report or its diagnosis on a GPU, at fp16 and batch 8, with nothing cached.

python benchmarks/measuring.py measure:resnet50 measure:bert diagnose:bert
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import models
import torch

import workbench as wb


def run(job, traces=None):
    action, name = job.split(":")
    model, x = models.load(name)
    model, x = model.cuda(), x.cuda()
    with tempfile.TemporaryDirectory() as os.environ["WORKBENCH_CACHE"]:
        torch.cuda.synchronize()
        start = time.perf_counter()
        c = wb.convert(model, x, precision="fp16")
        converted = time.perf_counter()
        result = getattr(c, action)(progress=False)
        end = time.perf_counter()
    line = f"{job}: {end - start:.1f} s, of which {converted - start:.1f} s converting."
    if action == "measure":
        attributed = 1 - result.unattributed_ms / result.kernels["ms"].sum()
        line += f" {attributed:.1%} of kernel time is attributed."
    print(line, *result.summary(), sep="\n  ", flush=True)
    if traces:
        c.save(traces / f"{name}.trtrace")
    return c


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*(f"measure:{name}" for name in models.TUNED_ON), "diagnose:bert"])
    parser.add_argument("--traces", type=Path, help="a folder to save each trace in")
    arguments = parser.parse_args()
    models.import_libraries()
    for job in arguments.jobs:  # each in a process of its own, in which TensorRT and CUDA start afresh
        process = multiprocessing.get_context("fork").Process(target=run, args=(job, arguments.traces))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
