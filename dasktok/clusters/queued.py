"""Workers in batch jobs, through dask-jobqueue."""

import logging
import signal
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from dasktok.clusters.base import WORKER_SETUP, Cluster, dashboard_link
from dasktok.errors import UsageError
from dasktok.settings import read_yaml
from dasktok.units import counted

KINDS = {"slurm": "SLURMCluster"}
FILE = Path("jobqueue.yaml")


class Queued(Cluster):
    def __init__(self, kind: str, jobs: int) -> None:
        super().__init__()
        self._kind, self._jobs = kind, jobs
        self._cluster_class = getattr(_import_jobqueue(), KINDS[kind])
        own = (read_yaml(FILE, typed=True).get("jobqueue") or {}).get(kind) or {} if FILE.exists() else {}
        merged = dask.config.merge(dask.config.get(f"jobqueue.{kind}"), own)
        self._settings = {key.replace("-", "_"): value for key, value in merged.items() if value is not None}
        if missing := [key for key in ("cores", "memory") if key not in self._settings]:
            raise UsageError(f"--cluster {kind} needs {' and '.join(missing)} under `jobqueue: {kind}:` in ./{FILE}.")
        self._processes = self._settings.setdefault("processes", self._settings["cores"])

    @property
    def size(self) -> int:
        return self._jobs * self._processes

    def describe(self) -> str:
        return f"{self._kind}, {counted(self._jobs, 'job')} of {counted(self._processes, 'worker')}"

    def request(self, tasks: int) -> None:
        self._jobs = min(self._jobs, -(-tasks // self._processes))
        settings = dict(self._settings)
        settings["job_name"] = settings.pop("name")
        settings["scheduler_options"] = {"dashboard_address": "127.0.0.1:0", **settings.get("scheduler_options", {})}
        settings["worker_extra_args"] = [*settings.get("worker_extra_args", []), "--preload", WORKER_SETUP]
        try:
            cluster = self._cleanup.enter_context(self._cluster_class(silence_logs=logging.CRITICAL, **settings))
        except ValueError as error:
            raise UsageError(f"{FILE} is not right: {error}") from None
        self.client = self._cleanup.enter_context(Client(cluster, set_as_default=False))
        self.dashboard = dashboard_link(cluster, "127.0.0.1")
        cluster.scale(jobs=self._jobs)


def _import_jobqueue() -> Any:
    """Importing it installs a Ctrl-C handler that exits with status 0."""
    handler = signal.getsignal(signal.SIGINT)
    import dask_jobqueue

    signal.signal(signal.SIGINT, handler)
    return dask_jobqueue
