import re
from pathlib import Path

import workbench as wb

MANUAL = (Path(__file__).parents[2] / "docs" / "converters.md").read_text(encoding="utf-8")


def test_the_examples_run(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), {})
    assert "legendre_polynomial_p.n_scalar" in capsys.readouterr().out


def test_all_of_ops_is_listed():
    assert [name for name in wb.ops.__all__ if f"`{name}`" not in MANUAL] == []
