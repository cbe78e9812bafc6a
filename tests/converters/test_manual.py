from pathlib import Path

import workbench as wb

MANUAL = (Path(__file__).parents[2] / "docs" / "converters.md").read_text(encoding="utf-8")


def test_all_of_ops_is_listed():
    assert [name for name in wb.ops.__all__ if f"`{name}`" not in MANUAL] == []
