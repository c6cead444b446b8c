"""Workers' log records on their way to the driver's console and to a file for each rank."""

import contextlib
import dataclasses
import functools
import logging
import queue
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dasktok.core.units import counted
from dasktok.display.events import announce, subscribed
from dasktok.display.ranks import Rank, Ranks, is_shown
from dasktok.display.scope import LOGGER, attached, current_run, current_scope, spelt_record, start_thread
from dasktok.display.tracker import Tracker
from dasktok.errors import StoreError, continued

GATHERING_SECONDS = 1.5  # how long a warning waits for other workers to say the same

_relayed_here: set[str] = set()


class LogForwarder(logging.Handler):
    """On a worker, sends dasktok's records to the driver until it is closed."""

    def __init__(self, worker: Any, run_id: str, level: int) -> None:
        super().__init__(level)
        self._worker, self._run_id, self._attachment = worker, run_id, contextlib.ExitStack()
        self.addFilter(lambda _: current_run() in (None, run_id))
        if run_id not in _relayed_here:  # a worker inside the driver's process already logs there
            self._attachment.enter_context(attached(self, level))

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        # dasktok's own warnings count as repeats when only their values differ, such as the file in a retry.
        gist = None if hasattr(record, "asked_rank") else str(record.msg)  # None marks a user's own message
        sender = self._worker.address, socket.gethostname()
        content = *sender, record.levelno, text, gist, getattr(record, "asked_rank", None)
        announce(self._run_id, "log", content, self._worker)

    def close(self) -> None:
        self._attachment.close()
        super().close()


class LogFiles(logging.Handler):
    """`driver.log` and `rank-N.log`. Each is opened for a line at a time, as there may be thousands."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        run_id = current_run()
        self.addFilter(lambda _: not (scope := current_scope()) or run_id in (scope.run_id, scope.build_id))
        self._folder = Path(folder).expanduser()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / "driver.log").touch()
        except OSError as error:
            raise StoreError(f"Cannot write to --log-dir {folder}: {error.strerror}.") from None

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "global_rank", None) is None:
            self.write(Rank(socket.gethostname()), record.levelno, self.format(record))

    def write(self, rank: Rank, level: int, text: str) -> None:
        name = "driver.log" if rank.global_rank is None else f"rank-{rank.global_rank}.log"
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {logging.getLevelName(level)} [{rank}] {continued(text)}\n"
        with contextlib.suppress(OSError), (self._folder / name).open("a", encoding="utf-8") as file:
            file.write(line)


def _with_rank(record: logging.LogRecord) -> bool:
    for name, value in dataclasses.asdict(Rank(socket.gethostname())).items():
        record.__dict__.setdefault(name, value)
    return True


@contextlib.contextmanager
def keeping_logs(folder: str | None) -> Iterator[LogFiles | None]:
    """Within the block, the driver's records carry its host, and are written to `folder` if there is one."""
    files, handlers = LogFiles(folder) if folder else None, list(LOGGER.handlers)
    with contextlib.ExitStack() as stack:
        own = functools.partial(_with_rank)  # so that the end of another run does not remove it
        for handler in handlers:
            handler.addFilter(own)
            stack.callback(handler.removeFilter, own)
        if files:
            LOGGER.addHandler(files)
            stack.callback(LOGGER.removeHandler, files)
        try:
            yield files
        except BaseException as error:
            if files:
                files.write(Rank(socket.gethostname()), logging.ERROR, f"{type(error).__name__}: {error}")
            raise


class _Warnings(logging.Handler):
    def __init__(self, tracker: Tracker) -> None:
        super().__init__(logging.WARNING)
        self._tracker = tracker

    def emit(self, record: logging.LogRecord) -> None:
        if current_run() in (None, self._tracker.run_id):
            self._tracker.warn(spelt_record(record, record.getMessage()))


@contextlib.contextmanager
def noting_warnings(tracker: Tracker) -> Iterator[None]:
    """The run's warnings also go to its tracker, for the dashboard's page."""
    LOGGER.addHandler(handler := _Warnings(tracker))
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)


@dataclass
class _Repeats:
    first: Rank
    text: str
    verbatim: bool
    due: float | None  # None once it has been shown
    count: int = 0
    ranks: set[Rank] = field(default_factory=set)


class Relay:
    """Writes and shows workers' records, on a thread so that a slow disk or terminal cannot block the client."""

    def __init__(self, chosen: str | None, files: LogFiles | None) -> None:
        self.ranks = Ranks()
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._chosen, self._files = chosen, files
        self._warnings: dict[tuple[int, str], _Repeats] = {}
        self._waiting: list[tuple[int, str]] = []

    def work(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                if (content := self.inbox.get(timeout=0.2)) is None:
                    break
                self._take(*content)
            while self._waiting and (self._warnings[self._waiting[0]].due or 0) <= time.monotonic():
                self._show_warning(self._waiting.pop(0))
        for key in self._warnings:
            self._show_warning(key)

    def _take(self, address: str, host: str, level: int, text: str, gist: str | None, asked: int | None) -> None:
        rank = self.ranks.of(address, host)
        if self._files:
            self._files.write(rank, level, text)
        if level >= logging.WARNING:
            if (key := (level, gist or text)) not in self._warnings:
                self._warnings[key] = _Repeats(rank, text, gist is None, time.monotonic() + GATHERING_SECONDS)
                self._waiting.append(key)
            self._warnings[key].count += 1
            self._warnings[key].ranks.add(rank)
        elif level >= logging.INFO and is_shown(rank, self._chosen, asked):
            _show(rank, level, text, gist is None)

    def _show_warning(self, key: tuple[int, str]) -> None:
        repeats = self._warnings[key]
        times = counted(repeats.count, "time" if repeats.due else "more time")
        count = f" ({times}, on {counted(len(repeats.ranks), 'worker')})"
        if repeats.count:
            text = repeats.text + (count if repeats.count > 1 or not repeats.due else "")
            _show(repeats.first, key[0], text, repeats.verbatim)
        repeats.due, repeats.count, repeats.ranks = None, 0, set()


def _show(rank: Rank, level: int, text: str, verbatim: bool) -> None:
    logging.getLogger("dasktok.worker").log(
        level, "[rank %d] %s", rank.global_rank, text, extra=dataclasses.asdict(rank) | {"verbatim": verbatim}
    )


@contextlib.contextmanager
def relaying(client: Any, run_id: str, chosen: str | None, files: LogFiles | None) -> Iterator[Relay]:
    relay = Relay(chosen, files)
    thread = start_thread("dasktok-logs", relay.work)
    _relayed_here.add(run_id)
    try:
        with subscribed(client, run_id, "log", relay.inbox.put, misses_none=True):
            yield relay
    finally:
        _relayed_here.discard(run_id)
        relay.inbox.put(None)
        thread.join()
