import math

import pytest
import torch
from torch import nn

import workbench as wb
from workbench.measure import kernels, memory
from workbench.measure.distance import error, extent
from workbench.measure.op_errors import OpErrors
from workbench.measure.reference import Reference
from workbench.measure.running import emulated


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def net():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4)).eval()


def test_a_fault_is_local_to_its_op_and_accumulates_after_it():
    c = wb.open(net(), torch.randn(8, 16))
    c.converter("aten.relu")(lambda x: x.activation("RELU") * 1.02)
    ops = c.measure().ops.set_index("step")
    assert ops["local_error"]["relu"] == pytest.approx(0.02, rel=1e-3)
    assert ops["local_error"].drop("relu").max() < 1e-6
    assert ops["error"]["linear"] < 1e-6 < 1e-3 < ops["error"]["linear_2"]
    assert c.report.output_error == ops["error"]["linear_2"]


def test_without_a_gpu_errors_are_labelled_and_latency_is_absent():
    model, x = net(), torch.randn(8, 16)
    calls = []
    report = wb.open(model, x, precision="fp16").measure(progress=lambda *args: calls.append(args))
    assert report.emulated and report.latency_ms is None and report.kernels.empty
    assert "emulated" in repr(report) and "needs an NVIDIA GPU" in repr(report)
    assert report.ops["group_ms"].isna().all()
    assert report.ops["local_error"][1] == 0 < report.ops["local_error"][0] < 1e-3
    assert report.ops["max"].iloc[-1] == pytest.approx(model(x).max().item(), rel=1e-2)
    assert [done for done, *_ in calls] == sorted(done for done, *_ in calls) and calls[-1][0] == 10


def test_overflow_is_counted_and_survives_a_trace(tmp_path):
    c = wb.convert(lambda x: (x * x).sqrt(), torch.tensor([1.0, 300.0, 400.0]), precision="fp16")
    row = c.measure().ops.iloc[0]
    assert (row["nonfinite"], row["max"], row["error"]) == (2, 1.0, math.inf)
    c.save(tmp_path / "m.trtrace")
    assert wb.load(tmp_path / "m.trtrace").report.ops.equals(c.report.ops)


def test_other_inputs_sizes_from_data_and_several_results():
    def model(x):
        return x[x > 0].exp().sum() * x.shape[0], x.topk(2)

    c = wb.convert(model, torch.randn(9), {"x": {0: (2, 9, 20)}})
    report = c.measure(torch.arange(20.0) / 10)
    assert report.ops["error"].max() < 1e-6 and report.ops["local_error"].max() < 1e-6
    assert report.ops.set_index("step")["max"]["topk"] == 19
    with pytest.raises(wb.InputError, match="outside its range"):
        c.measure(torch.randn(21))


def test_a_derivative_is_measured():
    assert wb.vjp(wb.convert(net(), torch.randn(8, 16))).measure().output_error < 1e-5


def test_an_interrupt_leaves_the_conversion_as_it_was():
    def interrupt(done, total, label):
        if done == 3:
            raise KeyboardInterrupt

    c = wb.convert(net(), torch.randn(8, 16))
    before = c.measure()
    with pytest.raises(KeyboardInterrupt):
        c.measure(progress=interrupt)
    assert c.report is before and c.measure().data == before.data


@pytest.mark.parametrize("budget", [0, 30_000, 10**9])
def test_chunks_of_any_size_give_the_same_errors(budget):
    model = net()
    c = wb.convert(lambda x: model(x) + x[:, :4].sort().values, torch.randn(8, 16), precision="bf16")
    footprint = memory.Footprint(c.program, c.steps, {})
    chunks = footprint.chunks(budget and footprint.floor + budget // 3)
    assert [step for chunk in chunks for step in chunk] == c.steps and (len(chunks) == 1) == (budget == 10**9)
    cpu = torch.device("cpu")
    errors = OpErrors(Reference(c.program, c.program.examples, cpu), lambda network: emulated(network, cpu))
    for chunk in chunks:
        list(errors.measure(chunk))
    assert errors.ops == c.measure().data["ops"]


def test_memory_is_read_as_people_write_it():
    assert [memory.parse(each) for each in ("4GB", "1.5 GiB", "512m", 1000, 2e9)] == [4e9, 1.5 * 2**30, 512e6, 1e3, 2e9]
    for bad in ("lots", -1, 0, "4 TB of it"):
        with pytest.raises(wb.InputError, match="memory"):
            memory.parse(bad)


def test_masks_and_shared_infinities_hide_nothing():
    reference = torch.tensor([1.0, -3e38, math.inf, math.nan], dtype=torch.float64)
    assert error(torch.tensor([1.0, -65504, math.inf, math.nan]).half(), reference) == 0
    assert error(torch.tensor([1.5, -3e38, math.inf, math.nan]), reference) == 0.5
    assert error(torch.tensor([-math.inf]), torch.tensor([-1e5])) == math.inf
    assert error(torch.tensor([-2e5]), torch.tensor([-1e5])) == 1
    assert error(torch.tensor([2**60, 1]), torch.tensor([2**60 + 1, 1])) == 0.5
    assert (extent(reference).high, extent(reference).nonfinite) == (1, 2)


def test_kernels_get_their_ops_by_name_and_by_position():
    def layer(kind, tactic, *ops):
        return {"LayerType": kind, "TacticName": tactic, "Metadata": "\x1f".join(ops)}

    layers = [
        layer("kgen", "Cast_0x1", "a"),
        layer("signal", ""),
        layer("gemm", "stub", "c", "b"),
        layer("gemm", "stub", "d"),
        layer("kgen", "Move_0x2"),
        layer("gemm", "stub", "d"),
        layer("gemm", "stub", "e"),
        layer("kgen", "Cast_0x1", "a", "output"),
    ]
    names = ["Cast_0x1", "Memset", "mm", "mm", "Move_0x9", "mm", "split", "mm", "Cast_0x1"]
    found = kernels.attribute([(name, 1.0) for name in names], layers)
    groups = kernels.group(found, {name: i for i, name in enumerate("abcde")})
    assert ["".join(each["ops"]) for each in found] == ["a", "", "bc", "d", "", "de", "de", "de", "a"]
    assert [("".join(each["ops"]), each["ms"]) for each in groups] == [("a", 2), ("bc", 1), ("d", 1), ("de", 3)]
