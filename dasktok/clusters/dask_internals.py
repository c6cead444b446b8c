"""Everything that starting workers and running tasks needs of Dask and dask-jobqueue beyond their public API."""

import asyncio
import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import distributed.utils
from dask.delayed import Delayed
from dask.task_spec import Task
from distributed import Nanny, Scheduler, SpecCluster, Status

from dasktok.clusters.security import require_token

LOOPBACK = "127.0.0.1"


class _Scheduler(Scheduler):
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Start the server, and require a token before the event loop can serve a first request."""
        super().start_http_server(*arguments, **options)
        self.dashboard_token = require_token(self.http_server)


@contextlib.contextmanager
def quiet_dask() -> Iterator[None]:
    """Keep Dask's own messages off the console, as dasktok says what went wrong in its own words.

    Dask's `silence_logs` sets the levels of handlers that may serve other loggers too, and puts back what it found.
    Where two clusters overlap, that leaves a handler silent for good. Filters can be removed in any order.
    """
    loggers = ("distributed", "bokeh")

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.CRITICAL or not record.name.startswith(loggers)

    with contextlib.ExitStack() as stack:
        for handler in {handler for name in loggers for handler in logging.getLogger(name).handlers}:
            if isinstance(handler, logging.StreamHandler):
                handler.addFilter(is_wanted)
                stack.callback(handler.removeFilter, is_wanted)
        yield


@contextlib.contextmanager
def leaving_signals_alone() -> Iterator[None]:
    """Block signal handlers while importing dask-jobqueue, which takes over Ctrl-C and fails off the main thread."""
    real, importer = signal.signal, threading.current_thread()
    signal.signal = lambda *given: None if threading.current_thread() is importer else real(*given)
    try:
        yield
    finally:
        signal.signal = real


class QuietNanny(Nanny):
    """Silences its worker's process, and leaves the logging of its own process alone."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.silence_logs = logging.CRITICAL


class OwnCluster(SpecCluster):
    """The base of every cluster that dasktok starts. Its scheduler's HTTP server needs a token."""

    def __init__(self, **options: Any) -> None:
        self._quiet = contextlib.ExitStack()
        with contextlib.ExitStack() as stack:
            stack.enter_context(quiet_dask())
            super().__init__(**options, silence_logs=False)
            self._quiet = stack.pop_all()

    async def _start(self) -> None:
        self.scheduler_spec["cls"] = _Scheduler
        await super()._start()

    async def _close(self) -> None:
        with self._quiet:
            await super()._close()

    @property
    def dashboard_link(self) -> str:
        link = distributed.utils.format_dashboard_link(LOOPBACK, self.scheduler.http_server.port)
        return f"{link}{'&' if '?' in link else '?'}token={self.scheduler.dashboard_token}"

    def _update_worker_status(self, op: str, msg: Any) -> None:
        """Unlike SpecCluster, this does not give up on a worker that takes over 15 s to start again."""
        super(SpecCluster, self)._update_worker_status(op, msg)

    def nannies(self) -> list[Any]:
        """List the nannies. Unlike `workers`, this includes those that are still starting."""
        return list(self._created)


class HookedCluster(OwnCluster):
    """A cluster with hooks for a subclass, which Dask calls on its event loop. No job's name is used twice."""

    def on_start(self) -> None: ...

    def on_join(self, address: str, worker_name: str) -> None: ...

    def on_close(self) -> None:
        """Called first, when a running cluster closes."""

    def on_last_submission(self) -> None:
        """Called after `on_close`, once no job is being submitted."""

    async def _start(self) -> None:
        await super()._start()
        self.on_start()

    def _update_worker_status(self, op: str, msg: Any) -> None:
        for address, worker in msg["workers"].items() if op == "add" else ():
            self.on_join(address, worker["name"])
        super()._update_worker_status(op, msg)

    def _new_worker_name(self, worker_number: int) -> str:
        self._i += 1  # a replacement must not share its name, and so its log, with the job that it replaces
        return super()._new_worker_name(worker_number)

    async def _close(self) -> None:
        if self.status == Status.running:
            self.on_close()
            async with self._lock:
                self.on_last_submission()
        await super()._close()


class HookedJob:
    """Mixed into a dask-jobqueue Job, whose script `submit` then submits."""

    async def submit(self, script_filename: str) -> str:
        raise NotImplementedError

    async def _submit_job(self, script_filename: str) -> str:
        return await self.submit(script_filename)

    def run_instead(self, command: str) -> None:
        """Have the job's script run this command in place of the workers."""
        self._command_template = command


def adaptive_maximum(cluster: Any) -> int:
    """The most workers that a cluster may scale itself to; 0 if it does not adapt, or has no limit."""
    maximum = getattr(getattr(cluster, "_adaptive", None), "maximum", 0)
    return int(maximum) if maximum < math.inf else 0


def remove_worker(client: Any, address: str) -> None:
    """Take a worker off the scheduler without waiting for its answer."""
    client.sync(client.scheduler.unregister, address=address, stimulus_id="dasktok-replace")


def report_status(worker: Any, status: str) -> None:
    """Report a status to the scheduler only. A worker that really paused would keep the tasks that it was given."""
    worker.batched_send({"op": "worker-status-change", "status": status, "stimulus_id": f"dasktok-{time.time()}"})


def close_http_port(worker: Any) -> None:
    """Close the worker's HTTP port, for which Dask has no option. In a preload, it has not yet served a request."""
    worker.services.pop("dashboard").stop()


def never_pause(worker: Any) -> None:
    """Turn off pausing and spilling. A worker holds no results to spill, so one that paused would never go on."""
    worker.memory_manager.memory_pause_fraction = False
    worker.memory_manager.memory_spill_fraction = False


def slow_down_ticks(worker: Any) -> None:
    """Slow down Dask's health checks and profiler, which would wake a busy core 150 times a second."""
    with contextlib.suppress(AttributeError):
        for name in worker.periodic_callbacks.keys() & {"tick", "profile"}:
            worker.periodic_callbacks[name].callback_time = 200  # ms


def keep_forkserver_preload() -> None:
    """Stop Dask from importing pandas for a preload list of its own. Only for speed."""
    distributed.utils._forkserver_preload_set = True


def fused(last: Delayed, key: tuple) -> Task:
    """A delayed and the chain below it as one task, so that what they pass along never leaves the worker."""
    graph, chain, pending = last.dask, [], [last.key]
    while pending:
        if (name := pending.pop()) in graph:
            chain.append(_as_task(name, graph[name]))
            pending.extend(chain[-1].dependencies)
    task = Task.fuse(*chain, key=key)
    # The key is unique already, and hashing the arguments would be a fifth of the driver's work.
    with contextlib.suppress(AttributeError):
        task._token = repr(key)
    return task


def _as_task(key: Any, node: Any) -> Any:
    return node.substitute({}, key=key) if hasattr(node, "dependencies") else Task(key, _value, node)


def _value(value: Any) -> Any:
    return value


def is_cancelled(worker: Any, key: Any) -> bool:
    task = worker.state.tasks.get(key)
    return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")


def send_heartbeat(worker: Any) -> None:
    """Send the worker's heartbeat now. Call it from a task's thread."""
    with contextlib.suppress(TimeoutError):
        asyncio.run_coroutine_threadsafe(worker.heartbeat(), worker.loop.asyncio_loop).result(5)


class WorkerView(NamedTuple):
    """A worker as the scheduler sees it."""

    address: str
    name: str
    host: str
    status: str
    unheard: float  # seconds since its last heartbeat
    metrics: dict[str, Any]
    assigned: Any  # its tasks, each with a `key`


def worker_views(scheduler: Any) -> list[WorkerView]:
    now = time.time()
    return [
        WorkerView(ws.address, str(ws.name), ws.host, ws.status.name, now - ws.last_seen, ws.metrics, ws.processing)
        for ws in scheduler.workers.values()
    ]


def forget_sent_tasks(scheduler: Any) -> None:
    """Save memory by dropping the last 1,000 messages to each worker, which Dask keeps with their tasks."""
    with contextlib.suppress(AttributeError):
        for stream in scheduler.stream_comms.values():
            stream.recent_message_log.clear()
