"""Workers in batch jobs: a SLURMCluster, or its kin, that is scaled to the work and replaces lost jobs."""

import asyncio
import collections
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

from distributed import Client

from dasktok.clusters.base import SCHEDULER_OPTIONS, Cluster, allow_open_files
from dasktok.clusters.batch_commands import BatchSystem, Slurm, slurm_clusters
from dasktok.clusters.batch_jobs import (
    FILE,
    JOBS,
    WatchedJob,
    explained,
    jobqueue,
    make_log_directory,
    script_for,
)
from dasktok.clusters.dask_internals import LOOPBACK, HookedCluster
from dasktok.clusters.security import throwaway_keys
from dasktok.core.units import counted
from dasktok.display.figures import QueueState
from dasktok.errors import ClusterError, UsageError

log = logging.getLogger(__name__)

ASK_SECONDS = (2.0, 30.0)  # between questions to the queue: just after a change, and when all is quiet
LISTED_SECONDS = 15.0  # for a new job to appear in the queue's list, which some systems cache
PROLOGUE_SECONDS = 300.0  # for a job to reach its workers' start, beyond their own death timeout
RETURN_SECONDS = 60.0  # for a running job's workers to be started again
SURPLUS_SECONDS = 30.0  # the next stage may soon want the job, and a new one would have to queue
FORGIVE_SECONDS = 600.0  # until a job that failed to start is tried again
ROUNDS = 3  # how often every job may be lost with no task finished

_WAITING = ("PENDING", "CONFIGURING", "REQUEUE", "RESV_DEL_HOLD")
_PAUSED = ("SUSPENDED", "STOPPED")
_RUNNING = ("RUNNING", "RESIZING", "SIGNALING")
_TAKEN_AWAY = ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")


class WatchedCluster(HookedCluster):
    """Mixed into SLURMCluster and its kin. Keeps `wanted` jobs alive; `max_jobs` is the most that a run may want."""

    def __init__(self, max_jobs: int, unfit: Callable[[], Mapping[str, str]], **options: Any) -> None:
        self.max_jobs, self._unfit, self._batch_system = max_jobs, unfit, options["batch_system"]
        self._asked, self._interval, self._queue_answers = time.monotonic(), ASK_SECONDS[0], True
        self._surplus_since: float | None = None
        self._connected: dict[str, list[Any]] = {}  # the scheduler's workers, by their job's name
        self._joined: dict[str, set[str]] = collections.defaultdict(set)  # every address that each job has had
        self._most = 1
        self.removed: set[str] = set()  # the addresses of workers that were sent away, and will not be back
        self.wanted: int | None = None  # with None, no job is added or released
        self.queue_state = QueueState(0, 0, ())
        self.forgive()
        super().__init__(**options)

    def on_start(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    def on_join(self, address: str, worker_name: str) -> None:
        self._joined[_job_of(worker_name)].add(address)  # it may be gone by the watch's next round

    def scale(self, *args: Any, **kwargs: Any) -> Any:
        """Scale as dask-jobqueue does. The watch then keeps this many jobs, and later runs ask for no more."""
        scaling = super().scale(*args, **kwargs)
        self.wanted = len(self.worker_spec)
        self.max_jobs = self.wanted or self.max_jobs
        return scaling

    async def scale_down(self, workers: list[str]) -> None:
        await super().scale_down(workers)
        self.wanted = len(self.worker_spec)

    def on_close(self) -> None:
        self._watching.cancel()

    def on_last_submission(self) -> None:
        self.worker_spec.clear()
        try:  # all at once, and with no thread, which Python refuses as it exits
            self._batch_system.cancel_all([job.job_id for job in self.workers.values() if job.job_id])
        except ClusterError as error:
            log.warning("Could not cancel the jobs named %s, so please do: %s", self.name, error)
        for job in self.workers.values():
            job.job_id = None

    def forgive(self) -> None:
        """Forget the failures of earlier runs."""
        self._failures: list[float] = []
        self._ended_in_vain, self._last_end, self._worked = 0, "", False
        self.error: Exception | None = None

    def progressed(self) -> None:
        self._ended_in_vain, self._worked = 0, True

    @property
    def _jobs(self) -> list[WatchedJob]:
        return [job for name, job in self.workers.items() if name in self.worker_spec]

    async def _watch(self) -> None:
        while True:
            try:
                if self._jobs and time.monotonic() - self._asked >= self._interval:
                    await self._ask_queue()
                await self._check_jobs()
                if (wanted := self.wanted) is not None and not self.error:
                    await self._release(len(self._jobs) - wanted)
                    await self._fill(wanted)
            except Exception as error:  # for the run to raise
                self.error = error
            waiting = collections.Counter(job.reason for job in self._jobs if job.heard is None)
            reasons = tuple(reason for reason, _ in waiting.most_common() if reason not in ("None", "submitted"))
            self.queue_state = QueueState(len(self._jobs) - waiting.total(), waiting.total(), reasons)
            await asyncio.sleep(0.5)

    async def _ask_queue(self) -> None:
        self._interval, jobs = min(1.5 * self._interval, ASK_SECONDS[1]), self._jobs
        try:
            states = await asyncio.to_thread(self._batch_system.states)
        except ClusterError as error:
            if self._queue_answers:
                log.warning("The queue does not answer, so a lost job may go unnoticed for now: %s", error)
            self._queue_answers = False
            return
        finally:
            self._asked = time.monotonic()
        self._queue_answers = True
        for job in jobs:
            if job.job_id not in states and self._asked - job.submitted < LISTED_SECONDS:
                continue
            state, reason = states.get(job.job_id, ("ENDED", ""))
            if state.startswith((*_WAITING, *_PAUSED)) and not job.addresses:
                job.reason, job.heard = reason, None
            elif state in (*_RUNNING, *_PAUSED):
                job.heard = job.heard or time.monotonic()
            elif state != "COMPLETING" or job.addresses:  # otherwise, how it ended is not known yet
                job.end = "REQUEUED" if state.startswith(_WAITING) else state

    async def _check_jobs(self) -> None:
        before, self._connected = self._connected, collections.defaultdict(list)
        for worker in self.scheduler.workers.values():
            self._connected[_job_of(worker.name)].append(worker)
        for job in self._jobs:
            job.addresses = self._joined[job.name].copy()
            if workers := self._connected[job.name]:
                job.heard = time.monotonic()
            elif before.get(job.name):
                self._interval = ASK_SECONDS[0]
            silence, unfit = time.monotonic() - job.heard if job.heard else 0, self._unfit()
            how = "" if job.end in ("COMPLETING", "ENDED") else f" ({job.end})"
            if job.refusal:
                untried = (self.wanted or 0) - len(self._jobs) - len(self._failures)
                await self._failed(job, f"A job was refused: {job.refusal}", 1 + max(0, untried))
            elif faults := [unfit[worker.address] for worker in workers if worker.address in unfit]:
                await self._failed(job, f"Job {job.job_id} cannot do the work. {faults[0]}", told=True)
            elif job.end in _TAKEN_AWAY or (job.end and job.addresses):
                await self._lost(job, f"Job {job.job_id} ended{how}.")
            elif job.end:
                await self._failed(job, explained(f"Job {job.job_id} ended{how} before a worker connected.", job.log))
            elif job.addresses and not workers and (silence > RETURN_SECONDS or job.addresses & self.removed):
                await self._lost(job, f"Job {job.job_id} has lost its workers.")
            elif silence > PROLOGUE_SECONDS + job.death_timeout:
                what = f"Job {job.job_id} ran for {silence:.0f} s, and no worker connected."
                await self._failed(job, explained(what, job.log))

    async def _lost(self, job: WatchedJob, what: str) -> None:
        log.warning("%s Only the work in its hands is done again.", what)
        self._ended_in_vain += 1
        fix = "Give them a longer --walltime or more --memory, then run the same command again."
        self._last_end = explained(f"Jobs keep ending before any task is finished. {what}", job.log, fix)
        await self._cancel([job])

    async def _failed(self, job: WatchedJob, why: str, count: int = 1, told: bool = False) -> None:
        others = any(other is not job and not other.refusal for other in self._jobs)
        if others and not told and not (job.refusal and self._last_end.endswith(why)):  # or it will be the error
            log.warning("%s", why.partition("\n")[0] if self._failures else why)
        self._failures += [time.monotonic()] * count
        self._ended_in_vain += 1
        self._last_end = f"No job works. {why}"
        await self._cancel([job])

    async def _fill(self, wanted: int) -> None:
        self._most = max(self._most, wanted)
        self._failures = [at for at in self._failures if time.monotonic() - at < FORGIVE_SECONDS]
        # Where jobs have worked, one that fails to start may only have met a bad node.
        allowed = max(wanted - len(self._failures), 1 if self._worked else 0)
        if self._ended_in_vain > ROUNDS * self._most:
            allowed = 0
        if wanted and not allowed and not self._jobs:
            raise ClusterError(self._last_end)
        if allowed > (planned := len(self.worker_spec)):
            self._interval = ASK_SECONDS[0]
            HookedCluster.scale(self, min(allowed, planned + 10))  # the rest in later rounds
            await asyncio.shield(self)

    async def _release(self, surplus: int) -> None:
        self._surplus_since = (self._surplus_since or time.monotonic()) if surplus > 0 else None
        if self._surplus_since and time.monotonic() - self._surplus_since >= SURPLUS_SECONDS:
            busy = {name for name, own in self._connected.items() if any(w.processing or w.has_what for w in own)}
            idle = [job for job in reversed(self._jobs) if job.name not in busy]
            idle.sort(key=lambda job: (bool(self._connected[job.name]), job.heard is not None))
            await self._cancel(idle[:surplus])

    async def _cancel(self, jobs: list[WatchedJob]) -> None:
        await asyncio.shield(super().scale_down([job.name for job in jobs]))
        for worker in [each for job in jobs for each in self._connected[job.name]]:  # a dead node closes no connection
            await self.scheduler.remove_worker(worker.address, stimulus_id="dasktok-cancel")


def _job_of(worker_name: object) -> str:
    """A job is named dasktok-ID-N, and each of several workers in it has one more number."""
    return "-".join(str(worker_name).split("-")[:3])


class SLURMCluster(WatchedCluster, jobqueue.SLURMCluster): ...


class PBSCluster(WatchedCluster, jobqueue.PBSCluster): ...


class LSFCluster(WatchedCluster, jobqueue.LSFCluster): ...


class SGECluster(WatchedCluster, jobqueue.SGECluster): ...


CLUSTERS = {"slurm": SLURMCluster, "pbs": PBSCluster, "lsf": LSFCluster, "sge": SGECluster}


class BatchCluster(Cluster):
    def __init__(self, kind: str, jobs: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self._kind, self._jobs, self._settings, self._processes = kind, jobs, settings, settings["processes"]
        name = f"dasktok-{secrets.token_hex(6)}"
        self._script = script_for(kind, settings, name)
        self.batch_system = Slurm(name, slurm_clusters(self._script)) if kind == "slurm" else BatchSystem(kind, name)
        self._cluster: Any = None
        self._unfinished: dict[str, int] = {}

    @property
    def size(self) -> int:  # type: ignore[override]
        return (self._cluster.max_jobs if self._cluster else self._jobs) * self._processes

    def describe(self) -> str:
        jobs = (self._cluster and self._cluster.wanted) or self._jobs
        return f"{self._kind}, {counted(jobs, 'job')} of {counted(self._processes, 'worker')}"

    def job_script(self) -> str:
        return self._script

    def queue_state(self) -> QueueState | None:
        return self._cluster.queue_state if self._cluster else None

    def request(self, tasks: int) -> None:
        allow_open_files(min(tasks, self.size))
        with self._starting:
            is_idle = not self._cluster or not self._unfinished
            if not self._cluster:
                self._start()
        if is_idle:
            self._cluster.forgive()
        self._want(max(1, tasks) + sum(self._unfinished.copy().values()))

    def expect(self, stage: str, tasks: int) -> None:
        self._unfinished[stage] = tasks
        if not tasks:
            del self._unfinished[stage]
        if self._cluster:
            self._want(sum(self._unfinished.copy().values()))

    def _want(self, tasks: int) -> None:
        self._cluster.wanted = -(-min(tasks, self.size) // self._processes) or None

    def progressed(self) -> None:
        self._cluster.progressed()

    def replace(self, worker_address: str) -> None:
        self._cluster.removed.add(worker_address)
        super().replace(worker_address)

    def _check_workers(self) -> None:
        if error := self._cluster.error:
            raise error

    def _start(self) -> None:
        try:
            if self._kind == "slurm":
                self.batch_system.submit(self._script, "--test-only")
        except ClusterError as error:
            raise ClusterError(
                f"The job cannot be submitted: {error}\n"
                f"Check --queue, --account, --cores, --memory and --walltime, or the same in {FILE}."
            ) from None
        make_log_directory(self._settings)
        name, own = self.batch_system.job_name, self._settings["scheduler_options"]
        security = self._cleanup.enter_context(throwaway_keys(self._settings["shared_temp_directory"], name))
        tls = {"protocol": "tls", "security": security}
        scheduler = {"dashboard": True, "dashboard_address": f"{LOOPBACK}:0", "port": 0, **SCHEDULER_OPTIONS, **own}
        options = self._settings | tls | {"name": name, "job_name": name, "scheduler_options": scheduler | tls}
        options |= {"job_cls": JOBS[self._kind], "batch_system": self.batch_system}
        try:
            cluster = CLUSTERS[self._kind](self._jobs, lambda: self._unfit, **options)
        except (RuntimeError, OSError, TypeError, ValueError) as error:
            raise UsageError(
                f"The scheduler cannot start: {error.__cause__ or error}. "
                f"Check --interface, and scheduler-options in {FILE}."
            ) from None
        self._cluster = self._cleanup.enter_context(cluster)
        self.client = self._cleanup.enter_context(Client(cluster, set_as_default=False))
        self._link_dashboard(cluster, remote=True)
