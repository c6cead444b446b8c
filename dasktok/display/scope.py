"""The current run and task of a thread: for logging, for cancelling, and for telling a slow task from a hung one."""

import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dasktok.errors import Cancelled, DasktokError

LOGGER = logging.getLogger("dasktok")
_spelling: contextvars.ContextVar[Callable[[str], str]] = contextvars.ContextVar("dasktok_spelling", default=str)
_attaching = threading.Lock()
_attached: list[tuple[logging.Handler, int]] = []
_as_found = (logging.NOTSET, True)
SLOWEST_RATE = 200_000  # bytes a second: a step gets this long for its text before its silence counts
LONG_STEP_BYTES = 8 << 20
BUSY_SHARE, BUSY_SECONDS = 0.1, 5.0  # more of a core than an idle worker takes, over long enough to tell


@dataclass(frozen=True)
class Scope:
    run_id: str
    cancelled: threading.Event = field(default_factory=threading.Event)


_current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("dasktok_scope", default=None)


@contextlib.contextmanager
def within(scope: Scope) -> Iterator[None]:
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def spelling(respell: Callable[[str], str]) -> Iterator[None]:
    """Within the block, `respell` rewrites the warnings and failures that are shown, and an error that leaves it."""
    token = _spelling.set(respell)
    try:
        yield
    except DasktokError as error:
        if error.args == (str(error),):
            error.args = (respell(str(error)),)
        raise
    finally:
        _spelling.reset(token)


def spelt(message: str) -> str:
    return _spelling.get()(message)


def current_run() -> str | None:
    return scope.run_id if (scope := _current.get()) else None


def raise_if_cancelled() -> None:
    if (scope := _current.get()) and scope.cancelled.is_set():
        raise Cancelled("The run was cancelled. Finished work is kept: submit the same job again to go on.")


def start_thread(name: str, target: Callable[..., Any], *arguments: Any) -> threading.Thread:
    """Start a daemon thread that belongs to the caller's run."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(target, *arguments), name=name, daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def repeating(name: str, seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Call `action` on a thread at this interval, until the block ends."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = start_thread(name, repeat)
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def attached(handler: logging.Handler, level: int) -> Iterator[None]:
    """`handler` takes over the `dasktok` logger. Uses may overlap: the last to end leaves the logger as it was."""
    global _as_found
    with _attaching:
        if not _attached:
            _as_found = LOGGER.level, LOGGER.propagate
        _attached.append((handler, level))
        LOGGER.addHandler(handler)
        LOGGER.setLevel(min(level for _, level in _attached))
        LOGGER.propagate = False
    try:
        yield
    finally:
        with _attaching:
            _attached.remove((handler, level))
            if all(other is not handler for other, _ in _attached):
                LOGGER.removeHandler(handler)
            if not _attached:
                LOGGER.setLevel(_as_found[0])
                LOGGER.propagate = _as_found[1]


class Pulse:
    """The task's threads write it, and the worker's heartbeat reads it. `flush` sends a heartbeat at once."""

    def __init__(self, flush: Callable[[], None] = lambda: None) -> None:
        self.in_user_code = False
        self._flush, self._size = flush, 0
        self._place: tuple[Any, ...] = (str,)
        self._waits: list[None] = []
        self._beats = self._beats_seen = 0
        self._moved = time.monotonic(), time.process_time()

    def beat(self) -> None:
        self._beats += 1

    def begin(self, size: int, *place: Any) -> None:
        """A step on `size` bytes of text begins. `place` is a function that says where, and then its arguments."""
        self._size, self._place = size, place
        self._beats += 1
        if size > LONG_STEP_BYTES:  # it may hold Python's lock throughout, which stops the heartbeat
            self._flush()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """For a wait that has a time limit of its own."""
        self._waits.append(None)
        try:
            yield
        finally:
            self._waits.pop()
            self.beat()

    def read(self) -> tuple[str, bool, float, float]:
        """The task's place, whether in user code, its seconds without progress, and those that its step may take."""
        now = time.monotonic(), time.process_time()
        seconds, computed = now[0] - self._moved[0], now[1] - self._moved[1]
        # dasktok's own code always comes to an end. A transform may loop, so there only a new row is progress.
        is_working = self._waits or computed > BUSY_SHARE * max(seconds, BUSY_SECONDS)
        if self._beats != self._beats_seen or (is_working and not self.in_user_code):
            self._beats_seen, self._moved, seconds = self._beats, now, 0.0
        describe, *arguments = self._place
        return describe(*arguments), self.in_user_code, seconds, self._size / SLOWEST_RATE


_UNREAD = Pulse()
_current_pulse: ContextVar[Pulse] = ContextVar("dasktok_pulse")


def current_pulse() -> Pulse:
    """That of the task at hand. Outside a task, one that nobody reads."""
    return _current_pulse.get(_UNREAD)


@contextlib.contextmanager
def pulsing(pulse: Pulse) -> Iterator[None]:
    token = _current_pulse.set(pulse)
    try:
        yield
    finally:
        _current_pulse.reset(token)
