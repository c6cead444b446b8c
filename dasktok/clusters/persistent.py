"""A cluster that the user keeps over several runs."""

import contextlib
from typing import Any

from dasktok.clusters import Cluster, new_cluster
from dasktok.errors import UsageError
from dasktok.job import ClusterOptions
from dasktok.progress import view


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
