"""What only real engines show. Faults of TensorRT's are planted by changing the layers on their way into a build."""

import dataclasses
import gc
import subprocess
import sys

import pytest
import torch
from torch import nn

import workbench as wb
from workbench.measure import memory, op_errors
from workbench.network.layers import Network
from workbench.runtime import plan

pytestmark = pytest.mark.gpu


def mlp(width=256, depth=3):
    return nn.Sequential(*(each for _ in range(depth) for each in (nn.Linear(width, width), nn.GELU()))).eval().cuda()


def chain(x):
    return ((x.sin() + 1).tanh() * 3).cos() - x


def corrupt_tanh(monkeypatch, only_when_fused):
    build = plan.build

    def faulty(network, *rest):
        tapped = {value.name for value in network.outputs.values()} if only_when_fused else ()
        layers = [
            dataclasses.replace(layer, attributes={"type": "SIGMOID"})
            if layer.attributes.get("type") == "TANH" and layer.outputs[0].name not in tapped
            else layer
            for layer in network.layers
        ]
        return build(Network(layers, network.outputs), *rest)

    monkeypatch.setattr(plan, "build", faulty)


def allocated():
    gc.collect()
    torch.cuda.synchronize()
    return torch.cuda.memory_allocated()


def test_a_dynamic_model_is_timed_and_its_errors_match_the_emulated_ones(monkeypatch):
    c = wb.convert(mlp(), torch.randn(64, 256).cuda(), {"input": {0: (1, 64, 128)}}, "fp16")
    report = c.measure(progress=False)
    assert not report.emulated and 0 < report.latency_ms < 50
    assert report.unattributed_ms < 0.5 * report.kernels["ms"].sum()
    assert report.ops["group"].notna().all()
    assert sum(g["ms"] for g in report.data["groups"]) + report.unattributed_ms == pytest.approx(
        report.kernels["ms"].sum()
    )
    assert c["linear_1"].check().ok and c.sweep(progress=False).healthy
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    emulated = c.measure(progress=False)
    for column in ("local_error", "error"):
        assert (report.ops[column] / emulated.ops[column]).between(0.3, 4).all()


def test_fallbacks_and_splits_show_their_cost():
    def model(x):
        y = torch.linalg.inv(x.exp() + 9 * torch.eye(8, device=x.device))
        return y[y > 0].sin()

    c = wb.convert(model, torch.randn(8, 8).cuda(), fallback=True)
    report = c.measure(progress=False)
    assert report.kernels.set_index("kernel").loc[["PyTorch", "ReadSize"], "ms"].gt(0).all()
    assert any("Left to PyTorch" in note and " ms" in note for note in report.data["notes"])
    assert report.output_error < 1e-4 and report.ops["local_error"].max() < 1e-4


def test_chunks_keep_to_the_budget_and_survive_a_full_gpu_and_an_interrupt(monkeypatch):
    c = wb.convert(mlp(depth=6), torch.randn(16384, 256).cuda(), precision="fp16")
    whole = c.measure(progress=False)
    with pytest.raises(wb.InputError, match="alone takes about"):
        c.measure(memory="1MB")
    budget = int(1.5 * memory.Footprint(c.program, c.steps, {}).floor)
    before = allocated()
    torch.cuda.reset_peak_memory_stats()
    chunked = c.measure(memory=budget, progress=False)
    assert torch.cuda.max_memory_allocated() - before < budget
    assert "chunks" in chunked.data["notes"][0]
    assert (chunked.ops["error"] / whole.ops["error"]).between(0.5, 2).all()

    measure = op_errors.OpErrors.measure

    def short_of_memory(self, steps):
        if len(steps) == len(c.steps):
            torch.empty(1 << 45, device="cuda")
        return measure(self, steps)

    def interrupt(done, total, label):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept:
        c.measure(progress=interrupt)
    assert kept.tb and allocated() <= before and c.report is chunked
    monkeypatch.setattr(op_errors.OpErrors, "measure", short_of_memory)
    assert "chunks" in c.measure(progress=False).data["notes"][0]
    monkeypatch.setattr(op_errors.OpErrors, "measure", lambda self, steps: torch.empty(1 << 45, device="cuda"))
    with pytest.raises(wb.EngineError, match="ran out of memory") as kept:
        c.measure(progress=False)
    assert allocated() <= before


def test_a_wrong_kernel_is_told_from_a_wrong_converter(monkeypatch):
    corrupt_tanh(monkeypatch, only_when_fused=False)
    c = wb.convert(chain, torch.randn(64, 64).cuda())
    assert c.diagnose(progress=False).suspects[["step", "cause"]].values.tolist() == [["tanh", "tensorrt"]]
    assert c["tanh"].check().cause == "tensorrt"


def test_a_fault_that_vanishes_when_tapped_is_narrowed(monkeypatch):
    corrupt_tanh(monkeypatch, only_when_fused=True)
    c = wb.convert(chain, torch.randn(64, 64).cuda())
    diagnosis = c.diagnose(progress=False)
    assert diagnosis.subgraph == ["tanh", "mul"] and diagnosis.suspects["cause"][0] == "tensorrt"
    assert c.measure(progress=False).data["tapping_changed_result"]


def test_latency_is_still_measured_where_a_tapped_engine_fails(monkeypatch):
    build = plan.build

    def picky(network, *rest):
        if len(network.outputs) > 1:
            raise wb.ConversionError("TensorRT could not build the engine")
        return build(network, *rest)

    monkeypatch.setattr(plan, "build", picky)
    report = wb.convert(chain, torch.randn(64, 64).cuda()).measure(progress=False)
    assert report.emulated and report.latency_ms > 0 and "tapped fails" in report.data["notes"][0]


def test_a_sweep_survives_an_index_outside_its_axis():
    inputs = torch.randn(8, 4).cuda(), torch.tensor([7]).cuda()
    swept = wb.convert(lambda x, rows: x[rows], inputs, {"x": {0: (2, 8, 9)}}).sweep(progress=False)
    assert swept.cases["status"].tolist() == ["skipped", "skipped", "ok", "ok"]


def test_an_overflow_is_named_and_repaired():
    model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256), nn.Linear(256, 256), nn.LayerNorm(256))
    model[1].weight.data *= 3e5
    c = wb.convert(model.eval().cuda(), x := torch.randn(64, 256).cuda(), precision="fp16")
    assert not c.build()(x).isfinite().all()
    diagnosis = c.diagnose(progress=False)
    assert diagnosis.suspects[["step", "cause"]].values.tolist()[0] == ["linear_1", "overflow"]
    assert diagnosis.data["errors_from"] == "gpu"
    fixed = c.fix_precision(1e-2)
    assert (fixed.build()(x) - model(x)).norm() < 1e-2 * model(x).norm()
    assert "linear" not in fixed.settings.precision.keep_fp32 and min(fixed.repair.latencies_ms) > 0


def test_a_repro_script_runs_its_engine(tmp_path):
    c = wb.open(chain, torch.randn(4, 8).cuda(), {"x": {0: (1, 4, 8)}})
    c.converter("aten.tanh")(lambda x: x.activation("SIGMOID"))
    script = c.run().repro(["add", "tanh"], tmp_path / "fault.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, "DIFFERS" in done.stdout, "emulated" in done.stdout) == (1, True, False), done.stderr
