"""Checks many functions of the same inputs in one engine, and names those that differ."""

import torch

import workbench as wb
from tests.support import assert_same, moved, runner


def check_all(functions, inputs, backend, dynamic=None, others=(), **tolerance):
    """`dynamic` has a dict of ranges for each input."""

    def model(given):
        return {name: function(*given) for name, function in functions.items()}

    conversion = wb.convert(model, (list(inputs),), dynamic and {"given": list(dynamic)})
    run, device = runner(conversion, backend)
    differences = []
    for given in (inputs, *others):
        actual = run(moved(list(given), device))
        with torch.no_grad():
            expected = model(moved(given, "cpu"))
        for name in functions:
            try:
                assert_same(actual[name], expected[name], **tolerance)
            except AssertionError as error:
                differences.append(f"{name} at {[list(x.shape) for x in given]}: {' '.join(str(error).split())}")
    assert not differences, "\n".join(differences)
    return conversion
