"""What new users do to the workbench, and what their machines do. Limits and signals go to a process of its own."""

import gc
import gzip
import json
import multiprocessing
import os
import signal
import struct
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from workbench import lessons
from workbench.trace.schema import FORMAT, VERSION

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /proc")

SAVERS = {
    "model.trtrace": lambda c, path: c.save(path),
    "model.html": lambda c, path: c.save(path),
    "model.engine": lambda c, path: c.build().save(path),
    "model.plan": lambda c, path: c.build().save_plan(path),
    "repro.py": lambda c, path: c["linear"].repro(path),
}


def small(width=4):
    return nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU()).eval(), torch.randn(2, 4)


def exit_status(function, *args):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "torch._dynamo", "torch.export._trace", "workbench.conversion"])
    process = context.Process(target=function, args=args, daemon=True)
    process.start()
    process.join(300)
    return process.exitcode


def limit(kind, value):
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def memory(field):
    return int(Path("/proc/self/statm").read_text().split()[{"resident": 1, "data": 5}[field]]) * resource.getpagesize()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def save_until_killed(path):
    """Past the limit on a file's size, a write fails as on a full disk or, with the signal on, ends the process."""
    save, c = SAVERS[path.name], wb.convert(*small())
    c.build()
    before = contents(path.parent)
    limit(resource.RLIMIT_CORE, 0)
    limit(resource.RLIMIT_FSIZE, 200)
    with pytest.raises(wb.InputError, match=f"Cannot write .*{path.stem}"):
        save(c, path)
    assert contents(path.parent) == before
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    save(c, path)


@pytest.mark.parametrize("name", SAVERS)
def test_a_full_disk_or_a_kill_leaves_the_earlier_file_whole(name, tmp_path):
    c = wb.convert(*small(5))
    SAVERS[name](c, tmp_path / name)
    before = contents(tmp_path)
    assert exit_status(save_until_killed, tmp_path / name) == -signal.SIGXFSZ
    assert before.items() <= contents(tmp_path).items()


def read_in_a_gigabyte(folder):
    image = np.zeros((1, 1, 12, 12), "float32")
    readers = {".trtrace": wb.load, ".engine": wb.load_engine, ".json": lambda path: wb.convert(path, image)}
    limit(resource.RLIMIT_DATA, memory("data") + 2**30)
    for path in sorted(folder.iterdir()):
        if path.suffix in readers:
            with pytest.raises(wb.InputError, match=path.stem):
                readers[path.suffix](path)


def test_absurd_files_are_refused_under_a_memory_cap(tmp_path):
    head = json.dumps({"format": FORMAT, "version": VERSION})[:-1].encode() + b',"nodes":'
    tensor = json.dumps({"x": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}}).encode()
    strokes = lessons.course() / "data" / "strokes.json"
    files = {
        "bomb.trtrace": gzip.compress(bytes(2**20)) * 4096,
        "deep.trtrace": gzip.compress(head + b"[" * 10**6),
        "wide.trtrace": gzip.compress(head + b"[" + b"{}," * 4_900_000 + b"{}]}", 1),
        "header.engine": struct.pack("<Q", 2**60) + b"{}",
        "tensor.engine": struct.pack("<Q", len(tensor)) + tensor,
        "deep.json": b"[" * 10**6,
        "weight.json": strokes.read_bytes().replace(b"[8,1,3,3]", b"[80000,10000,3,3]"),
        "weight.pdiparams": strokes.with_suffix(".pdiparams").read_bytes(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    for name in ("vast.json", "vast.engine", "vast.trtrace"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(4 * 2**30)  # takes no room on the disk
    assert exit_status(read_in_a_gigabyte, tmp_path) == 0


def interrupt_builds():
    os.environ["WORKBENCH_CACHE_BYTES"] = "0"
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    model, x = small()
    c = wb.convert(model, x)
    c.variant(None).build()  # loads TensorRT
    start = time.perf_counter()
    whole = repr(c.variant(None).build())
    duration = time.perf_counter() - start
    for part in np.linspace(0.01, 1, 12):
        each = c.variant(None)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, part * duration)
            each.build()
            time.sleep(10 * duration + 1)  # a signal that is late comes here, and one that was swallowed never does
        assert repr(each.build()) == whole
        torch.testing.assert_close(each.emulate(x), model(x))


def test_an_interrupt_anywhere_in_a_build_is_heard_and_the_next_build_works():
    assert exit_status(interrupt_builds) == 0


def convert_a_hundred():
    for count in range(110):
        if count == 10:
            gc.collect()
            before = memory("resident")
        c = wb.convert(nn.Linear(512, 512), torch.randn(2, 512))  # 1 MB of weights
        c.build(), c.emulate(), c._repr_mimebundle_()
    gc.collect()
    assert memory("resident") - before < 25e6


def test_a_hundred_conversions_hold_no_host_memory():
    assert exit_status(convert_a_hundred) == 0


def test_cells_that_run_twice_or_out_of_order():
    model, x = small()
    c = wb.open(model, x)
    assert c.back() is None
    c.build(), c.build(), c.measure(), c.run(), c.retry()
    for _ in range(2):
        c.converter("aten.relu")(lambda x: -x)
        assert not c.diagnose().healthy
        c.run(until="linear")
        assert c.report is None and len(c.steps) == 1
    c.converter("aten.relu")(lambda x: wb.ops.maximum(x, 0))
    torch.testing.assert_close(c.emulate(x), model(x))
    with pytest.raises(wb.InputError, match="Every op is converted"):
        c.step()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model, x: wb.convert(lambda x: x if x.sum() > 0 else -x, x), r"x\.sum\(\) > 0(?s:.*)torch\.where"),
        (lambda model, x: wb.convert(model.train(), x), r"model\.eval\(\)"),
        (lambda model, x: wb.convert(model[0], x.double().numpy()), 'precision="fp32"'),
        (lambda model, x: wb.convert(model, x.to("meta")), "(same|different) device"),
        (lambda model, x: wb.convert(model, x).emulate(x.double()), "must be torch.float32"),
        (lambda model, x: wb.convert(model, {"inptu": x}), r"Did you mean 'input'\?"),
        (lambda model, x: wb.convert(model.state_dict(), x), "must be an nn.Module"),
        (lambda model, x: wb.convert(model), "needs example inputs"),
    ],
)
def test_a_first_mistake_is_explained(mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake(*small())
