import copy
import json
import lzma
import random
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import workbench as wb
from tests import zoo
from tests.custom_ops import twist
from tests.support import assert_same, moved
from workbench.network import flavour
from workbench.runtime import engine_file

STORED = Path(__file__).with_name("version_1.engine.xz")  # of Everything, built with no GPU
Found = namedtuple("Found", "values count")


class Everything(nn.Module):
    """Nesting, a fixed argument, a guard, a split, a fallback and a buffer that changes."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, batch, scale=1.0):
        self.calls += 1
        x = twist(batch["x"].reshape(2, -1) + self.calls, scale)
        return {"found": Found(found := x[x > 2], found.shape[0]), "length": batch["x"].shape[0] * 3, "none": None}


def everything():
    dynamic = {"batch": {"x": {0: (4, 8, 64)}}}
    return wb.convert(Everything(), ({"x": torch.randn(8)}, -0.5), dynamic, fallback=True).build()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "everything.engine"
    everything().save(path)
    return path


def opened(path):
    with safetensors.safe_open(path, "pt") as file:
        header = file.metadata()
    return header, safetensors.torch.load(path.read_bytes())


def rewritten(path, source, change=lambda description: description, **entries):
    """With a checksum that fits."""
    header, tensors = opened(source)
    text = change(json.loads(header["description"]))
    text = text if isinstance(text, str) else json.dumps(text)
    header |= {"description": text, "checksum": engine_file.checksum(text, tensors)} | entries
    safetensors.torch.save_file(tensors, path, header)
    return path


def test_a_loaded_engine_is_the_one_that_was_saved(saved, tmp_path):
    ours, loaded = everything().signature, wb.load_engine(saved)
    for part in ("parameters", "leaves", "results", "guards", "mutated"):
        assert getattr(loaded.signature, part) == getattr(ours, part)
    assert ours.guards
    loaded.save(tmp_path / "again")
    assert opened(tmp_path / "again")[0] == opened(saved)[0]
    with pytest.raises(wb.InputError, match="holds only where"):
        loaded({"x": torch.randn(9)})


@pytest.mark.gpu
def test_a_loaded_engine_carries_on_from_its_state(tmp_path):
    model, engine = Everything(), everything()
    for size in (8, 64, 4):
        batch = {"x": torch.randn(size) * 9}
        assert_same(engine(moved(batch, "cuda"), -0.5), model(batch, -0.5))
        engine.save(tmp_path / "engine")
        engine = wb.load_engine(tmp_path / "engine")


@pytest.mark.gpu
def test_weights_outside_the_plan(tmp_path):
    model, x = nn.Linear(1024, 512).eval(), torch.randn(2, 1024)
    engine = wb.convert(model, x).build()
    assert engine.pipeline.plans[0].weights
    engine.save(tmp_path / "engine")
    assert_same(wb.load_engine(tmp_path / "engine")(x.cuda()), model(x).detach(), atol=1e-4, rtol=0)


NEW_PROCESS = """
import sys, torch, workbench as wb
engine = wb.load_engine(sys.argv[1])
empty = [torch.zeros(2, 2, 3, 16)] * engine.signature.results.num_leaves
result = engine.signature.results.unflatten(empty)
if torch.cuda.is_available():
    cache = engine.signature.parameters["past_key_values"].unflatten([x.cuda() for x in empty[1:]])
    result = engine(input_ids=torch.ones(2, 1, dtype=torch.int64).cuda(), past_key_values=cache)
    print(cache.get_seq_length(), result.logits.sum().item(), end=" ")
print(type(result).__name__, type(result.past_key_values).__name__)
"""


def test_a_hugging_face_model_in_a_new_process(backend, tmp_path):
    model, inputs, dynamic, _ = zoo.load("llama_with_cache")
    wb.convert(model, inputs, dynamic).build().save(tmp_path / "llama")
    command = [sys.executable, "-c", NEW_PROCESS, tmp_path / "llama"]
    printed = subprocess.run(command, capture_output=True, text=True, cwd=STORED.parents[2], check=True).stdout.split()
    assert printed[-2:] == ["CausalLMOutputWithPast", "DynamicCache"]
    if backend == "gpu":
        cache = type(inputs["past_key_values"])([(torch.zeros(2, 2, 3, 16),) * 2] * 2)
        expected = model(torch.ones(2, 1, dtype=torch.int64), past_key_values=cache).logits.sum().item()
        assert (printed[0], float(printed[1])) == ("4", pytest.approx(expected, abs=1e-3))


def test_the_stored_file_still_loads(monkeypatch, tmp_path):
    (path := tmp_path / "stored").write_bytes(lzma.decompress(STORED.read_bytes()))
    built_with = json.loads(opened(path)[0]["description"])["built_for"]["tensorrt"]
    monkeypatch.setattr(flavour, "version", lambda: built_with)
    engine = wb.load_engine(path)
    assert [getattr(stage, "type", "Plan") for stage in engine.pipeline.stages] == [
        "Plan", "PyTorch", "Plan", "ReadSize", "Plan"
    ]  # fmt: skip
    assert engine.signature.leaves[1].value == -0.5


def test_a_plain_plan(backend, tmp_path):
    model, x = nn.Linear(1024, 512).eval(), torch.randn(2, 1024).round()
    model.weight.data = model.weight.data.sign()  # small integers, which are exact in TF32 too
    assert wb.convert(model, x).build().save_plan(tmp_path / "plan") == ["output:0"]
    assert (tmp_path / "plan").stat().st_size > model.weight.nbytes
    if backend == "gpu":
        wb.convert(model, x).build()(x.cuda())  # first, or TensorRT would settle on TF32 for the tests that follow
        trt = flavour.tensorrt()
        runtime = trt.Runtime(flavour.logger())
        engine = runtime.deserialize_cuda_engine((tmp_path / "plan").read_bytes())
        context, given, result = engine.create_execution_context(), x.cuda(), torch.empty(2, 512, device="cuda")
        context.set_tensor_address("input", given.data_ptr())
        context.set_tensor_address("output:0", result.data_ptr())
        assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        assert_same(result, model(x).detach(), atol=1e-4, rtol=0)
        del context, engine, runtime


def test_a_split_engine_is_no_plain_plan(saved, tmp_path):
    with pytest.raises(wb.InputError, match="this has 3, with twist, index outside"):
        wb.load_engine(saved).save_plan(tmp_path / "plan")


def test_a_failed_save_keeps_the_old_file(saved, tmp_path, monkeypatch):
    def full_disk(tensors, path, header):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "engine").write_bytes(b"old")
    monkeypatch.setattr(safetensors.torch, "save_file", full_disk)
    with pytest.raises(wb.InputError, match="No space left"):
        wb.load_engine(saved).save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_files_that_are_no_engines(saved, tmp_path):
    whole, path = saved.read_bytes(), tmp_path / "bad"
    weights = safetensors.torch.save({"weight": torch.ones(2)})
    for data in (b"", b"text" * 9, b"\xff" * 99, weights, whole[:50], whole[:-1]):
        path.write_bytes(data)
        with pytest.raises(wb.InputError, match="bad is not an engine"):
            wb.load_engine(path)
    path.write_bytes(whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:])
    with pytest.raises(wb.InputError, match="checksum"):
        wb.load_engine(path)
    with pytest.raises(wb.InputError, match="no file"):
        wb.load_engine(tmp_path)


def test_newer_absurd_and_deep_files(saved, tmp_path):
    def replacing(old, new):
        return lambda description: json.dumps(description).replace(old, new)

    for message, change, entries in [
        ("version 2.*Upgrade", copy.copy, {"version": "2"}),
        ("nested too deeply", lambda _: "[" * 100_000, {}),
        ("over 16 MiB", lambda _: " " * (17 << 20), {}),
        ("expected int", replacing(" 64,", f" {10**30},"), {}),
        ("Import the code that defines it", replacing("testing.twist", "absent.twist"), {}),
        ("Import antigravity, which", replacing('"builtins"', '"antigravity"'), {}),
    ]:
        with pytest.raises(wb.InputError, match=message):
            wb.load_engine(rewritten(tmp_path / "bad", saved, change, **entries))
    assert "antigravity" not in sys.modules


def test_another_tensorrt_or_gpu_says_how_to_rebuild(saved, tmp_path, monkeypatch):
    here = engine_file.this_machine() | {"gpu": "NVIDIA H100", "capability": [9, 0]}
    monkeypatch.setattr(engine_file, "this_machine", lambda: here)
    for there, message in [
        ({"tensorrt": "tensorrt 8.6.1"}, "built with tensorrt 8.6.1, and this is tensorrt"),
        ({"gpu": "NVIDIA A10", "capability": [8, 6]}, "built for an NVIDIA A10, and this is an NVIDIA H100"),
    ]:
        path = rewritten(tmp_path / "other", saved, lambda found, there=there: found | {"built_for": here | there})
        with pytest.raises(wb.EngineError, match=f"{message}.*Build it again"):
            wb.load_engine(path)


def test_fuzzed_files_load_or_are_refused_clearly(saved, tmp_path):
    rng, whole, path = random.Random(0), saved.read_bytes(), tmp_path / "fuzzed"
    junk = [None, True, -1, 2**70, 0.5, "", "x", [], [[]], {}, {"slot": 9}, {"size": [[1, []]]}, {"torch": "load"}]

    def mutate(description):
        holder = description
        while True:
            key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
            if not holder[key] or not isinstance(holder[key], dict | list) or rng.random() < 0.15:
                break
            holder = holder[key]
        holder.pop(key) if rng.random() < 0.2 else holder.__setitem__(key, rng.choice(junk))
        return description

    refused = 0
    for attempt in range(600):
        if attempt % 4:
            rewritten(path, saved, mutate)
        else:
            at = rng.randrange(6000)
            path.write_bytes(whole[:at] + rng.randbytes(2) + whole[at + rng.randrange(4) :])
        try:
            assert repr(wb.load_engine(path)).startswith("Engine(")
        except (wb.InputError, wb.EngineError):
            refused += 1
    assert refused > 450
