"""The worker's side of every task: its storage accounts, its heartbeat, and stopping when the run is cancelled."""

import functools
import logging
import os
import secrets
import socket
from collections.abc import Callable
from typing import Any

from dask.delayed import Delayed, delayed
from distributed import WorkerPlugin, get_worker, secede

from dasktok.clusters.dask_internals import is_cancelled, send_heartbeat
from dasktok.clusters.watchdog import heartbeat_metric
from dasktok.clusters.worker_check import hand_back_if_unfit
from dasktok.core.process import Heartbeat, current_heartbeat, with_heartbeat
from dasktok.display.logs import LogForwarder
from dasktok.display.scope import Scope, within
from dasktok.errors import ClusterError, DasktokError
from dasktok.stores import with_access
from dasktok.stores.failures import interruptible

# Seceding takes the thread along, and the usual one holds an engine's word cache. All workers have this pool.
BACKGROUND_POOL = "actor"

_running: dict[tuple[str, Any], Heartbeat] = {}  # by worker and key
log = logging.getLogger(__name__)


def delayed_task(function: Callable[..., Any], *values: Any) -> Callable[..., Delayed]:
    """Make `function` a delayed with its first arguments bound, so that Dask does not search them for collections."""
    return delayed(functools.partial(_run, with_access(function), *values), name=f"step-{secrets.token_hex(6)}")


def _run(function: Callable[..., Any], *values: Any) -> Any:
    hand_back_if_unfit()
    worker = get_worker()
    key = worker.get_current_task()  # only this thread can ask, and the thread that reads ahead needs it too
    heartbeat = _running[worker.address, key] = Heartbeat(functools.partial(send_heartbeat, worker))
    try:
        with with_heartbeat(heartbeat), interruptible(functools.partial(_check, worker, key)):
            return function(*values)
    except DasktokError as error:  # raised, an expected failure would make the worker log a traceback
        return error
    finally:
        _running.pop((worker.address, key), None)


def run_seceded(function: Callable[..., Any], *values: Any) -> Any:
    """Call the function outside the worker's task slots, so that the worker can begin its next task."""
    secede()
    return function(*values)


def checkpoint() -> None:
    """A long task calls this between batches, as Dask never interrupts one. It raises if the task was cancelled."""
    worker = get_worker()
    _check(worker, worker.get_current_task())


def _check(worker: Any, key: Any) -> None:
    current_heartbeat().beat()
    if is_cancelled(worker, key):
        raise ClusterError("A worker was told to stop.")


def read_heartbeats(worker: Any) -> list[tuple[Any, str, bool, float, float]]:
    """The key and the reading of each task that the worker is running, for whichever run."""
    return [
        (key, *heartbeat.read()) for (address, key), heartbeat in _running.copy().items() if address == worker.address
    ]


class RunPlugin(WorkerPlugin):
    def __init__(self, run_id: str, log_level: int) -> None:
        self.name, self._run_id = f"dasktok-{run_id}", run_id
        self._log_level = log_level

    def setup(self, worker: Any) -> None:
        worker.metrics[heartbeat_metric(self._run_id)] = read_heartbeats
        self._forwarder = LogForwarder(worker, self._run_id, self._log_level)
        with within(Scope(self._run_id)):
            log.info(
                "Worker joined on %s, as process %d (Dask calls it %s).", socket.gethostname(), os.getpid(), worker.name
            )

    def teardown(self, worker: Any) -> None:
        self._forwarder.close()
        worker.metrics.pop(heartbeat_metric(self._run_id), None)
