"""The state of a build, which is that of its datasets. The views take it as they take a run's."""

import dataclasses
import logging

from dasktok.display.figures import DatasetRow, Effort, Progress, RunState
from dasktok.display.scope import Scope, within
from dasktok.display.tracker import Tracker

log = logging.getLogger(__name__)


class _Part(Tracker):
    """The tracker of one dataset's run. The workers and the warnings belong to the whole build."""

    def __init__(self, name: str, whole: Tracker) -> None:
        super().__init__(name)
        self._whole = whole

    def report_effort(self, address: str, name: str, host: str, effort: Effort) -> None:
        super().report_effort(address, name, host, effort)
        self._whole.report_effort(address, name, host, effort)

    def warn(self, text: str) -> None:
        self._whole.warn(f"{self.title}: {text}")

    def restart(self) -> None:
        self._started = self._stage_started = self._moved = self._clock()


class BuildTracker(Tracker):
    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.parts: dict[str, _Part] = {}
        self.has_cluster = False
        self._rows: dict[str, DatasetRow] = {}
        self._has_failed = False

    def add(self, name: str) -> Tracker:
        return self.parts.setdefault(name, _Part(name, self))

    def set(self, name: str, state: str, reason: str | None = None, error: str | None = None) -> None:
        """Without a reason, the earlier one stays."""
        with self._lock:
            earlier = self._rows.get(name)
            self._rows[name] = DatasetRow(name, state, reason or (earlier.reason if earlier else None), error)
        if state == "running":
            self.parts[name].restart()
        if state in ("running", "built", "skipped"):
            with within(Scope(self.run_id)):
                log.info("%-10s %s%s", state.capitalize(), name, f", as {reason}" if reason else "")

    def state_of(self, name: str) -> str:
        return self._rows[name].state

    def end(self, has_failed: bool) -> None:
        self._has_failed = has_failed

    def rows(self) -> list[DatasetRow]:
        with self._lock:
            rows = list(self._rows.values())
        return [
            dataclasses.replace(row, now=self.parts[row.name].progress()) if row.state in ("running", "built") else row
            for row in rows
        ]

    def progress(self) -> Progress:
        rows = self.rows()
        due = [row for row in rows if row.state != "fresh"]
        runs, running = (
            [row.now for row in rows if row.now],
            [row.now for row in rows if row.state == "running" and row.now],
        )
        is_held_up = running and all(now.held_up for now in running)
        return Progress(
            stage="build" if rows else "start",
            done=sum(row.state not in ("waiting", "running") for row in due),
            total=len(due),
            documents=sum(now.documents for now in runs),
            tokens=sum(now.tokens for now in runs),
            rate=0.0,
            seconds=self.seconds,
            queue=self.queue_state(),
            unit="tasks",
            held_up=running[0].held_up if is_held_up else None,
            idle_seconds=min((now.idle_seconds for now in running), default=0.0),
            quiet_workers=max((now.quiet_workers for now in running), default=0),
            datasets=tuple(rows),
        )

    def state(self) -> RunState:
        state = super().state()
        status = "failed" if self._has_failed and state.status == "finished" else state.status
        return dataclasses.replace(state, status=status, stages=())
