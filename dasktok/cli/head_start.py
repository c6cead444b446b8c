"""Start-up in parallel. The command owns its process, so it may fork and tune what a library call must leave alone.

Three things take about a second each: the driver's imports, the workers' imports, and loading the tokenizer. Here the
second is done once for all local workers, and the third in a short-lived process, which spares the driver's memory.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from typing import Any

from dasktok.core.process import STOP_SIGNALS
from dasktok.options import Job

# The fork server imports these once for all local workers. This module is the last, for the `gc.freeze()` below.
PRELOADED = ["dasktok.stages.tokenize.task", "distributed.nanny", __name__]

# A forked process then neither searches the objects imported so far for garbage, nor copies the pages that hold them.
gc.freeze()


@contextlib.contextmanager
def head_start(job: Job) -> Iterator[Callable[[], Any] | None]:
    """Start loading the tokenizer, and yield a function that waits for it. That returns None if the loading failed."""
    if sys.platform != "linux" or threading.active_count() > 1:  # forking is safe nowhere else
        yield None
        return
    # Imports make many objects and no garbage, and looking for it takes a fifth of their time.
    gc.set_threshold(100_000, 20, 100)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    forks_workers = job.cluster.kind == "local" and not job.cluster.detach and _start_forkserver()
    importlib.import_module("dasktok.stages.tokenize.prepare")  # before the fork, as both processes need it
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    loader = context.Process(target=_load, args=(job, ours, theirs), daemon=True)
    loader.start()
    theirs.close()
    try:
        if forks_workers:
            _have_dask_use_forkserver()
        yield lambda: _received(ours)
    finally:
        loader.kill()
        gc.freeze()  # so that leaving does not look through every module's objects


def _load(job: Job, unused: Connection, result: Connection) -> None:
    unused.close()
    gc.disable()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    # On any failure the driver loads the tokenizer itself, and says what is wrong.
    with contextlib.suppress(Exception):
        from dasktok.stages.tokenize.prepare import completed, job_tokenizer

        result.send(job_tokenizer(completed(job)))


def _received(connection: Connection) -> Any:
    try:
        return connection.recv()
    except EOFError:
        return None


def _start_forkserver() -> bool:
    multiprocessing.set_forkserver_preload(PRELOADED)
    try:
        forkserver.ensure_running()
    except OSError:  # no place for its socket: each worker starts on its own
        return False
    return True


def _have_dask_use_forkserver() -> None:
    import dask

    from dasktok.clusters.dask_internals import keep_forkserver_preload

    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    # The scheduler and the nannies share the workers' cores, so they look after themselves less often.
    dask.config.set({"distributed.admin.tick.interval": "200ms", "distributed.admin.system-monitor.interval": "1s"})
    keep_forkserver_preload()
