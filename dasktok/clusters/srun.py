"""Launched as N ranks by `srun`: rank 0 is the driver, every rank runs workers, and the job is done once.

The ranks meet in a private folder below the current one. When rank 0 removes it, the job is over.
"""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from distributed import Client, Security

from dasktok.clusters.base import DEATH_TIMEOUT, WORKER_SETUP, allow_open_files
from dasktok.clusters.dask_internals import LOOPBACK, QuietNanny, quiet_dask
from dasktok.clusters.local import local_cluster
from dasktok.clusters.security import keys_in, throwaway_keys
from dasktok.core.process import SrunStep
from dasktok.errors import ClusterError

log = logging.getLogger(__name__)

MEETING_SECONDS = 300
PARTING_SECONDS = 60
# Every rank writes to the user's console, where Dask would report each connection that closes at the end.
QUIET_WORKER = "import logging\nlogging.getLogger('distributed').setLevel(logging.WARNING)"
# SLURM enforces the step's memory. Dask would take each rank to have all of it.
WORKER_OPTIONS = {"preload": [WORKER_SETUP, QUIET_WORKER], "memory_limit": 0}


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return met


@contextlib.contextmanager
def leading(step: SrunStep, interface: str | None) -> Iterator[Any]:
    """Start the ranks' cluster, and yield its client. Only rank 0 calls this."""
    try:
        step.folder.mkdir(0o700)
    except OSError as error:
        raise ClusterError(f"Ranks cannot meet in {step.folder}: {error.strerror}. Run in a shared folder.") from None
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, step.folder, ignore_errors=True)
        allow_open_files(step.ranks * step.cores)
        security = stack.enter_context(throwaway_keys(step.folder))
        host = None if interface else socket.gethostname()
        cluster = local_cluster(host=host, protocol="tls://", security=security, interface=interface, **WORKER_OPTIONS)
        stack.enter_context(cluster).scale(step.cores)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        meeting = {"address": cluster.scheduler_address, "keys": os.path.dirname(security.tls_ca_file)}
        (step.folder / "draft").write_text(json.dumps(meeting))
        (step.folder / "draft").rename(step.folder / "scheduler.json")
        # A rank that came after the end would wait in vain.
        if not _within(PARTING_SECONDS, lambda: len(list(step.folder.glob("rank-*"))) == step.ranks - 1):
            log.warning("Not every rank has joined. They need to see %s.", step.folder.parent)
        with contextlib.suppress(TimeoutError):  # the plan is cut for the workers that are there
            client.wait_for_workers(step.ranks * step.cores, timeout=20)
        yield client


def serve(step: SrunStep, interface: str | None) -> None:
    """Run workers until rank 0 is done. Every other rank calls this."""
    if not _within(MEETING_SECONDS, lambda: step.sees(".")):
        raise ClusterError(f"Rank {step.rank} cannot see {step.folder}. Run in a folder that every node shares.")
    _within(MEETING_SECONDS, lambda: step.sees("scheduler.json") or not step.sees("."))
    try:
        meeting = json.loads((step.folder / "scheduler.json").read_text())
        (step.folder / f"rank-{step.rank}").touch()
    except OSError:
        return  # rank 0 failed, and has said why

    with quiet_dask():
        asyncio.run(_run_nannies(step, meeting["address"], keys_in(Path(meeting["keys"])), interface))


async def _run_nannies(step: SrunStep, address: str, security: Security, interface: str | None) -> None:
    options = {**WORKER_OPTIONS, "security": security, "interface": interface, "death_timeout": DEATH_TIMEOUT}
    options |= {"nthreads": 1, "dashboard_address": f"{LOOPBACK}:0"}
    nannies = [QuietNanny(address, name=f"srun-{step.rank}-{n}", **options) for n in range(step.cores)]
    try:
        await asyncio.gather(*nannies)
        await asyncio.gather(*(nanny.finished() for nanny in nannies))
    except Exception as error:
        if step.sees("scheduler.json"):
            log.warning("Rank %d cannot reach rank 0 at %s (%s). Try --interface.", step.rank, address, error)
    finally:
        await asyncio.gather(*(nanny.close() for nanny in nannies), return_exceptions=True)
