"""Progress from the workers to the driver, over Dask's events."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from distributed import get_worker

from dasktok.progress.tracker import Tracker

REPORT_SECONDS = 0.5
ECHO_TRIES = 100


def _topic(run_id: str, subject: str) -> str:
    return f"dasktok-{run_id}-{subject}"


def announce(run_id: str, subject: str, content: Any, worker: Any = None) -> None:
    """From a task to whoever has subscribed."""
    (worker or get_worker()).log_event(_topic(run_id, subject), {"content": content})


@contextlib.contextmanager
def subscribed(client: Any, run_id: str, subject: str, receive: Callable[[Any], None]) -> Iterator[None]:
    """`receive` runs on the client's event loop, so it must not block."""
    topic, echoed = _topic(run_id, subject), threading.Event()

    def catch_up() -> None:
        # Events travel in batches. Once one of our own is back, the subscription stands and earlier ones are in.
        echoed.clear()
        for _ in range(ECHO_TRIES):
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


def listening(client: Any, tracker: Tracker) -> contextlib.AbstractContextManager[None]:
    return subscribed(client, tracker.run_id, "progress", lambda content: tracker.report_share(*content))
