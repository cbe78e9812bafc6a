import pytest

from workbench.runtime import plan


@pytest.fixture
def builds(monkeypatch):
    """Grows by one each time that TensorRT really builds."""
    made, serialize = [], plan.serialize
    monkeypatch.setattr(plan, "_WORTH_CACHING", 0)
    monkeypatch.setattr(plan, "serialize", lambda *args: made.append(1) or serialize(*args))
    return made
