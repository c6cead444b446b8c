"""A run at one moment, as values: its progress, and each worker's speed. Every view shows these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from dasktok.core.ledger import Account

MEMORY_SECONDS = 30.0  # a worker's figures cover about this much of its latest work
MOST_POINTS = 240
Unit = Literal["input", "bytes", "tasks"]  # bytes of the input; other bytes, once all of that is done; or tasks


class Effort(NamedTuple):
    """Bytes of input, and the seconds that went into them. `reading` is the wait for input that was not read ahead."""

    size: float = 0.0
    reading: float = 0.0
    encoding: float = 0.0
    writing: float = 0.0

    @property
    def seconds(self) -> float:
        return self.reading + self.encoding + self.writing

    @property
    def rate(self) -> float:
        return self.size / self.seconds if self.seconds else 0.0

    def plus(self, other: "Effort", kept: float = 1.0) -> "Effort":
        return Effort(*(mine * kept + theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True)
class WorkerActivity:
    name: str
    host: str
    size: float = 0.0
    recent: Effort = Effort()  # noqa: RUF009
    fate: str | None = None  # `dead`, or `left` if it was let go
    quiet: float | None = None  # its seconds of silence, once they are too many

    def after(self, effort: Effort) -> "WorkerActivity":
        recent = self.recent.plus(effort, math.exp(-effort.seconds / MEMORY_SECONDS))
        return WorkerActivity(self.name, self.host, self.size + effort.size, recent, self.fate)


class Timeline:
    """(seconds, bytes so far), thinned as the run goes on so that it never outgrows a chart."""

    def __init__(self) -> None:
        self.points: list[tuple[float, int]] = []
        self._step = 1.0

    def note(self, seconds: float, done: int) -> None:
        if not self.points or seconds - self.points[-1][0] >= self._step:
            self.points.append((seconds, done))
        if len(self.points) > MOST_POINTS:
            self.points, self._step = self.points[::2], 2 * self._step

    def rates(self) -> list[tuple[float, float]]:
        """(seconds, bytes a second), each averaged over three points because reports arrive unevenly."""
        spans = ((self.points[max(0, at - 3)], self.points[at]) for at in range(1, len(self.points)))
        return [(end, max(0, after - before) / (end - start)) for (start, before), (end, after) in spans]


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
class Progress:
    """How far a run is. `done`, `total` and `rate` are in the stage's `unit`. A run that is held up has no rate."""

    stage: str
    done: int
    total: int
    documents: int
    tokens: int
    rate: float
    seconds: float
    queue: QueueState | None = None
    unit: Unit = "input"
    held_up: str | None = None  # `stalled` or `waiting for workers`
    idle_seconds: float = 0.0  # since the last sign of work
    seconds_ahead: float = 0.0  # an estimate of the stages that have not begun
    quiet_workers: int = 0  # workers that have a task and show no sign of work
    datasets: tuple["DatasetRow", ...] = ()  # of a build

    @property
    def in_bytes(self) -> bool:
        return self.unit != "tasks"

    @property
    def share(self) -> float:
        return min(1.0, self.done / self.total) if self.total else 0.0

    @property
    def seconds_left(self) -> float | None:
        """The time left in the whole run: this stage at its current rate, and then the stages ahead."""
        return max(0, self.total - self.done) / self.rate + self.seconds_ahead if self.rate else None


@dataclass(frozen=True)
class DatasetRow:
    """A dataset of a build: fresh, waiting, running, built, failed or skipped, and in a dry run also stale."""

    name: str
    state: str
    reason: str | None  # why it is built, or skipped
    error: str | None = None
    now: Progress | None = None


@dataclass(frozen=True)
class InputProgress:
    """How far the latest stage that read the input has come, in bytes of input."""

    stage: str = "start"
    done: int = 0
    total: int = 0
    reused: int = 0
    rate: float = 0.0  # over the whole stage, once it has ended


@dataclass(frozen=True)
class RunState:
    """Everything that a view shows of a run."""

    title: str
    facts: Mapping[str, str]  # what the job is
    status: str  # running, finished, failed, cancelled, or unreachable
    failure: str
    warnings: Sequence[str]
    stages: Sequence[str]  # the stages that have begun
    ahead: Sequence[str]
    now: Progress
    input: InputProgress
    shards_reused: int
    account: Account  # of the finished tasks, and at the end that of the manifest
    rates: Sequence[tuple[float, float]]
    workers: Sequence[WorkerActivity]
    workers_died: int

    @property
    def headline(self) -> str:
        return (self.status == "running" and self.now.held_up) or self.status

    def as_unreachable(self) -> Self:
        return replace(self, status="unreachable") if self.status == "running" else self
