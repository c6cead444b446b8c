"""The state of a run, folded from its events. Its size follows the number of workers, not the corpus."""

import collections
import contextlib
import dataclasses
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from dasktok.core.ledger import Account, Ledger
from dasktok.display.figures import (
    Effort,
    InputProgress,
    Progress,
    QueueState,
    RunState,
    Timeline,
    Unit,
    WorkerActivity,
)
from dasktok.display.scope import spelt
from dasktok.errors import Cancelled, DasktokError

RATE_WINDOW_SECONDS = 20.0
STALLED_SECONDS = 10.0
MOST_WARNINGS = 20
# A later stage is estimated as so many passes over the tokens, each of which reads and writes them. The usual is one.
PASSES = {"shuffle": 3, "mix": 3, "dedup": 2, "near-dedup": 3, "pack": 2, "write": 0.5}
TOKENS_COPIED_A_SECOND = 50_000_000  # by one worker
STAGE_START_SECONDS = 0.3
DEATH = "The worker at %s died. Its work is done again."


class Tracker:
    def __init__(self, title: str = "") -> None:
        self.title = title
        self.facts: dict[str, str] = {}
        self.ahead: Sequence[str] = ()  # the stages after the one at hand
        self.link: str | None = None  # to the dashboard
        self._status, self._failure, self._ended = "running", "", 0.0
        self._warnings: collections.deque[str] = collections.deque(maxlen=MOST_WARNINGS)
        self.run_id = secrets.token_hex(6)
        self.queue_state: Callable[[], QueueState | None] = lambda: None
        self._lock = threading.RLock()
        self._started = self._stage_started = self._moved = time.monotonic()
        self._stage_seconds: dict[str, float] = {}
        self._stage, self._total, self._done, self._reused = "start", 0, 0, 0
        self._unit: Unit = "input"
        self._documents = self._tokens = 0
        self._enough: int | None = None
        self._in_hand: dict[str, tuple[int, int, int]] = {}
        self._finished: set[str] = set()
        self._history: collections.deque[tuple[float, int]] = collections.deque()
        self._input = InputProgress()
        self._shards_reused = 0
        self._ledger = Ledger()
        self._account: Account = []
        self._workers: dict[str, WorkerActivity] = {}
        self._connected: int | None = None
        self._silences: dict[str, float] = {}  # of the workers that have a task, by address
        self._workers_died = 0
        self._timeline = Timeline()

    def _clock(self) -> float:
        """The time now, or the time at which the run ended, so that the views and the summary agree."""
        return self._ended or time.monotonic()

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    def stage_seconds(self) -> dict[str, float]:
        return {stage: round(seconds, 3) for stage, seconds in self._spent().items()}

    def _spent(self) -> dict[str, float]:
        earlier = self._stage_seconds.get(self._stage, 0.0)
        return self._stage_seconds | {self._stage: earlier + self._clock() - self._stage_started}

    def begin(self, stage: str, total: int, unit: Unit = "input", enough: int | None = None) -> None:
        """Begin a stage of `total` units. With `enough`, it ends as soon as it has made that many documents."""
        with self._lock:
            self._stage_seconds, self._input = self._spent(), self._input_progress(has_ended=True)
            self._stage_started = self._moved = time.monotonic()
            self._stage, self._total, self._done, self._reused = stage, total, 0, 0
            self._unit, self._enough = unit, enough
            self._in_hand.clear()
            self._history.clear()
            if unit == "input":
                self._documents = self._tokens = self._shards_reused = 0
                self._ledger, self._account = Ledger(), []
                self._finished.clear()
                self._timeline = Timeline()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            self._note_rate()

    def report_task(self, task: str, size: int, documents: int, tokens: int) -> None:
        """A task's totals so far. They replace its earlier ones, as it may run twice."""
        with self._lock:
            if self._unit == "input" and task not in self._finished:
                self._in_hand[task] = (size, documents, tokens)
                self._note_rate()

    def report_effort(self, address: str, name: str, host: str, effort: Effort) -> None:
        """What a worker did since its last report. Work that is done twice counts twice here."""
        with self._lock:
            worker = self._workers.get(address) or WorkerActivity(name, host)
            self._workers[address] = worker.after(effort)
            self._connected = self._connected or None  # any count of none is out of date

    def report_workers(
        self, silences: Mapping[str, float | None], gone: Collection[str], dead: Collection[str]
    ) -> None:
        """Note each connected worker's seconds of silence, or None if it has no task. `gone` includes `dead`."""
        with self._lock:
            self._silences = {address: seconds for address, seconds in silences.items() if seconds is not None}
            # While no worker has a task, the driver is at work.
            idle = min(self._silences.values(), default=0.0 if silences else math.inf)
            self._connected, self._moved = len(silences), max(self._moved, time.monotonic() - idle)
            self._workers_died += len(dead)
            for address in dead:
                self.warn(DEATH % address)
            for address in self._workers.keys() & gone:
                fate = "dead" if address in dead else "left"
                self._workers[address] = dataclasses.replace(self._workers[address], fate=fate)

    def warn(self, text: str) -> None:
        with self._lock:
            if text not in self._warnings:
                self._warnings.append(text)

    def finish_task(self, task: str, size: int, documents: int, tokens: int, reused: bool, shards: int = 0) -> None:
        with self._lock:
            self._in_hand.pop(task, None)
            self._finished.add(task)
            self._done += size
            self._reused += size if reused else 0
            self._shards_reused += shards if reused else 0
            self._documents += documents
            self._tokens += tokens
            self._note_rate()

    def count_rows(self, ledger: Ledger) -> None:
        """Add the ledger of a finished task."""
        with self._lock:
            self._ledger += ledger
            self._note_account(self._ledger.account())

    def _note_account(self, account: Account) -> None:
        self._account = [(spelt(label), count) for label, count in account]

    def settle(self, documents: int, tokens: int, input_bytes: int, account: Account) -> None:
        """The work is done. These are the manifest's totals, which count a row once for each column."""
        with self._lock:
            self._documents, self._tokens, self._ended = documents, tokens, self._clock()
            self._input = dataclasses.replace(self._input, done=input_bytes)
            self._note_account(account)

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """Set the run's status by how the block ends: finished, cancelled or failed."""
        try:
            yield
            self._status = "finished"
        except (Cancelled, KeyboardInterrupt):
            self._status = "cancelled"
            raise
        except BaseException as error:
            # Others may see a dashboard, and only dasktok's own messages are known to hold no secret.
            reason = spelt(str(error)) if isinstance(error, DasktokError) else f"An unexpected {type(error).__name__}."
            self._status, self._failure = "failed", reason
            raise
        finally:
            self._ended = self._clock()

    def _note_rate(self) -> None:
        now = self._moved = time.monotonic()
        if not self._history or now - self._history[-1][0] > 0.2:
            self._history.append((now, self._fresh()))
        while len(self._history) > 2 and now - self._history[1][0] > RATE_WINDOW_SECONDS:
            self._history.popleft()

    def _fresh(self) -> int:
        return self._done - self._reused + sum(size for size, _, _ in self._in_hand.values())

    def _input_progress(self, has_ended: bool = False) -> InputProgress:
        if self._unit != "input":
            return self._input
        rate = self._fresh() / (self._spent()[self._stage] or 1) if has_ended else 0.0
        return InputProgress(self._stage, self._fresh() + self._reused, self._total, self._reused, rate)

    def _held_up(self, idle_seconds: float) -> str | None:
        if self._done >= self._total:  # the rest is the driver's
            return None
        if self._connected == 0:
            return "waiting for workers"
        return "stalled" if self._connected and idle_seconds > STALLED_SECONDS else None

    def _quiet(self) -> dict[str, float]:
        return {address: seconds for address, seconds in self._silences.items() if seconds > STALLED_SECONDS}

    def _seconds_ahead(self, tokens: float) -> float:
        """Estimate the stages that have not begun, for this many tokens. Slow writing so far makes it longer."""
        efforts = [worker.recent for worker in self._workers.values() if not worker.fate]
        writing = sum(each.writing for each in efforts) / (sum(each.size for each in efforts) or 1)
        one_pass = max(tokens / TOKENS_COPIED_A_SECOND, writing * self._input_progress().total) / (self._connected or 1)
        return sum(STAGE_START_SECONDS + PASSES.get(stage, 1) * one_pass for stage in self.ahead)

    def progress(self) -> Progress:
        with self._lock:
            now, fresh = self._clock(), self._fresh()
            since, before = self._history[0] if len(self._history) > 1 else (now, fresh)
            done, held_up = fresh + self._reused, self._held_up(now - self._moved)
            documents = self._documents + sum(documents for _, documents, _ in self._in_hand.values())
            needed = done * self._enough // documents if self._enough and documents else self._total
            tokens = self._tokens + sum(tokens for _, _, tokens in self._in_hand.values())
            total = min(self._total, needed)
            return Progress(
                stage=self._stage,
                done=done,
                total=total,
                documents=documents,
                tokens=tokens,
                rate=max(0, fresh - before) / (now - since) if now > since and not held_up else 0.0,
                seconds=self.seconds,
                queue=self.queue_state(),
                unit=self._unit,
                held_up=held_up,
                idle_seconds=now - self._moved,
                seconds_ahead=self._seconds_ahead(tokens * total / done if self._unit == "input" and done else tokens),
                quiet_workers=len(self._quiet()),
            )

    def state(self) -> RunState:
        with self._lock:
            now, reading, quiet = self.progress(), self._input_progress(), self._quiet()
            if now.unit == "input" and reading.done > reading.reused:
                self._timeline.note(now.seconds, reading.done - reading.reused)
            return RunState(
                title=self.title,
                facts=self.facts,
                status=self._status,
                failure=self._failure,
                warnings=list(self._warnings),
                stages=list(self._spent()),
                ahead=self.ahead,
                now=now,
                input=reading,
                shards_reused=self._shards_reused,
                account=self._account,
                rates=self._timeline.rates(),
                workers=[dataclasses.replace(each, quiet=quiet.get(at)) for at, each in self._workers.items()],
                workers_died=self._workers_died,
            )
