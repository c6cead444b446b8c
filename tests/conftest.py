import gc
import logging
import os
import signal
import tempfile

import dask
import pytest
from hypothesis import settings

from dasktok.kernel import loading
from tests.support.servers import forget_real_accounts

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("browser", "buckets", "hub", "jobs", "conversations", "oracles", "slurm", "tokenizers")
]

WHOLE_FOLDERS = ("buckets", "engines", "releases", "tokenizers")
# These begin first, so that no process is left alone with one at the end. Some mostly wait, and others compute.
LONGEST = (
    *("clusters/test_slurm", "oracle", "releases", "tokenizers", "clusters/test_stalls", "buckets", "engines"),
    *("display/test_in_browser", "notebooks/test_notebooks", "survival/test_kills", "notebooks/test_jupyterlab"),
    *("stages/test_against_model", "stages/test_order", "workspace/test_resume", "clusters/test_srun"),
    "clusters/test_workers",
)

forget_real_accounts()

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("DASKTOK_")]:
    del os.environ[variable]

# The tests share a cache of tokenizers, which is not the developer's. The hub's downloads stay where they are.
os.environ.setdefault(
    "HF_HOME", os.path.join(os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")), "huggingface")
)
if "PYTEST_XDIST_WORKER" not in os.environ:
    # Small jobs take the fast engine only once it is compiled, and the developer's cache may have its code already.
    _code = bytes(loading.object_code())
    _cache = tempfile.TemporaryDirectory(prefix="dasktok-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name
    loading.object_code(lambda: _code)

# Dask's watch on itself takes a fifth of a core for each idle cluster. Variables also reach the processes of a test.
os.environ |= {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}
dask.config.refresh()

# Under `&` or nohup these are ignored, which the processes that tests signal would inherit. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--kill-points", type=int, default=8, metavar="N", help="how many runs the crash test kills")


def group_of(item):
    """Tests that share a slow set-up run in one process."""
    folder = item.path.parent.name
    return (
        "oracle"
        if "oracle" in item.fixturenames
        else folder
        if folder in WHOLE_FOLDERS
        else f"{folder}/{item.path.stem}"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if getattr(config.option, "loadgroup", False):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        items.sort(key=lambda item: [*LONGEST, group_of(item)].index(group_of(item)))


def pytest_collection_finish():
    """Every module is imported by now, and the collector need not look through them again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """So that no test meets the checkout's jobqueue.yaml, or a developer's dasktok.yaml."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_a_listening_caplog(caplog):
    """pytest shares this handler with Dask's logger, where a test's own LocalCluster may have left its level raised."""
    caplog.handler.setLevel(logging.NOTSET)
