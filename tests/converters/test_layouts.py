import pytest
import torch

import workbench as wb
from tests.converters.side_by_side import check_all


def test_as_strided_reads_the_memory_behind_a_view(backend):
    functions = {
        "input": lambda x: x.as_strided((3, 2), (1, 5), 1),
        "transposed": lambda x: x.t().as_strided((3, 2), (1, 5)),
        "computed in another order": lambda x: (x.t() * 2).as_strided((3, 2), (1, 5)),
        "offset": lambda x: x[1:].as_strided((2, 2), (1, 3)),
        "outside the view": lambda x: (x + 1)[2:].as_strided((2, 2), (1, 3), 0),
    }
    check_all(functions, [torch.randn(4, 5)], backend)


def test_as_strided_refuses_an_example_that_is_a_view():
    with pytest.raises(wb.InputError, match="must be packed"):
        wb.open(lambda x: x.as_strided((2,), (1,), 0), torch.randn(8)[2:])


@pytest.mark.parametrize("view", [torch.randn(4, 4).t(), torch.randn(4, 8)[:, ::2], torch.randn(6, 4)[2:]])
def test_as_strided_refuses_a_call_with_a_view(view, tmp_path):
    def model(x):
        return (x * 2).as_strided((3, 2), (1, 5)) + x.as_strided((3, 2), (1, 5), 1)

    c = wb.convert(model, torch.randn(4, 4))
    engine = c.build()
    engine.save(tmp_path / "engine")
    for call in (c.emulate, engine, wb.load_engine(tmp_path / "engine")):
        with pytest.raises(wb.InputError, match="'x' must be packed"):
            call(view)
    packed = view.contiguous().clone()
    torch.testing.assert_close(c.emulate(packed), model(packed))
