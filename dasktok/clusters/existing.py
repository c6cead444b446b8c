"""A cluster that the user runs, given as an address, a Client or a Dask cluster. It is left as it was found."""

import importlib.util
import logging
import os
from typing import Any

from distributed import Client, SpecCluster, Status
from distributed.deploy import Cluster as DaskCluster

from dasktok.clusters.base import Cluster, allow_open_files, through_jupyterhub
from dasktok.clusters.dask_internals import OwnCluster, adaptive_maximum
from dasktok.core.units import counted
from dasktok.errors import ClusterError, UsageError
from dasktok.stores import is_private

log = logging.getLogger(__name__)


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
