"""The current run and task of a thread: for logging, for cancelling, and for telling a slow task from a hung one."""

import contextlib
import contextvars
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dasktok.errors import Cancelled, DasktokError

LOGGER = logging.getLogger("dasktok")
_spelling: contextvars.ContextVar[Callable[[str], str]] = contextvars.ContextVar("dasktok_spelling", default=str)
_attaching = threading.Lock()
_attached: list[tuple[logging.Handler, int]] = []
_as_found = (logging.NOTSET, True)


@dataclass(frozen=True)
class Scope:
    run_id: str
    cancelled: threading.Event = field(default_factory=threading.Event)
    dataset: str | None = None  # these two: if the run is part of a build
    build_id: str | None = None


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
    """Within the block, `respell` rewrites the messages that are shown, and an error that leaves it."""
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
    """The message as the current caller should read it: with flags on the command line, and keywords in Python."""
    return _spelling.get()(message)


def spelt_record(record: logging.LogRecord, text: str) -> str:
    """As `spelt`, unless the record is marked `verbatim`, as a user's own messages are."""
    return text if getattr(record, "verbatim", False) else spelt(text)


def current_run() -> str | None:
    return scope.run_id if (scope := _current.get()) else None


def current_scope() -> Scope | None:
    return _current.get()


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
