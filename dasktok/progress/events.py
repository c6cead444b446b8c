"""Progress from the workers to the driver, over Dask's events."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from distributed import get_worker

from dasktok.progress.tracker import Tracker

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
_listened_to: set[str] = set()


def _topic(run_id: str, subject: str) -> str:
    return f"dasktok-{run_id}-{subject}"


def announce(run_id: str, subject: str, content: Any) -> None:
    """From a task to whoever has subscribed."""
    get_worker().log_event(_topic(run_id, subject), {"content": content})


@contextlib.contextmanager
def subscribed(client: Any, run_id: str, subject: str, receive: Callable[[Any], None]) -> Iterator[None]:
    """`receive` runs on the client's event loop, so it must not block."""
    client.subscribe_topic(_topic(run_id, subject), lambda event: receive(event[1]["content"]))
    try:
        yield
    finally:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            client.unsubscribe_topic(_topic(run_id, subject))


class Reporter:
    """Sends one share's running totals, at most twice a second."""

    def __init__(self, run_id: str, share: str) -> None:
        self._run_id, self._share = run_id, share
        self._totals = (0, 0, 0)
        self._sent = 0.0

    def advance(self, size: int, documents: int, tokens: int) -> None:
        self._totals = (self._totals[0] + size, self._totals[1] + documents, self._totals[2] + tokens)
        if (now := time.monotonic()) - self._sent >= REPORT_SECONDS:
            self._sent = now
            announce(self._run_id, "progress", (self._share, *self._totals))


class LogForwarder(logging.Handler):
    """On a worker, sends dasktok's warnings to the driver until it is closed."""

    def __init__(self, worker: Any, run_id: str) -> None:
        super().__init__(logging.WARNING)
        self._worker, self._topic = worker, _topic(run_id, "log")
        if run_id not in _listened_to:  # a worker inside the driver's process already logs there
            logging.getLogger("dasktok").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._worker.log_event(self._topic, {"content": (record.levelno, record.getMessage())})

    def close(self) -> None:
        logging.getLogger("dasktok").removeHandler(self)
        super().close()


@contextlib.contextmanager
def listening(client: Any, tracker: Tracker) -> Iterator[None]:
    _listened_to.add(tracker.run_id)
    try:
        with (
            subscribed(client, tracker.run_id, "progress", lambda content: tracker.report_share(*content)),
            subscribed(client, tracker.run_id, "log", lambda content: log.log(content[0], "%s", content[1])),
        ):
            yield
    finally:
        _listened_to.discard(tracker.run_id)
