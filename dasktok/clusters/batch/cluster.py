"""Workers in batch jobs: a SLURMCluster, or its kin, that is scaled to the work at hand."""

import secrets
from typing import Any

from distributed import Client

from dasktok.clusters.base import SCHEDULER_OPTIONS, Cluster, allow_open_files
from dasktok.clusters.batch.commands import BatchSystem, Slurm, slurm_clusters
from dasktok.clusters.batch.jobs import job_class, script_for
from dasktok.clusters.batch.settings import FILE, jobqueue_class, make_log_directory
from dasktok.clusters.batch.watch import WatchedCluster
from dasktok.clusters.dask_internals import LOOPBACK
from dasktok.clusters.keys import throwaway_keys
from dasktok.errors import ClusterError, UsageError
from dasktok.progress.figures import QueueState
from dasktok.units import counted


class Batch(Cluster):
    def __init__(self, kind: str, jobs: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self._kind, self._jobs, self._settings, self._processes = kind, jobs, settings, settings["processes"]
        name = f"dasktok-{secrets.token_hex(6)}"
        self._script = script_for(kind, settings, name)
        self.batch_system = Slurm(name, slurm_clusters(self._script)) if kind == "slurm" else BatchSystem(kind, name)
        self._cluster: Any = None
        self._unfinished: dict[str, int] = {}

    @property
    def size(self) -> int:  # type: ignore[override]
        return (self._cluster.max_jobs if self._cluster else self._jobs) * self._processes

    def describe(self) -> str:
        jobs = (self._cluster and self._cluster.wanted) or self._jobs
        return f"{self._kind}, {counted(jobs, 'job')} of {counted(self._processes, 'worker')}"

    def job_script(self) -> str:
        return self._script

    def queue_state(self) -> QueueState | None:
        return self._cluster.queue_state if self._cluster else None

    def request(self, tasks: int) -> None:
        allow_open_files(min(tasks, self.size))
        if not self._cluster:
            self._start()
        self._cluster.forgive()
        self._want(max(1, tasks))

    def expect(self, stage: str, tasks: int) -> None:
        self._unfinished[stage] = tasks
        if not tasks:
            del self._unfinished[stage]
        self._want(sum(self._unfinished.copy().values()))

    def _want(self, tasks: int) -> None:
        self._cluster.wanted = -(-min(tasks, self.size) // self._processes) or None

    def progressed(self) -> None:
        self._cluster.progressed()

    def replace(self, worker_address: str) -> None:
        self._cluster.removed.add(worker_address)
        super().replace(worker_address)

    def _check_workers(self) -> None:
        if error := self._cluster.error:
            raise error

    def _start(self) -> None:
        try:
            if self._kind == "slurm":
                self.batch_system.submit(self._script, "--test-only")
        except ClusterError as error:
            raise ClusterError(
                f"The job cannot be submitted: {error}\n"
                f"Check --queue, --account, --cores, --memory and --walltime, or the same in {FILE}."
            ) from None
        make_log_directory(self._settings)
        name, own, base = self.batch_system.job_name, self._settings["scheduler_options"], jobqueue_class(self._kind)
        security = self._cleanup.enter_context(throwaway_keys(self._settings["shared_temp_directory"], name))
        tls = {"protocol": "tls", "security": security}
        scheduler = {"dashboard": True, "dashboard_address": f"{LOOPBACK}:0", "port": 0, **SCHEDULER_OPTIONS, **own}
        options = self._settings | tls | {"name": name, "job_name": name, "scheduler_options": scheduler | tls}
        options |= {"job_cls": job_class(self._kind), "batch_system": self.batch_system}
        cluster_class = type(base.__name__, (WatchedCluster, base), {})
        try:
            cluster = cluster_class(self._jobs, lambda: self._unfit, **options)
        except (RuntimeError, OSError, TypeError, ValueError) as error:
            raise UsageError(
                f"The scheduler cannot start: {error.__cause__ or error}. "
                f"Check --interface, and scheduler-options in {FILE}."
            ) from None
        self._cluster = self._cleanup.enter_context(cluster)
        self.client = self._cleanup.enter_context(Client(cluster, set_as_default=False))
        self._link_dashboard(cluster, remote=True)
