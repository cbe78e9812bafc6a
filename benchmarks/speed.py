"""Times the workbench beside Torch-TensorRT, the ONNX route and Polygraphy, on a GPU: `python -m benchmarks.speed`.

Every job runs in a process of its own, forked before any GPU work, with empty caches unless it measures warm ones.
"""

import argparse
import atexit
import fcntl
import gc
import json
import math
import multiprocessing
import multiprocessing.connection
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import torch

from benchmarks import models, routes

UNTUNED = ("convnext_tiny", "efficientnet_b0", "t5")
ROUTES = {route.name: route for route in (routes.Workbench, routes.TorchTensorRT, routes.Onnx)}
ORDERING = {
    "roll": lambda x: x.roll((3, -5), (0, 1)),
    "argmax": lambda x: x.argmax(),
    "argmin": lambda x: x.argmin(1),
    "topk": lambda x: x.topk(8, 1),
    "sort": lambda x: x.sort(1),
}
ORDERING_SIZES = {"small": (16, 64), "large": (4096, 2048)}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def seconds(work):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def milliseconds(call, folder, calls=50):
    """The median over five rounds of back-to-back calls. Lanes take turns."""
    with (folder.parent / "timing.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rounds = [seconds(lambda: [call() is None for _ in range(calls)])[0] for _ in range(6)]
    return statistics.median(rounds[1:]) / calls * 1e3


def prepare(name, batch):
    """The float16 model and its input, and a function that gives a result's error against float32."""
    model, x = models.load(name, batch)
    model, x = model.cuda(), x.cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = model(x)
    return *routes.halved(model, x), lambda result: float((result.float() - exact).norm() / exact.norm())


def first_result(route, model, x):
    def work():
        engine = route.compile(model, x)
        return engine, engine(x)

    elapsed, (engine, result) = seconds(work)
    return elapsed, engine, result


def latencies(route, engine, x, folder):
    graphed = route.graphed(engine, x)
    return {"ms": milliseconds(lambda: engine(x), folder), "graph_ms": milliseconds(graphed, folder)}


def cold(route, folder, name):
    model, x, error = prepare(name, 8)
    elapsed, engine, result = first_result(route, model, x)
    yield {
        "first_s": elapsed,
        "error": error(result),
        "eager_error": error(model(x)),
        **latencies(route, engine, x, folder),
    }
    del engine
    gc.collect()  # Torch-TensorRT writes its kernel cache here
    if hasattr(route, "edit") and name in models.TUNED_ON:
        yield {"edit_s": seconds(lambda: route.edit(model, x)(x))[0]}


def warm(route, folder, name):
    model, x, _ = prepare(name, 8)
    yield {"warm_s": first_result(route, model, x)[0]}


def batch1(route, folder, name):
    model, x, _ = prepare(name, 1)
    yield {f"batch1_{key}": value for key, value in latencies(route, route.compile(model, x), x, folder).items()}


def small_ops(route, folder, _):
    x = torch.randn(64, device="cuda")
    engine = route.compile(Function(torch.relu), x)
    yield {"call_us": milliseconds(lambda: engine(x), folder, 500) * 1e3}
    for op, function in ORDERING.items():
        for size, shape in ORDERING_SIZES.items():
            x = torch.randn(shape, device="cuda")
            try:
                engine = route.compile(Function(function), x)
            except Exception as error:  # the other ops still count
                print(f"{route.name} cannot convert {op}: {error}", flush=True)
                continue
            yield {f"{op}_{size}_us": milliseconds(lambda engine=engine, x=x: engine(x), folder, 10) * 1e3}


def report(route, folder, name):
    """From the module to every op's error."""
    model, x, _ = prepare(name, 8)
    if isinstance(route, routes.Workbench):
        yield {"report_s": seconds(lambda: route.convert(model, x).measure(progress=False))[0]}
        return
    marks = ["--trt-outputs", "mark", "all", "--onnx-outputs", "mark", "all"]
    start = time.perf_counter()
    path = routes.export_onnx(model, x, folder)
    command = [
        sys.executable,
        "-c",
        "from polygraphy.tools import main; main()",
        "run",
        path,
        "--trt",
        "--onnxrt",
        *marks,
    ]
    limit = float(os.environ["POLYGRAPHY_LIMIT"])
    try:
        run = subprocess.run(
            command, env=os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}, capture_output=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        yield {"report_s": time.perf_counter() - start, "report_cut_off": True}
    else:
        if b"Accuracy Summary" not in run.stdout:
            raise RuntimeError((run.stdout + run.stderr)[-600:].decode(errors="replace"))
        yield {"report_s": time.perf_counter() - start, "report_lines": run.stdout.count(b"\n")}


def run_job(job, route_name, name, root, cores):
    folder = root / f"{route_name}-{name}{'-report' * (job is report)}"
    folder.mkdir(exist_ok=True)
    os.sched_setaffinity(0, cores)
    os.environ["CUDA_CACHE_PATH"] = str(folder / "driver")
    torch.set_num_threads(len(cores))
    warnings.simplefilter("ignore")
    with (root / "results.jsonl").open("a", buffering=1) as results, torch.no_grad():
        try:
            for found in job(ROUTES[route_name](folder), folder, name):
                results.write(json.dumps({"route": route_name, "model": name, **found}) + "\n")
        except Exception:
            print(f"{job.__name__} {route_name} {name} failed:\n{traceback.format_exc(-3)[-900:]}", flush=True)
    atexit._run_exitfuncs()  # a forked process skips them, and Torch-TensorRT saves caches there


def chains(names, route_names, only):
    """Jobs that must run one after the other. Polygraphy's, the longest, come first."""
    found = [
        [(report, route, name)] for route in ("onnx", "workbench") for name in ("bert", "resnet50") if name in names
    ]
    found += [[(small_ops, route, "ops")] for route in ("torch-tensorrt", "workbench")]
    for name in names:
        for route in reversed(route_names):
            jobs = (cold, warm, batch1) if route != "onnx" and name in models.TUNED_ON else (cold,)
            found.append([(job, route, name) for job in jobs])
    kept = ([job for job in chain if job[0].__name__ in only and job[1] in route_names] for chain in found)
    return [chain for chain in kept if chain]


def run_lanes(waiting, lanes, root):
    """Forks from one thread only, since forks that overlap fail."""
    cores = sorted(os.sched_getaffinity(0))
    width = len(cores) // lanes
    idle = [([], cores[i * width : (i + 1) * width]) for i in range(lanes)]
    running = {}
    while idle or running:
        for chain, mine in idle:
            if chain := chain or (waiting and waiting.pop(0)):
                process = multiprocessing.get_context("fork").Process(target=run_job, args=(*chain[0], root, mine))
                process.start()
                running[process.sentinel] = process, chain[1:], mine
        ended = multiprocessing.connection.wait(list(running)) if running else []
        idle = [running.pop(sentinel)[1:] for sentinel in ended]


def summarise(path):
    table = {}
    for line in path.read_text().splitlines():
        row = json.loads(line)
        route, model = row.pop("route"), row.pop("model")
        for key, value in row.items():
            table.setdefault((key, model), {})[route] = value
    print(f"{'':32}" + "".join(f"{name:>16}" for name in ROUTES) + f"{'best peer / ours':>18}")
    for (key, model), values in sorted(table.items()):
        peers = [value for route, value in values.items() if route != "workbench" and value]
        ratio = min(peers) / values["workbench"] if peers and values.get("workbench") else math.nan
        cells = "".join(f"{values[name]:16.4g}" if values.get(name) else f"{'':16}" for name in ROUTES)
        print(f"{key + ' ' + model:32}{cells}{ratio:18.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=[*models.TUNED_ON, *UNTUNED])
    parser.add_argument("--routes", nargs="+", default=list(ROUTES), choices=ROUTES)
    parser.add_argument("--jobs", nargs="+", default=["cold", "warm", "batch1", "small_ops", "report"])
    parser.add_argument("--lanes", type=int, default=1, help="jobs at a time, each on its own share of the cores")
    parser.add_argument("--polygraphy-limit", default="600", help="seconds after which Polygraphy is cut off")
    parser.add_argument("--results", type=Path, help="a new file that gets each result as a line of JSON, as it comes")
    options = parser.parse_args()
    os.environ["POLYGRAPHY_LIMIT"] = options.polygraphy_limit
    models.import_libraries()
    root = Path(tempfile.mkdtemp())  # a TemporaryDirectory would go with the first job's exit handlers
    try:
        if options.results:
            options.results.touch(exist_ok=False)
            (root / "results.jsonl").symlink_to(options.results.resolve())
        run_lanes(chains(options.models, options.routes, options.jobs), options.lanes, root)
        summarise(root / "results.jsonl")
    finally:
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
