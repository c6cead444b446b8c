import os

import pytest

pytest_plugins = ["tests.support.jobs", "tests.support.hub", "tests.support.oracles", "tests.support.slurm"]

for variable in [name for name in os.environ if name.startswith("DASKTOK_")]:
    del os.environ[variable]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """So that no test meets the checkout's jobqueue.yaml, or a developer's dasktok.yaml."""
    monkeypatch.chdir(tmp_path)
