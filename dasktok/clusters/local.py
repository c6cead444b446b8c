"""Workers on this machine: processes, or for memory:// threads of this process."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Worker
from distributed.system import MEMORY_LIMIT

from dasktok.clusters.base import SCHEDULER_OPTIONS, WORKER_SETUP, Cluster, allow_open_files
from dasktok.clusters.dask_internals import LOOPBACK, OwnCluster, QuietNanny
from dasktok.core.units import counted
from dasktok.display.page import defer_dashboard
from dasktok.errors import ClusterError, UsageError

START_SECONDS = 180.0


class _LocalCluster(OwnCluster, LocalCluster): ...


def local_cluster(**options: Any) -> LocalCluster:
    """A LocalCluster of one-thread workers, none of them started yet, with its dashboard on loopback."""
    options = {"preload": [WORKER_SETUP], "worker_class": QuietNanny, **options}
    ports = {"dashboard_address": f"{LOOPBACK}:0", "worker_dashboard_address": f"{LOOPBACK}:0"}
    cluster = _LocalCluster(n_workers=0, threads_per_worker=1, **ports, **options)
    # Naming an address for a worker's HTTP port makes Dask import bokeh there, which doubles its start-up.
    cluster.new_spec["options"]["dashboard"] = False
    return cluster


def allowance() -> tuple[int, int]:
    """The cores and bytes that this process may use. Dask knows the cgroup's, but not every site makes one."""

    def allocated(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    cores = allocated("CPUS_ON_NODE")
    memory = (allocated("MEM_PER_NODE") or allocated("MEM_PER_CPU") * cores) << 20
    return min(CPU_COUNT, cores or CPU_COUNT), min(MEMORY_LIMIT, memory or MEMORY_LIMIT)


class Local(Cluster):
    def __init__(self, workers: int | None) -> None:
        super().__init__()
        cores, self._memory = allowance()
        self.size = workers or max(1, min(cores, self._memory // 1_000_000_000))
        self._cluster: Any = None

    def describe(self) -> str:
        return f"local, {counted(self.size, 'worker')}"

    def warm_up(self) -> None:
        if self._cluster is not None:
            return
        # A spawned worker would import the user's script, and so run the job again, unless its name is `__main__`.
        main = sys.modules["__main__"]
        self._cleanup.callback(setattr, main, "__spec__", getattr(main, "__spec__", None))
        main.__spec__ = ModuleSpec("__main__", None)
        allow_open_files(self.size)
        cluster = local_cluster(
            memory_limit=self._memory // self.size,
            host=LOOPBACK,
            security=True,
            scheduler_kwargs={**SCHEDULER_OPTIONS, "dashboard": False},
        )
        self._cluster = self._cleanup.enter_context(cluster)
        # A stopped worker would not hear that it is to end.
        self._cleanup.callback(cluster.loop.add_callback, self._signal_workers, signal.SIGCONT)
        defer_dashboard(cluster.scheduler)
        self._cluster.scale(self.size)
        self.client = self._cleanup.enter_context(Client(self._cluster, set_as_default=False))
        self._link_dashboard(self._cluster, remote=False)

    def replace(self, worker_address: str) -> None:
        """Kill the worker's process, which its nanny then starts again."""
        self._cluster.loop.add_callback(self._signal_workers, signal.SIGKILL, worker_address)
        super().replace(worker_address)

    def _signal_workers(self, number: int, address: str | None = None) -> None:
        for nanny in self._cluster.nannies():
            if (pid := nanny.pid) and address in (None, nanny.worker_address):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def _without_workers(self, seconds: float) -> None:
        if seconds > START_SECONDS:
            raise ClusterError(
                f"No worker process has stayed up in {seconds:.0f} s. This machine may be short of memory, or limit "
                "processes: try fewer --workers."
            )
        super()._without_workers(seconds)


@contextlib.contextmanager
def in_process(kind: str, client: Any) -> Iterator[Any]:
    """The user's client if its workers are threads of this process, or else one such worker."""
    if client is None and kind == "local":
        options = {"processes": False, "worker_class": Worker, "memory_limit": 0}
        with local_cluster(**options) as cluster, Client(cluster, set_as_default=False) as own:
            cluster.scale(1)
            own.wait_for_workers(1)
            yield own
    elif isinstance(client, Client) and client.scheduler.address.startswith("inproc://"):
        yield client
    else:
        raise UsageError(
            "memory:// lives in this process, where this cluster's workers cannot see it. Name no cluster, or give "
            "client=Client(processes=False), or use a disk or a bucket."
        )
