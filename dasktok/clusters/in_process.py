"""Workers for memory://, whose files no other process can see."""

import contextlib
from collections.abc import Iterator
from typing import Any

from distributed import Client, Worker

from dasktok.clusters.local import local_cluster
from dasktok.errors import UsageError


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
