"""Where the work runs: this machine, a batch queue, or a Dask cluster that already exists."""

import contextlib
from collections.abc import Iterator
from typing import Any

from dasktok.clusters.base import Cluster
from dasktok.clusters.batch.cluster import Batch
from dasktok.clusters.batch.settings import KINDS, job_settings
from dasktok.clusters.existing import Existing
from dasktok.clusters.local import Local
from dasktok.errors import UsageError
from dasktok.job import ClusterOptions, suggestion
from dasktok.stores import current_access

__all__ = ["Cluster", "new_cluster", "open_cluster"]


@contextlib.contextmanager
def open_cluster(options: ClusterOptions, client: Any = None) -> Iterator[Cluster]:
    """The job's cluster. Within the block, tasks carry the stores' secrets only if that cluster is private."""
    is_kept = isinstance(client, Cluster)  # by the user
    with (
        contextlib.nullcontext(client) if is_kept else contextlib.closing(new_cluster(options, client)) as cluster,
        current_access().bound_for(cluster.is_private).applied(),
    ):
        yield cluster


def new_cluster(options: ClusterOptions, client: Any = None) -> Cluster:
    """Nothing is started until it is asked for."""
    if client is not None or ":" in options.kind:
        return Existing(options.kind if client is None else client)
    if options.kind == "local":
        return Local(options.workers)
    if options.kind in KINDS:
        return Batch(options.kind, options.jobs or 1, job_settings(options.kind, vars(options)))
    known = ["local", *KINDS]
    raise UsageError(
        f"--cluster cannot be {options.kind!r}: expected {', '.join(known)} or an address such as tcp://host:8786."
        + suggestion(options.kind, known)
    )
