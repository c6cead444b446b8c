"""The state of a run, folded from its events. Its size follows the number of workers, not the corpus."""

import collections
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

RATE_WINDOW_SECONDS = 20.0


@dataclass(frozen=True)
class QueueState:
    """A cluster's batch jobs. `reasons` are the queue's own words for why some wait, the commonest first."""

    running: int
    pending: int
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        why = f" ({', '.join(self.reasons[:2])})" if self.reasons else ""
        return f"jobs: {self.running} running" + (f", {self.pending} pending{why}" if self.pending else "")


@dataclass(frozen=True)
class Snapshot:
    """`done`, `total` and `rate` count the stage's own unit: bytes, or tasks when it builds the index."""

    stage: str
    done: int
    total: int
    documents: int
    tokens: int
    rate: float
    seconds: float
    queue: QueueState | None = None

    @property
    def share(self) -> float:
        return min(1.0, self.done / self.total) if self.total else 0.0

    @property
    def seconds_left(self) -> float | None:
        return max(0, self.total - self.done) / self.rate if self.rate else None


class Tracker:
    def __init__(self) -> None:
        self.run_id = secrets.token_hex(6)
        self.queue_state: Callable[[], QueueState | None] = lambda: None
        self._lock = threading.Lock()
        self._started = self._stage_started = time.monotonic()
        self._stage_seconds: collections.Counter[str] = collections.Counter()
        self._stage, self._total, self._done, self._reused = "start", 0, 0, 0
        self._documents = self._tokens = 0
        self._in_hand: dict[str, tuple[int, int, int]] = {}
        self._finished: set[str] = set()
        self._history: collections.deque[tuple[float, int]] = collections.deque()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def stage_seconds(self) -> dict[str, float]:
        spent = self._stage_seconds + collections.Counter({self._stage: time.monotonic() - self._stage_started})
        return {stage: round(seconds, 3) for stage, seconds in spent.items()}

    def begin(self, stage: str, total: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._stage_seconds[self._stage] += now - self._stage_started  # type: ignore[assignment]
            self._stage, self._stage_started, self._total, self._done, self._reused = stage, now, total, 0, 0
            self._history.clear()
            if stage == "tokenize":
                self._documents = self._tokens = 0
                self._in_hand.clear()
                self._finished.clear()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            self._note_rate()

    def report_share(self, share: str, size: int, documents: int, tokens: int) -> None:
        """A share's totals so far. They replace its earlier ones, as a task may run twice."""
        with self._lock:
            if self._stage == "tokenize" and share not in self._finished:
                self._in_hand[share] = (size, documents, tokens)
                self._note_rate()

    def finish_share(self, share: str, size: int, documents: int, tokens: int, reused: bool) -> None:
        with self._lock:
            self._in_hand.pop(share, None)
            self._finished.add(share)
            self._done += size
            self._reused += size if reused else 0
            self._documents += documents
            self._tokens += tokens
            self._note_rate()

    def _note_rate(self) -> None:
        now = time.monotonic()
        if not self._history or now - self._history[-1][0] > 0.2:
            self._history.append((now, self._fresh()))
        while len(self._history) > 2 and now - self._history[1][0] > RATE_WINDOW_SECONDS:
            self._history.popleft()

    def _fresh(self) -> int:
        return self._done - self._reused + sum(size for size, _, _ in self._in_hand.values())

    def snapshot(self) -> Snapshot:
        with self._lock:
            now, fresh = time.monotonic(), self._fresh()
            since, before = self._history[0] if len(self._history) > 1 else (now, fresh)
            return Snapshot(
                stage=self._stage,
                done=fresh + self._reused,
                total=self._total,
                documents=self._documents + sum(documents for _, documents, _ in self._in_hand.values()),
                tokens=self._tokens + sum(tokens for _, _, tokens in self._in_hand.values()),
                rate=max(0, fresh - before) / (now - since) if now > since else 0.0,
                seconds=self.seconds,
                queue=self.queue_state(),
            )
