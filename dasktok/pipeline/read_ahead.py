"""Reading on a thread of its own, so that the store's latency passes while the engine works."""

import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()


def read_ahead(items: Generator[T, None, None], depth: int) -> Iterator[T]:
    """The same items and the same error, in order, made at most `depth` items early."""
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item, None))
                if abandoned.is_set():
                    items.close()
                    return
            ready.put((_END, None))
        except BaseException as error:
            ready.put((_END, error))

    threading.Thread(target=produce, name="dasktok-read-ahead", daemon=True).start()
    try:
        while (taken := ready.get())[0] is not _END:
            yield taken[0]
        if taken[1]:
            raise taken[1]
    finally:
        abandoned.set()
        while not ready.empty():  # frees the thread if it waits for room
            ready.get()
