"""Where the work runs (this machine, a batch queue or an existing Dask cluster), and how tasks are run there."""

import contextlib
from collections.abc import Iterator
from typing import Any

from dasktok.clusters.base import Cluster
from dasktok.clusters.local import Existing, Local
from dasktok.display import view
from dasktok.errors import UsageError
from dasktok.options import ClusterOptions, suggestion
from dasktok.stores import current_access

KINDS = ("slurm", "pbs", "lsf", "sge")

__all__ = ["Cluster", "new_cluster", "open_cluster"]


@contextlib.contextmanager
def open_cluster(options: ClusterOptions, client: Any = None) -> Iterator[Cluster]:
    """The job's cluster. Within the block, tasks carry the stores' secrets only if that cluster is private."""
    is_kept = isinstance(client, Cluster)  # the user keeps it open across runs
    with (
        contextlib.nullcontext(client) if is_kept else contextlib.closing(new_cluster(options, client)) as cluster,
        current_access().bound_for(cluster.is_private).applied(),
    ):
        yield cluster


def new_cluster(options: ClusterOptions, client: Any = None) -> Cluster:
    """Make the cluster that the options name. No worker starts until one is requested."""
    if client is not None or ":" in options.kind:
        return Existing(options.kind if client is None else client)
    if options.kind == "local":
        return Local(options.workers)
    if options.kind in KINDS:
        from dasktok.clusters.batch import BatchCluster  # only now, as it imports dask-jobqueue
        from dasktok.clusters.batch_jobs import job_settings

        return BatchCluster(options.kind, options.jobs or 1, job_settings(options.kind, vars(options)))
    known = ["local", *KINDS]
    raise UsageError(
        f"--cluster cannot be {options.kind!r}: expected {', '.join(known)} or an address such as tcp://host:8786."
        + suggestion(options.kind, known)
    )


class PersistentCluster(contextlib.AbstractContextManager):
    """Made by `dasktok.cluster`. Give it to runs as `cluster=`, and end it with `close()` or a `with` block."""

    def __init__(self, options: ClusterOptions) -> None:
        with contextlib.ExitStack() as stack:
            self._cluster = stack.enter_context(contextlib.closing(new_cluster(options)))
            self._cluster.request(self._cluster.size)
            stack.pop_all()
        self._description, self._closed = self._cluster.describe(), False

    def _open(self) -> Cluster:
        if self._closed:
            raise UsageError("This cluster has been closed. Make another with dasktok.cluster().")
        return self._cluster

    @property
    def client(self) -> Any:
        """Its `distributed.Client`, for graphs of your own. Asks again for any jobs that a run has given back."""
        self._open().request(self._cluster.size)
        return self._cluster.client

    @property
    def dashboard_link(self) -> str | None:
        return None if self._closed else self._cluster.dashboard

    def close(self) -> None:
        """Stop the workers, and cancel their batch jobs."""
        self._closed = True
        self._cluster.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<dasktok cluster: {self._description}{', closed' if self._closed else ''}>"

    def _repr_html_(self) -> str:
        facts = {"Cluster": self._description, "State": "closed"}
        if not self._closed:
            workers, queue = len(self._cluster.client.nthreads()), self._cluster.queue_state()
            facts["State"] = f"workers: {workers:,} connected" + (f"; {queue}" if queue else "")
            facts["Tunnel"] = self._cluster.tunnel or ""
        lines = [("plain", f"{label:<10} {fact}") for label, fact in facts.items() if fact]
        return view.messages(self.dashboard_link, lines)
