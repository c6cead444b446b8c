"""Before its first task of a run, each worker is checked to have the driver's libraries and to see the same files."""

import asyncio
import contextlib
import functools
import importlib.metadata
import logging
import os
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any

from distributed import Reschedule, WorkerPlugin, get_worker

from dasktok.clusters.base import Cluster, plugged_in
from dasktok.clusters.dask_internals import report_status
from dasktok.errors import StoreError
from dasktok.stores import Missing, current_access, redacted, store_for
from dasktok.version import __version__

log = logging.getLogger(__name__)

LIBRARIES = ("tokenizers", "sentencepiece", "tiktoken")
PATIENCE_SECONDS = 30.0  # NFS may go on denying a new file for a while


@functools.cache
def versions() -> dict[str, str]:
    found = {"dasktok": __version__}
    for library in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


class WorkerCheck(WorkerPlugin):
    """Checks a worker when it joins. `lease` is a file of the output that holds the run's id, and `inputs` are
    paths with their sizes."""

    def __init__(self, run_id: str, lease: str, inputs: Mapping[str, int]) -> None:
        self.name, self._run_id, self._lease, self._inputs = f"dasktok-{run_id}-check", run_id, lease, inputs
        self._versions, self._patience = versions(), PATIENCE_SECONDS
        self._access = current_access()
        self.fault: str | None = None

    async def setup(self, worker: Any) -> None:
        # A worker that joins late takes no task until this returns.
        with self._access.applied():
            fault = await asyncio.to_thread(self._find_fault)
        if fault:
            self.fault = f"The worker on {socket.gethostname()} {fault}"
            report_status(worker, "paused")
            worker.log_event(self.name, {"fault": self.fault})

    def teardown(self, worker: Any) -> None:
        if self.fault:
            report_status(worker, worker.status.name)

    def _find_fault(self) -> str | None:
        for library, wanted in self._versions.items():
            if (found := versions().get(library)) != wanted:
                has = f"{library} {found}" if found else f"no {library}"
                return f"has {has}, and the driver has {wanted}. Give both the same Python environment."
        deadline = time.monotonic() + self._patience
        try:
            while (fault := self._unseen()) and time.monotonic() < deadline:
                time.sleep(1)
                for path in (*self._inputs, self._lease):
                    _refresh(path)
        except StoreError as error:
            return f"cannot use the files. {error}"
        return fault

    def _unseen(self) -> str | None:
        for path, size in self._inputs.items():
            if not (entry := store_for(path).stat(path)) or entry.size != size:
                return f"does not see the same {path}. Put the input on a shared file system or in a bucket."
        with contextlib.suppress(Missing):
            if self._run_id.encode() in store_for(self._lease).read(self._lease):
                return None
        return (
            f"does not see {redacted(self._lease)}, which the driver wrote. The output may be on one node's own disk: "
            "choose an --output-prefix on a shared file system or in a bucket."
        )


def _refresh(path: str) -> None:
    """Open each folder above the path, which makes NFS ask the server whether it has changed."""
    while os.path.isabs(path) and path != (path := os.path.dirname(path)):
        with contextlib.suppress(OSError):
            os.scandir(path).close()


def hand_back_if_unfit() -> None:
    """Reschedule the current task if its worker failed the check."""
    worker = get_worker()
    if any(isinstance(plugin, WorkerCheck) and plugin.fault for plugin in list(worker.plugins.values())):
        worker.loop.add_callback(report_status, worker, "paused")
        raise Reschedule


@contextlib.contextmanager
def checking_workers(cluster: Cluster, check: WorkerCheck) -> Iterator[None]:
    """Within the block, workers that fail the check get no tasks."""
    told: set[str] = set()

    def unfit() -> dict[str, str]:
        faults = {event["worker"]: event["fault"] for _, event in cluster.client.get_events(check.name)}
        for fault in sorted(set(faults.values()) - told):
            told.add(fault)
            log.warning("%s It is set aside.", fault)
        return faults

    cluster.inspections.append(unfit)
    try:
        with plugged_in(cluster.client, check):
            yield
    finally:
        cluster.inspections.remove(unfit)
        with contextlib.suppress(Exception):  # the scheduler or a worker may be what failed
            unfit()
