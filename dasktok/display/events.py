"""Progress from the workers to the driver, over Dask's events."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from distributed import get_worker

from dasktok.display.figures import Effort
from dasktok.display.tracker import Tracker

REPORT_SECONDS = 0.5
MOST_REPORTS = 200  # a second, from a whole cluster
ECHO_TRIES = 100


def _topic(run_id: str, subject: str) -> str:
    return f"dasktok-{run_id}-{subject}"


def announce(run_id: str, subject: str, content: Any, worker: Any = None) -> None:
    """Send an event from a worker to the run's subscribers."""
    (worker or get_worker()).log_event(_topic(run_id, subject), {"content": content})


@contextlib.contextmanager
def subscribed(
    client: Any, run_id: str, subject: str, receive: Callable[[Any], None], misses_none: bool = False
) -> Iterator[None]:
    """Pass the run's events to `receive`, which runs on the client's event loop and so must not block.

    Unless `misses_none`, those that are still on their way at the end are lost.
    """
    topic, echoed = _topic(run_id, subject), threading.Event()

    def catch_up() -> None:
        # Events travel in batches. Once one of our own is back, the subscription stands and earlier ones are in.
        echoed.clear()
        for _ in range(ECHO_TRIES if misses_none else 0):
            client.log_event(topic, {})
            if echoed.wait(0.03):
                return

    client.subscribe_topic(topic, lambda event: receive(event[1]["content"]) if "content" in event[1] else echoed.set())
    try:
        catch_up()
        yield
        catch_up()
    finally:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            client.unsubscribe_topic(topic)
        receive = _ignore  # the client keeps its handler for good, and with that all that `receive` refers to


def _ignore(content: Any) -> None: ...


def report_seconds(workers: int) -> float:
    return max(REPORT_SECONDS, workers / MOST_REPORTS)


class Reporter:
    """Sends one share's running totals, and the worker's effort since the last time."""

    def __init__(self, run_id: str, share: str, interval: float) -> None:
        self._run_id, self._share, self._interval = run_id, share, interval
        self._totals, self._effort = (0, 0, 0), Effort()
        self._due = time.monotonic() + interval

    def advance(self, effort: Effort, documents: int, tokens: int) -> None:
        self._totals = (self._totals[0] + int(effort.size), self._totals[1] + documents, self._totals[2] + tokens)
        self._effort = self._effort.plus(effort)
        if time.monotonic() >= self._due:
            self.send()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._effort = self._effort.plus(Effort(writing=time.perf_counter() - began))

    def send(self) -> None:
        worker = get_worker()
        sender = worker.address, str(worker.name), socket.gethostname()
        announce(self._run_id, "progress", (self._share, self._totals, sender, tuple(self._effort)), worker)
        self._effort, self._due = Effort(), time.monotonic() + self._interval


def listening(client: Any, tracker: Tracker) -> contextlib.AbstractContextManager[None]:
    def receive(content: Any) -> None:
        share, totals, (address, name, host), effort = content
        tracker.report_task(share, *totals)
        tracker.report_effort(address, name, host, Effort(*effort))

    return subscribed(client, tracker.run_id, "progress", receive)
