"""Clusters that need no batch queue: workers on this machine, or a Dask cluster that the user runs."""

import contextlib
import importlib.util
import logging
import os
import signal
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, SpecCluster, Status, Worker
from distributed.deploy import Cluster as DaskCluster
from distributed.system import MEMORY_LIMIT

from dasktok.clusters.base import SCHEDULER_OPTIONS, WORKER_SETUP, Cluster, allow_open_files, through_jupyterhub
from dasktok.clusters.dask_internals import LOOPBACK, OwnCluster, QuietNanny, adaptive_maximum
from dasktok.clusters.security import keys_in_memory
from dasktok.core.units import counted
from dasktok.display.page import defer_dashboard
from dasktok.errors import ClusterError, UsageError
from dasktok.stores import is_private

START_SECONDS = 180.0
log = logging.getLogger(__name__)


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
        with self._starting:
            if self._cluster is None:
                self._start()

    def _start(self) -> None:
        # A spawned worker would import the user's script, and so run the job again, unless its name is `__main__`.
        main = sys.modules["__main__"]
        self._cleanup.callback(setattr, main, "__spec__", getattr(main, "__spec__", None))
        main.__spec__ = ModuleSpec("__main__", None)
        allow_open_files(self.size)
        cluster = local_cluster(
            memory_limit=self._memory // self.size,
            host=LOOPBACK,
            security=keys_in_memory(),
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


class Existing(Cluster):
    def __init__(self, target: Any) -> None:
        super().__init__()
        is_open = isinstance(target, Client | DaskCluster) and target.status in ("running", Status.running)
        if not isinstance(target, str) and (not is_open or target.asynchronous):
            raise UsageError("Give an open distributed.Client or Dask cluster, and not an asynchronous one.")
        self.client = target
        try:
            if not isinstance(target, Client):
                self.client = self._cleanup.enter_context(Client(target, set_as_default=False, timeout=10))
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(f"Cannot reach the scheduler at {target}: {error}. Check --cluster.") from None
        self._cluster = self.client.cluster if isinstance(self.client.cluster, SpecCluster) else None
        self.is_private = is_private(self.client)
        self._threads = sum(self.client.nthreads().values())
        # Workers that are still queued count too, as do those that an adaptive cluster may add.
        self.size = max(1, self._threads, len(getattr(self._cluster, "plan", ())), adaptive_maximum(self._cluster))
        if isinstance(self._cluster, OwnCluster):
            self._link_dashboard(self._cluster, remote="SLURM_JOB_ID" in os.environ)
        else:
            self.dashboard = through_jupyterhub(self.client.dashboard_link or "") or None

    def describe(self) -> str:
        return f"{self.client.scheduler.address}, with {counted(self._threads, 'worker thread')} now"

    def request(self, tasks: int) -> None:
        if self._cluster:  # its scheduler is in this process
            allow_open_files(0)
        found = self.client.run(importlib.util.find_spec, "dasktok", on_error="ignore")
        if lacking := sorted(worker for worker, spec in found.items() if spec is None):
            raise ClusterError(f"The worker at {lacking[0]} cannot import dasktok. Install it on every worker.")
        if not self.client.nthreads():
            log.warning("The cluster has no workers yet. Waiting for one; Ctrl-C stops the run.")

    def _without_workers(self, seconds: float) -> None:
        jobs = list(self._cluster.workers.values()) if self._cluster else []
        if jobs and all(job.status == Status.created for job in jobs):  # as dask-jobqueue leaves a refused job
            raise ClusterError("The cluster's jobs were all refused. Submit its job_script() by hand to see why.")
        super()._without_workers(seconds)
