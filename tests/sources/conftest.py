import pytest

from tests.sources import reading


@pytest.fixture
def warned(monkeypatch):
    """Gives the readers' warnings so far, as one text."""
    monkeypatch.setattr(reading, "WARNINGS", [])
    return lambda: "\n".join(reading.WARNINGS)
