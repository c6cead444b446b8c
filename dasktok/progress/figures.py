"""A run at one moment, as values. Every view shows these, so that a figure means the same in each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from dasktok.ledger import Account
from dasktok.progress.activity import WorkerActivity

Unit = Literal["input", "bytes", "tasks"]  # bytes of the input; other bytes, once all of that is done; or tasks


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
    """`done`, `total` and `rate` count the stage's own `unit`. A run that is held up has no rate."""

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

    @property
    def in_bytes(self) -> bool:
        return self.unit != "tasks"

    @property
    def share(self) -> float:
        return min(1.0, self.done / self.total) if self.total else 0.0

    @property
    def seconds_left(self) -> float | None:
        return max(0, self.total - self.done) / self.rate if self.rate else None


@dataclass(frozen=True)
class Reading:
    """The last stage that went through the input, in bytes of that."""

    stage: str = "start"
    done: int = 0
    total: int = 0
    reused: int = 0
    rate: float = 0.0  # over the whole stage, once it has ended


@dataclass(frozen=True)
class Picture:
    """All that a view shows."""

    title: str
    facts: Mapping[str, str]  # what the job is
    status: str  # running, finished, failed, cancelled, or lost if its driver is not heard from
    failure: str
    warnings: Sequence[str]
    stages: Sequence[str]  # those that have begun
    ahead: Sequence[str]
    now: Snapshot
    input: Reading
    shards_reused: int
    account: Account  # of the finished tasks, and at the end that of the manifest
    rates: Sequence[tuple[float, float]]
    workers: Sequence[WorkerActivity]
    workers_died: int

    @property
    def headline(self) -> str:
        return (self.status == "running" and self.now.held_up) or self.status

    def as_lost(self) -> Self:
        return replace(self, status="lost") if self.status == "running" else self
