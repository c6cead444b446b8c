"""What the pipeline needs from any cluster."""

import contextlib
from typing import Any

from dasktok.errors import ClusterError

# Imported by each worker that dasktok starts, before its first task.
WORKER_SETUP = "dasktok.clusters.worker_setup"


class Cluster:
    client: Any = None  # set by `request`
    dashboard: str | None = None

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()

    @property
    def size(self) -> int:
        """How many tasks will run at once when all workers are there."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def job_script(self) -> str | None:
        """What would be submitted, if this is a batch queue."""
        return None

    def warm_up(self) -> None:
        """Begin whatever costs nobody else anything, so that it overlaps the driver's own start."""

    def request(self, tasks: int) -> None:
        """Ask for workers, for this many tasks at the most. Returns before they arrive."""
        raise NotImplementedError

    def check(self) -> None:
        """Called often while tasks run; raises if waiting longer is useless."""
        if self.client.status not in ("running", "connecting"):
            raise ClusterError("The scheduler is gone. Run the same command again to resume.")

    def close(self) -> None:
        self._cleanup.close()


def dashboard_link(cluster: Any, host: str) -> str | None:
    from distributed.utils import format_dashboard_link

    port = cluster.scheduler_info["services"].get("dashboard")
    return format_dashboard_link(host, port) if port else None
