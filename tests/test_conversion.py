import copy
import gc
import subprocess
import sys
import traceback
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from tests import custom_ops
from tests.support import assert_same, check
from workbench.converters.registry import EVERYWHERE


@torch.library.custom_op("conversion_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)


def chain(x):
    y = x.relu()
    z = y.roll(1, 0)
    return z.sigmoid() + y


def blocked(x):
    y = triple(x.relu())
    return triple(y.exp())


@pytest.fixture
def x():
    return torch.randn(3, 4)


@pytest.fixture
def everywhere(monkeypatch):
    monkeypatch.setattr(EVERYWHERE, "own", dict(EVERYWHERE.own))
    return wb.converter


def names(conversion):
    return [step.name for step in conversion.steps]


def test_a_step_knows_its_op_source_and_layers(x):
    c = wb.open(chain, x)
    assert c.steps == []
    c.step()
    step = c.step()
    assert (step.name, step.op, step.source.text) == ("roll", "aten.roll.default", "z = y.roll(1, 0)")
    assert step.source.file == __file__
    assert [(layer.type, layer.attributes["mode"]) for layer in step.layers] == [("Slice", "WRAP")]
    assert c["roll"] is step


def test_going_back_and_running_until(x):
    c = wb.open(chain, x).run(until="sigmoid")
    assert names(c) == ["relu", "roll", "sigmoid"]
    assert c.back().name == "sigmoid"
    assert names(c.run(until="relu")) == ["relu"]
    assert names(c.run(until="aten.sigmoid"))[-1] == "sigmoid"
    assert_same(c.emulate(x), chain(x))
    with pytest.raises(wb.InputError, match="Every op is converted"):
        c.step()
    assert wb.open(chain, x).back() is None


def test_run_stops_before_a_breakpoint_and_goes_on_from_it(x):
    c = wb.open(chain, x)
    c.breakpoints.add("sigmoid")
    assert names(c.run()) == ["relu", "roll"]
    assert c.run().done


@pytest.mark.parametrize(
    ("mistake", "suggestion"),
    [
        (lambda x: wb.convert(chain, x)["rol"], "'roll'"),
        (lambda x: wb.open(chain, x).run(until="sigmod"), "'sigmoid'"),
        (lambda x: wb.open(chain, x).converter("aten.topkk"), "'aten.topk'"),
        (lambda x: wb.open(chain, x, precision="fp61"), "'fp16'"),
        (lambda x: wb.open(chain, {"xx": x}), "'x'"),
        (lambda x: wb.open(chain, x, {"xx": {0: (1, 2, 4)}}), "'x'"),
    ],
)
def test_a_misspelt_name_suggests_the_nearest(x, mistake, suggestion):
    with pytest.raises(wb.InputError, match=f"Did you mean.*{suggestion}"):
        mistake(x)


def test_a_failure_names_the_op_and_line_lists_the_rest_and_keeps_the_steps(x):
    c = wb.open(blocked, x)
    assert [blocker.name for blocker in c.blockers] == ["triple", "triple_1"]
    assert c.steps == []
    with pytest.raises(wb.ConversionError) as caught:
        c.run()
    for part in ("conversion_tests.triple", "x=float32[3, 4]", "y = triple(x.relu())", "triple_1"):
        assert part in str(caught.value)
    assert (names(c), caught.value.step, c.failure.name) == (["relu"], "triple", "triple")


def test_tensorrts_refusal_comes_at_the_step_that_caused_it(x):
    c = wb.open(chain, x)
    c.converter("aten.roll")(lambda x, shifts, dims: wb.ops.emit("Unary", [x], x.dtype, x.shape, op="NOT"))
    with pytest.raises(wb.ConversionError, match=r"(?s)roll.*TensorRT refused the layer Unary.*must have type Bool"):
        c.run()
    assert names(c) == ["relu"]


def test_a_fault_that_only_the_build_finds_names_the_step(x):
    c = wb.open(chain, x)
    c.converter("aten.roll")(lambda x, shifts, dims: x.slice([1, 0], x.shape))
    with pytest.raises(wb.ConversionError, match=r"(?s)out of bounds.*z = y.roll\(1, 0\)"):
        c.build()


def test_a_converter_that_returns_the_wrong_shape_is_refused(x):
    c = wb.open(chain, x)
    c.converter("aten.relu")(lambda x: x[0])
    with pytest.raises(wb.ConversionError, match=r"gives float32\[3, 4\], and its converter returned float32\[4\]"):
        c.run()


def test_retry_goes_on_and_a_new_converter_redoes_only_its_steps(x):
    c = wb.open(blocked, x)
    with pytest.raises(wb.ConversionError):
        c.run()
    c.converter("conversion_tests::triple")(lambda x: x * 2)
    before = c.retry().steps
    c.converter("conversion_tests::triple")(lambda x: x + x + x)
    after = c.retry().steps
    assert [old is new for old, new in zip(before, after, strict=True)] == [True, False, True, False]
    assert after[1].previous_layers == before[1].layers
    assert_same(c.emulate(x), blocked(x))


def test_results_follow_a_replaced_converter_without_retry(x, backend):
    c = wb.convert(torch.relu, x)
    first = c.build()
    c.converter("aten.relu")(lambda x: -x)
    assert_same(c.build()(x.cuda()) if backend == "gpu" else c.emulate(x), -x)
    assert c.build().pipeline is not first.pipeline


def test_a_conversions_own_converter_comes_before_everybodys(x, everywhere):
    own, other = wb.open(torch.relu, x), wb.convert(torch.relu, x)
    own.converter("aten.relu")(lambda x: x + 1)
    everywhere("aten.relu")(lambda x: x + 2)
    assert_same((own.emulate(x), other.emulate(x)), (x + 1, x + 2))


@pytest.mark.parametrize("fallback", [False, True])
def test_an_exception_in_a_converter_ends_in_its_own_frame(x, fallback):
    c = wb.open(chain, x, fallback=fallback)

    @c.converter("aten.roll")
    def buggy(x, shifts, dims):
        return (x + 1).shape[7]

    with pytest.raises(wb.ConversionError, match="IndexError") as caught:
        c.run()
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "buggy"
    assert isinstance(caught.value.__cause__, IndexError)
    assert names(c) == ["relu"]


def test_an_interrupt_leaves_a_conversion_that_goes_on(x):
    c, interrupts = wb.open(chain, x), [KeyboardInterrupt()]

    @c.converter("aten.sigmoid")
    def interrupted(x):
        result = x.activation("SIGMOID")
        if interrupts:
            raise interrupts.pop()
        return result

    with pytest.raises(KeyboardInterrupt):
        c.run()
    assert names(c) == ["relu", "roll"]
    assert gc.isenabled()
    assert_same(c.emulate(x), chain(x))


def test_two_conversions_step_side_by_side(x):
    a, b = wb.open(chain, x), wb.open(chain, x, precision="fp16")
    while not a.done:
        a.step(), b.step()
    assert_same(a.emulate(x), chain(x))
    assert_same(b.emulate(x), chain(x), atol=3e-3, rtol=3e-3)


def test_a_conversion_follows_weights_that_are_loaded_later():
    model, x = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3)).eval(), torch.randn(2, 2, 4)
    c = wb.convert(model, x)
    c.build()
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()})
    assert_same(c.emulate(x), model(x).detach())


def test_a_step_outlives_its_conversion(x):
    step = wb.convert(chain, x)["roll"]
    gc.collect()
    assert "Slice" in step._repr_html_()


def test_a_first_converter_gets_help(x):
    c = wb.open(chain, x)
    c.converter(torch.relu)(lambda x: torch.relu(x))
    with pytest.raises(wb.ConversionError, match="use its methods and wb"):
        c.step()


def test_numpy_inputs_and_float64(x, backend):
    array = np.random.default_rng(0).normal(size=(3, 4))
    with pytest.raises(wb.ConversionError, match='float64; use precision="fp32"'):
        wb.convert(chain, array)
    assert_same(wb.convert(chain, x.numpy()).emulate(x.numpy()), chain(x))
    check(chain, torch.from_numpy(array), backend, precision="fp32", atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_precision_computes_as_the_cast_model_and_leaves_the_model_alone(precision, dtype):
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.ReLU(), nn.Linear(8, 2, bias=False))
    state, x = copy.deepcopy(model.state_dict()), torch.randn(4, 8)
    result = wb.convert(model, x, precision=precision).emulate(x)
    assert_same(dict(model.state_dict()), dict(state), atol=0, rtol=0)
    assert_same(result, model.to(dtype)(x.to(dtype)).float(), atol=0, rtol=0)


def test_an_explicit_cast_keeps_its_dtype(backend):
    check(lambda x: x.float().pow(2).mean(), torch.full((4,), 1024.0), backend, precision="fp16")


def test_a_conversion_is_freed_with_its_last_reference(x):
    model = nn.Linear(4, 4)
    c = wb.convert(model, x, precision="fp16")
    c.build()
    held = [weakref.ref(each) for each in (c, c.program, model, model.weight)]
    del c, model
    wb.convert(chain, x)  # PyTorch keeps its last export
    gc.collect()
    assert [each() for each in held] == [None] * 4


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"torch", "pandas", "tensorrt_rtx", "IPython"}
    code = f"import sys, workbench; workbench.load; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_op_named_output_shares_no_layer_name_with_the_results():
    conversion = wb.open(lambda x: custom_ops.output(x) + 1, torch.randn(4), precision="fp16")
    conversion.converter("testing.output.default")(lambda x: x + x)
    layers = conversion.run().network.layers
    assert len({layer.name for layer in layers}) == len(layers)
    assert layers[-1].step == conversion.program.graph.output_node().name
