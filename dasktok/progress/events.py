"""Progress from the workers to the driver, over Dask's events."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from distributed import get_worker

from dasktok.progress.tracker import Tracker

REPORT_SECONDS = 0.5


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


@contextlib.contextmanager
def listening(client: Any, tracker: Tracker) -> Iterator[None]:
    def receive(event: tuple[float, dict[str, Any]]) -> None:
        tracker.report_partition(event[1]["partition"], *event[1]["totals"])

    client.subscribe_topic(_topic(tracker.run_id), receive)
    try:
        yield
    finally:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            client.unsubscribe_topic(_topic(tracker.run_id))
