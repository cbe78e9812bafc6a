import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import workbench as wb

pytestmark = pytest.mark.gpu


def double(x):
    return (x * 2).cumsum(0)


@pytest.fixture(params=[None, {"x": {0: (1, 64, 128)}}], ids=["static", "dynamic"])
def engine(request):
    return wb.convert(double, torch.ones(64, 8), request.param).build()


def test_results_outlive_later_calls_and_follow_their_inputs(engine):
    x, kept = torch.zeros(64, 8, device="cuda"), []
    for turn in range(80):  # enough for graphs to be captured, replayed and dropped
        result = engine(x.fill_(turn))
        assert torch.equal(result, double(x))
        if turn % 2:
            kept.append((turn, result))
    assert all(result[0, 0] == 2 * turn for turn, result in kept)


def test_an_input_that_starts_at_an_odd_address(engine):
    x = torch.arange(513.0, device="cuda")[1:].reshape(64, 8)
    assert torch.equal(engine(x), double(x))


def test_threads_and_streams_share_an_engine(engine):
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream() if seed % 2 else torch.cuda.default_stream()):
            for turn in range(30):
                x = torch.zeros(64, 8, device="cuda")
                torch.cuda._sleep(200_000)  # an engine on another stream would read the zeros
                if not torch.equal(engine(x.add_(seed + turn)), double(x)):
                    return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_call_can_be_part_of_the_users_own_cuda_graph():
    x, graph = torch.ones(64, 8, device="cuda"), torch.cuda.CUDAGraph()
    engine, stream = wb.convert(double, x).build(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        engine(x)
    with torch.cuda.graph(graph, stream=stream):
        result = engine(x)
    x.fill_(3)
    graph.replay()
    assert torch.equal(result, double(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(64, 8), "is on cpu"),
        (lambda: torch.ones(64, 8, device="cuda").half(), "must be torch.float32"),
        (lambda: torch.ones(129, 8, device="cuda"), "has size 129"),
    ],
)
def test_a_wrong_input_is_named_and_the_engine_still_works(engine, make, message):
    with pytest.raises(wb.InputError, match=message):
        engine(make())
    assert engine(torch.ones(64, 8, device="cuda"))[-1, 0] == 128


def test_a_hundred_conversions_hold_no_gpu_memory():
    model, x = nn.Linear(512, 512).cuda(), torch.randn(4, 512, device="cuda")

    def allocated_after(count):
        for _ in range(count):
            wb.convert(model, x).build()(x)
        gc.collect()
        return torch.cuda.memory_allocated()

    assert allocated_after(2) == allocated_after(100)


def test_float32_stays_exact_with_warm_caches_and_after_a_float16_engine():
    code = """
import os, torch, workbench as wb
x = torch.randn(512, 512, device="cuda")
for y in (x.half(), x):
    result = wb.convert(lambda x: (x @ x).relu(), y).build()(y)
exact = (x.double() @ x.double()).relu()
print(float((result - exact).norm() / exact.norm()), os.environ.get("NVIDIA_TF32_OVERRIDE"))
"""
    for _ in ("cold", "warm"):
        error, variable = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        assert float(error) < 2e-5
        assert variable == "None"


def test_after_other_code_has_run_tensorrt_tf32_is_refused():
    code = """
import contextlib, os, torch, tensorrt_rtx, workbench as wb
from workbench.network import flavour
from workbench.runtime import startup
x = torch.randn(256, 256, device="cuda")
os.environ["WORKBENCH_CACHE"] = os.devnull  # other code does not use our cache
ours, flavour.exact_fp32 = flavour.exact_fp32, contextlib.nullcontext
startup._product(torch.float32, x.device)([x])  # as other code would run it
flavour.exact_fp32 = ours
try:
    result = wb.convert(lambda x: x @ x, x).build()(x)
except wb.EngineError as error:
    print("refused" if "TF32" in str(error) else error)
else:
    exact = x.double() @ x.double()
    print("exact" if (result - exact).norm() < 2e-5 * exact.norm() else "rounded")
"""
    environment = {name: value for name, value in os.environ.items() if "TF32" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment).strip() in (
        "refused",
        "exact",
    )
