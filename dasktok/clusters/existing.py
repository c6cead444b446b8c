"""A cluster that somebody else runs, which is left as it was found."""

import importlib.util
import logging
import re
from typing import Any

from distributed import Client

from dasktok.clusters.base import LOOPBACK, Cluster, through_jupyterhub
from dasktok.errors import ClusterError, UsageError
from dasktok.units import counted

log = logging.getLogger(__name__)


class Existing(Cluster):
    def __init__(self, address: str, client: Any = None) -> None:
        super().__init__()
        if client is not None and (not isinstance(client, Client) or client.asynchronous or client.status != "running"):
            raise UsageError("client= must be an open distributed.Client, not an asynchronous one.")
        try:
            self.client = client or self._cleanup.enter_context(Client(address, set_as_default=False, timeout=10))
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(f"Cannot reach the scheduler at {address}: {error}. Check --cluster.") from None
        self._threads = sum(self.client.nthreads().values())
        self.dashboard = self.client.dashboard_link or None
        if own := re.fullmatch(rf"http://(?:{LOOPBACK}|localhost):(\d+)/status", self.dashboard or ""):
            self.dashboard = through_jupyterhub(int(own[1])) or self.dashboard

    @property
    def size(self) -> int:
        return max(1, self._threads)

    def describe(self) -> str:
        return f"{self.client.scheduler.address}, with {counted(self._threads, 'worker thread')} now"

    def request(self, tasks: int) -> None:
        found = self.client.run(importlib.util.find_spec, "dasktok", on_error="ignore")
        if lacking := sorted(worker for worker, spec in found.items() if spec is None):
            raise ClusterError(f"The worker at {lacking[0]} cannot import dasktok. Install it on every worker.")
        if not self.client.nthreads():
            log.warning("The cluster has no workers yet. Waiting for one; Ctrl-C stops the run.")
