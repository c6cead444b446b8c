"""Keeping as many batch jobs as there is work for: which to submit, replace and release, and when to give up."""

import collections
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dasktok.clusters.batch import BatchSystem, Listed
from dasktok.clusters.diagnosis import explained
from dasktok.errors import ClusterError
from dasktok.progress.tracker import QueueState

log = logging.getLogger(__name__)

ASK_SECONDS = (2.0, 30.0)  # between questions to the queue: just after a change, and when all is quiet
CONNECT_SECONDS = 600.0  # imports can take minutes on a busy file system
RETURN_SECONDS = 120.0  # for a running job's workers to be started again
SURPLUS_SECONDS = 30.0  # the next stage may soon want the job, and a new one would have to queue
FORGIVE_SECONDS = 600.0  # until a job that failed to start is tried again
ROUNDS = 3  # how often every job may be lost with no task finished

_WAITING = ("PENDING", "CONFIGURING", "SUSPENDED", "STOPPED", "REQUEUE", "RESV_DEL_HOLD")
_RUNNING = ("RUNNING", "RESIZING", "SIGNALING")
_TAKEN_AWAY = ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")


@dataclass(frozen=True)
class Seen:
    """A connected worker."""

    name: str
    busy: bool
    fault: str | None


@dataclass
class BatchJob:
    id: str
    log: Path
    reason: str = "submitted"
    heard: float | None = None  # when it was found to run, or last had a worker; None while it waits
    connected: bool = False
    present: bool = False
    busy: bool = False


class Fleet:
    """Used by one thread, but for `state` and `progressed`."""

    def __init__(self, batch: BatchSystem, script: Callable[[str], str], log_file: Callable[[str], Path]) -> None:
        self._batch, self._script, self._log_file = batch, script, log_file
        self._names = (f"{batch.job_name}-{number}" for number in itertools.count())
        self._jobs: dict[str, BatchJob] = {}
        self._asked, self._interval, self._queue_answers = time.monotonic(), ASK_SECONDS[0], True
        self._surplus_since: float | None = None
        self._most = 1
        self.state = QueueState(0, 0, ())
        self.forgive()

    def forgive(self) -> None:
        self._failures: list[float] = []
        self._ended_in_vain, self._last_end, self._worked = 0, "", False

    def progressed(self) -> None:
        self._ended_in_vain, self._worked = 0, True

    def tend(self, workers: Sequence[Seen], wanted: int | None, stopping: Callable[[], bool]) -> None:
        """One round. With `wanted` None, no job is added or released. Raises when there is no hope."""
        self._note_workers(workers)
        if self._jobs and time.monotonic() - self._asked >= self._interval:
            self._ask_queue()
        self._drop_silent()
        try:
            if wanted is not None:
                self._release(len(self._jobs) - wanted)
                self._fill(wanted, stopping)
        finally:
            waiting = collections.Counter(job.reason for job in self._jobs.values() if job.heard is None)
            reasons = tuple(reason for reason, _ in waiting.most_common() if reason not in ("None", "submitted"))
            self.state = QueueState(len(self._jobs) - waiting.total(), waiting.total(), reasons)

    def cancel_all(self) -> None:
        self._batch.cancel_all([job.id for job in self._jobs.values()])
        self._jobs.clear()
        self.state = QueueState(0, 0, ())

    def _note_workers(self, workers: Sequence[Seen]) -> None:
        by_job = collections.defaultdict(list)
        for worker in workers:  # one of several in a job has a number after the job's name
            by_job[worker.name if worker.name in self._jobs else worker.name.rpartition("-")[0]].append(worker)
        for name, job in list(self._jobs.items()):
            own = by_job[name]
            if job.present and not own:
                self._interval = ASK_SECONDS[0]
            job.present, job.busy = bool(own), any(worker.busy for worker in own)
            if own:
                job.connected, job.heard = True, time.monotonic()
            if fault := next((worker.fault for worker in own if worker.fault), None):
                self._cancel([name])
                self._failed(f"Job {job.id} cannot do the work. {fault}", told=True)

    def _ask_queue(self) -> None:
        self._interval = min(1.5 * self._interval, ASK_SECONDS[1])
        try:
            listing = self._batch.listing()
        except ClusterError as error:
            if self._queue_answers:
                log.warning("The queue does not answer, so a lost job may go unnoticed for now: %s", error)
            self._queue_answers = False
            return
        finally:
            self._asked = time.monotonic()
        self._queue_answers = True
        if listing is not None:
            for name, job in list(self._jobs.items()):
                self._note_state(name, job, listing.get(job.id, Listed("GONE", "")))

    def _note_state(self, name: str, job: BatchJob, listed: Listed) -> None:
        if listed.state.startswith(_WAITING):
            job.reason, job.heard, job.connected = listed.reason, None, False
        elif listed.state in _RUNNING:
            job.heard = job.heard or time.monotonic()
        elif listed.state == "COMPLETING" and not job.connected:
            pass  # how it ended is not known yet
        else:
            del self._jobs[name]
            how = "" if listed.state in ("COMPLETING", "GONE") else f" ({listed.state})"
            if job.connected or listed.state in _TAKEN_AWAY:
                self._lost(job, f"Job {job.id} ended{how}.")
            else:
                self._failed(explained(f"Job {job.id} ended{how} before a worker connected.", job.log))

    def _drop_silent(self) -> None:
        for name, job in list(self._jobs.items()):
            silence = time.monotonic() - job.heard if job.heard else 0
            if job.connected and silence > RETURN_SECONDS:
                self._cancel([name])
                self._lost(job, f"Job {job.id} has lost its workers.")
            elif silence > CONNECT_SECONDS:
                self._cancel([name])
                self._failed(explained(f"Job {job.id} ran for {silence:.0f} s, and no worker connected.", job.log))

    def _lost(self, job: BatchJob, what: str) -> None:
        log.warning("%s Only the work in its hands is done again.", what)
        self._ended_in_vain += 1
        self._last_end = explained(
            f"Jobs keep ending before any task is finished. {what}",
            job.log,
            "Give them a longer --walltime or more --memory, then run the same command again.",
        )

    def _failed(self, why: str, jobs: int = 1, told: bool = False) -> None:
        if self._jobs and not told:  # otherwise it is about to be the error, or to be tried again
            log.warning("%s", why.partition("\n")[0] if self._failures else why)
        self._failures += [time.monotonic()] * jobs
        self._ended_in_vain += 1
        self._last_end = f"No job works. {why}"

    def _fill(self, wanted: int, stopping: Callable[[], bool]) -> None:
        self._most = max(self._most, wanted)
        self._failures = [at for at in self._failures if time.monotonic() - at < FORGIVE_SECONDS]
        # Where jobs have worked, one that fails to start may only have met a bad node.
        allowed = max(wanted - len(self._failures), 1 if self._worked else 0)
        if self._ended_in_vain > ROUNDS * self._most:
            allowed = 0
        if not allowed and not self._jobs:
            raise ClusterError(self._last_end)
        for _ in range(min(allowed - len(self._jobs), 10)):  # the rest in later rounds
            if stopping():
                return
            name = next(self._names)
            try:
                self._jobs[name] = BatchJob(self._batch.submit(self._script(name)), self._log_file(name))
            except ClusterError as error:
                self._failed(f"A job was refused: {error}", jobs=allowed - len(self._jobs))
                return
            self._interval = ASK_SECONDS[0]

    def _release(self, surplus: int) -> None:
        self._surplus_since = (self._surplus_since or time.monotonic()) if surplus > 0 else None
        if self._surplus_since and time.monotonic() - self._surplus_since >= SURPLUS_SECONDS:
            idle = [name for name, job in reversed(self._jobs.items()) if not job.busy]
            idle.sort(key=lambda name: (self._jobs[name].present, self._jobs[name].heard is not None))
            self._cancel(idle[:surplus])

    def _cancel(self, names: Sequence[str]) -> None:
        try:
            self._batch.cancel([self._jobs.pop(name).id for name in names])
        except ClusterError as error:
            log.warning("Could not cancel a job: %s", error)
