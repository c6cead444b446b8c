import pytest


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("dasktok.stores.failures.FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture(params=["s3", "r2", "gs"])
def bucket(request):
    return request.getfixturevalue(request.param)
