"""Worker processes on this machine."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from dasktok.clusters.base import WORKER_SETUP, Cluster, dashboard_link
from dasktok.units import counted


class Local(Cluster):
    def __init__(self, workers: int | None) -> None:
        super().__init__()
        # Both of Dask's limits respect the cgroup and the CPU affinity.
        self._workers = workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // 1_000_000_000))
        self._cluster: Any = None

    @property
    def size(self) -> int:
        return self._workers

    def describe(self) -> str:
        return f"local, {counted(self._workers, 'worker')}"

    def warm_up(self) -> None:
        if self._cluster is not None:
            return
        self._cleanup.enter_context(_main_not_imported_again())
        cluster = LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            processes=True,
            memory_limit=MEMORY_LIMIT // self._workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            preload=[WORKER_SETUP],
            silence_logs=logging.CRITICAL,
        )
        self._cluster = self._cleanup.enter_context(cluster)
        self._cluster.scale(self._workers)

    def request(self, tasks: int) -> None:
        self.warm_up()
        self.client = self._cleanup.enter_context(Client(self._cluster, set_as_default=False))
        self.dashboard = dashboard_link(self._cluster, "127.0.0.1")


@contextlib.contextmanager
def _main_not_imported_again() -> Iterator[None]:
    """A spawned worker imports the user's script, which would run the job again; not so a module named `__main__`."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
