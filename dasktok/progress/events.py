"""Progress from the workers to the driver, over Dask's events."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

from distributed import get_worker

from dasktok.progress.tracker import Tracker

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
_listened_to: set[str] = set()


def _topic(run_id: str) -> str:
    return f"dasktok-{run_id}"


class Reporter:
    """Sends one partition's running totals, at most twice a second."""

    def __init__(self, run_id: str, partition: int) -> None:
        self._topic, self._partition = _topic(run_id), partition
        self._totals = (0, 0, 0)
        self._sent = 0.0

    def advance(self, size: int, documents: int, tokens: int) -> None:
        self._totals = (self._totals[0] + size, self._totals[1] + documents, self._totals[2] + tokens)
        if (now := time.monotonic()) - self._sent >= REPORT_SECONDS:
            self._sent = now
            get_worker().log_event(self._topic, {"partition": self._partition, "totals": self._totals})


class LogForwarder(logging.Handler):
    """On a worker, sends dasktok's warnings to the driver until it is closed."""

    def __init__(self, worker: Any, run_id: str) -> None:
        super().__init__(logging.WARNING)
        self._worker, self._topic = worker, _topic(run_id)
        if run_id not in _listened_to:  # a worker inside the driver's process already logs there
            logging.getLogger("dasktok").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._worker.log_event(self._topic, {"level": record.levelno, "message": record.getMessage()})

    def close(self) -> None:
        logging.getLogger("dasktok").removeHandler(self)
        super().close()


@contextlib.contextmanager
def listening(client: Any, tracker: Tracker) -> Iterator[None]:
    def receive(event: tuple[float, dict[str, Any]]) -> None:
        if "message" in event[1]:
            log.log(event[1]["level"], "%s", event[1]["message"])
        else:
            tracker.report_partition(event[1]["partition"], *event[1]["totals"])

    _listened_to.add(tracker.run_id)
    client.subscribe_topic(_topic(tracker.run_id), receive)
    try:
        yield
    finally:
        _listened_to.discard(tracker.run_id)
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            client.unsubscribe_topic(_topic(tracker.run_id))
