"""Sends a stage's tasks to Dask a window at a time, and runs a task again when its worker dies.

A worker that its nanny starts again has crashed; one that stays away went with its job, which is no task's fault.
Dask reports all the tasks that a dead worker had been given, so suspects are tried one at a time before any is blamed.
"""

import asyncio
import collections
import contextlib
import itertools
import logging
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import dask
from dask.delayed import Delayed
from dask.optimization import cull
from distributed import KilledWorker

from dasktok.clusters.base import Cluster
from dasktok.clusters.dask_internals import fused
from dasktok.clusters.tasks import BACKGROUND_POOL, delayed_task, run_seceded
from dasktok.clusters.watchdog import MARK, Stall, Watchdog
from dasktok.core.units import readable_time
from dasktok.display.scope import raise_if_cancelled
from dasktok.display.tracker import DEATH
from dasktok.errors import ClusterError

log = logging.getLogger(__name__)

CRASHES_ALONE = 2
RESTART_SECONDS = 180.0
Item = TypeVar("Item")
Result = TypeVar("Result")
Key = tuple[str, int, int, str]  # the stage's group, the item's position, the round in which it was sent, and MARK
WINDOW = 500  # building delayeds takes quadratic time, and tasks in flight take the scheduler's memory
PATIENCE_SECONDS = 0.05
MOST_FROZEN = 3  # workers that may freeze with one task in their hands
HANG_ADVICE = "Mend that, or raise --stall-timeout if it only needs longer. Finished work is kept."


@dataclass(frozen=True)
class Death:
    task: int
    worker: str
    nanny: str | None
    crashes_alone: int  # how many crashes it counts as, if it proves to be a crash
    at: float


class WorkerFailures:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._unexplained: list[Death] = []
        self._crashes_alone: dict[int, int] = {}  # of every suspect
        self._crashed: set[str] = set()
        self._cleared: list[int] = []
        self._suspects: collections.deque[int] = collections.deque()
        self._on_trial: int | None = None
        self._looked = 0.0

    def note(self, task: int, killed: Any) -> None:
        """`killed` is Dask's KilledWorker, which a scheduler raises once its allowed failures are used up."""
        worker = killed.last_worker
        self._explain({worker.nanny: worker.address})
        weight = killed.allowed_failures + 1 if task == self._on_trial else 0
        self._unexplained.append(Death(task, worker.address, worker.nanny, weight, time.monotonic()))
        self._explain({})
        self._end_trial(task)
        (self._suspects if task in self._crashes_alone else self._cleared).append(task)

    def excuse(self, task: int) -> None:
        """Run the task again without suspicion, as its worker was ended on purpose."""
        self._end_trial(task)
        self._cleared.append(task)

    def _end_trial(self, task: int) -> None:
        if task == self._on_trial:
            self._on_trial = None

    def acquit(self, task: int) -> None:
        self._end_trial(task)
        self._crashes_alone.pop(task, None)
        self._unexplained = [death for death in self._unexplained if death.task != task]

    def to_run_again(self) -> list[int]:
        tasks, self._cleared = self._cleared, []
        if self._on_trial is None and self._suspects:
            self._on_trial = self._suspects.popleft()
            tasks.append(self._on_trial)
        return tasks

    def culprit(self) -> int | None:
        if self._unexplained and (now := time.monotonic()) - self._looked > 1:
            self._looked = now
            workers = self._client.scheduler_info(n_workers=-1).get("workers", {})
            self._explain({about["nanny"]: address for address, about in workers.items()})
            self._unexplained = [death for death in self._unexplained if now - death.at < RESTART_SECONDS]
        return next((task for task, crashes in self._crashes_alone.items() if crashes >= CRASHES_ALONE), None)

    def _explain(self, worker_of: dict[str | None, str]) -> None:
        """Count a death as a crash once its worker is restarted, or at once if it has no nanny to restart it."""
        deaths, self._unexplained = self._unexplained, []
        for death in deaths:
            if death.nanny and worker_of.get(death.nanny, death.worker) == death.worker:
                self._unexplained.append(death)
                continue
            self._crashes_alone[death.task] = self._crashes_alone.get(death.task, 0) + death.crashes_alone
            if death.worker not in self._crashed:
                self._crashed.add(death.worker)
                log.warning(DEATH, death.worker)


@dataclass(frozen=True)
class Executor:
    """Runs tasks on the cluster. `check` is called often meanwhile, and raises if the run must stop."""

    cluster: Cluster
    watchdog: Watchdog
    check: Callable[[], None]
    _background: list["BackgroundTasks"] = field(default_factory=list)
    _active: list["_Tasks"] = field(default_factory=list)

    def stream(
        self,
        name: str,
        items: Sequence[Item],
        build: Callable[[Sequence[Item]], Sequence[Delayed]],
        heavy: bool = False,
        beneath: Mapping[Any, Any] | None = None,
        describe: Callable[[Item], str] = str,
    ) -> Iterator[tuple[int, Any]]:
        """Each item's position and result, as they finish. `items` may grow meanwhile.

        `name` is what the dashboard's bar shows. Tasks that are `heavy` carry data, so few are in flight at once.
        `beneath` is a graph that the tasks depend on, which is left unfused.
        """
        width, in_flight = (1, 2 * self.cluster.size) if heavy else (WINDOW, max(WINDOW, 4 * self.cluster.size))
        with contextlib.closing(_Tasks(self, name, items, build, width, in_flight, beneath, describe)) as tasks:
            while tasks.unfinished:
                if done := self._next_done(tasks):
                    yield done

    def in_background(self, name: str, function: Callable[..., Any]) -> "BackgroundTasks":
        return BackgroundTasks(self, name, function)

    def _next_done(self, tasks: "_Tasks") -> tuple[int, Any] | None:
        """Take one turn of the driver's loop, which also collects the background tasks."""
        raise_if_cancelled()
        self.check()
        self.cluster.check()
        for background in self._background:
            background.collect(tasks)
        return tasks.next_done(PATIENCE_SECONDS)

    def calls(
        self, name: str, function: Callable[..., Result], calls: Sequence[tuple], heavy: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Like `stream`, with one task for each tuple of arguments."""

        def build(window: Sequence[tuple]) -> list[Delayed]:
            return [delayed_task(function, *call)() for call in window]

        return self.stream(name, calls, build, heavy, describe=lambda _: f"a task of the {name} stage")

    def call_groups(
        self,
        name: str,
        function: Callable[..., Result],
        groups: Sequence[Sequence[tuple]],
        on_done: Callable[..., None] = lambda *_: None,
        heavy: bool = False,
    ) -> list[list[Result]]:
        """One task for each tuple of arguments. The results are grouped and ordered as those were."""
        calls, results = [call for group in groups for call in group], {}
        for position, result in self.calls(name, function, calls, heavy):
            results[position] = result
            on_done(*calls[position])
        positions = iter(range(len(calls)))
        return [[results[next(positions)] for _ in group] for group in groups]


class BackgroundTasks:
    """Calls that mostly wait for the store. They run during other stages, with priority and in no task slot."""

    def __init__(self, executor: Executor, name: str, function: Callable[..., Any]) -> None:
        self._executor, self.most_in_flight = executor, 2 * executor.cluster.size
        self._calls: list[Any] = []
        self._on_done: dict[int, Callable[[Any], None]] = {}

        def build(window: Sequence[tuple]) -> list[Delayed]:
            return [delayed_task(run_seceded, function, *call)() for call in window]

        self._tasks = _Tasks(
            executor, name, self._calls, build, 1, self.most_in_flight, None, lambda _: f"a task of the {name} stage"
        )
        self._tasks.annotations = {"priority": 1, "executor": BACKGROUND_POOL}
        executor._background.append(self)

    def add(self, call: tuple, on_done: Callable[[Any], None]) -> None:
        self._on_done[len(self._calls)] = on_done
        self._calls.append(call)

    def collect(self, awaited: "_Tasks") -> None:
        while awaited is not self._tasks and self._tasks.unfinished and (done := self._tasks.next_done(0)):
            self._finish(*done)

    def wait(self, most_left: int = 0) -> None:
        while self._tasks.unfinished > most_left:
            if done := self._executor._next_done(self._tasks):
                self._finish(*done)

    def _finish(self, position: int, result: Any) -> None:
        self._calls[position] = None
        self._on_done.pop(position)(result)

    def close(self) -> None:
        self._executor._background.remove(self)
        self._tasks.close()


class _Tasks(Generic[Item]):
    """The tasks of one stage that are in flight. An item has several while a silent worker holds one of them."""

    def __init__(
        self,
        executor: Executor,
        name: str,
        items: Sequence[Item],
        build: Callable[[Sequence[Item]], Sequence[Delayed]],
        width: int,
        in_flight: int,
        beneath: Mapping[Any, Any] | None,
        describe: Callable[[Item], str],
    ) -> None:
        self.group = f"{name}-{secrets.token_hex(6)}"
        self.annotations: dict[str, Any] = {"priority": _earlier_first}
        self._cluster, self._client, self._watchdog = executor.cluster, executor.cluster.client, executor.watchdog
        self._width, self._in_flight, self._submitted, self._finished = width, in_flight, 0, 0
        self._items, self._build, self._beneath, self._describe = items, build, beneath, describe
        self._futures: dict[int, dict[Key, Any]] = {}
        self._outcomes: queue.SimpleQueue[tuple[Key, Any]] = queue.SimpleQueue()
        self._failures, self._rounds = WorkerFailures(self._client), itertools.count()
        self._warned: set[str] = set()
        self._copied: set[Key] = set()
        self._frozen: dict[int, set[str]] = collections.defaultdict(set)
        self._active = executor._active
        self._active.append(self)

    @property
    def unfinished(self) -> int:
        return len(self._items) - self._finished

    def submit(self, positions: Sequence[int], **placement: Any) -> None:
        serial = next(self._rounds)  # Dask remembers how a key failed, so a task that runs again needs a new one
        keys = [(self.group, position, serial, MARK) for position in positions]
        delayeds = self._build([self._items[position] for position in positions])
        graph = {key: fused(last, key) for key, last in zip(keys, delayeds, strict=True)}
        if self._beneath:
            graph |= cull(self._beneath, [needed for task in graph.values() for needed in task.dependencies])[0]
        with dask.annotate(**self.annotations):
            futures = self._client.get(graph, keys, sync=False, **placement)
        for future in futures:
            self._futures.setdefault(future.key[1], {})[future.key] = future
            self._client.loop.add_callback(_fetch, future, self._outcomes)

    def next_done(self, seconds: float) -> tuple[int, Any] | None:
        """Sends what there is room for. Gives a position and its result, if one arrives within that time."""
        self._cluster.expect(self.group, self.unfinished)
        while self._submitted < len(self._items) and self._submitted - self._finished < self._in_flight:
            self.submit(positions := range(self._submitted, min(self._submitted + self._width, len(self._items))))
            self._submitted = positions.stop
        self._recover()
        try:
            key, outcome = self._outcomes.get(timeout=seconds)
        except queue.Empty:
            return None
        self._work_around_stalls()  # before a frozen worker's tasks are forgotten
        if not self._is_wanted(key):
            return None
        copies = self._futures[position := key[1]]
        if isinstance(outcome, KilledWorker):
            copies.pop(key).release()
            if not copies and outcome.last_worker.address in self._watchdog.replaced:
                self._failures.excuse(position)
            elif not copies:
                self._failures.note(position, outcome)
            return None
        for future in self._futures.pop(position).values():
            future.release()
        self._failures.acquit(position)
        self._cluster.progressed()
        self._finished += 1
        self._cluster.expect(self.group, self.unfinished)
        return position, _result(outcome)

    def _recover(self) -> None:
        """Send again what dead and silent workers held. Raises if a task fails that way wherever it runs."""
        self._work_around_stalls()
        if again := self._failures.to_run_again():
            self.submit(again)
        if (culprit := self._failures.culprit()) is not None:
            raise ClusterError(
                f"Workers keep dying on {self._name(culprit)}. It may need more memory: give each worker "
                "more (--memory, or fewer --workers), then run the same command again."
            )

    def _work_around_stalls(self) -> None:
        while self._watchdog.stalls:
            stalls, healthy = self._watchdog.stalls.popleft()
            for own in self._active:
                hanging = collections.Counter(stall.running[1] for stall in stalls if own._is_wanted(stall.running))
                for stall in stalls:
                    own._work_around(stall, healthy, {position for position, count in hanging.items() if count > 1})

    def _work_around(self, stall: Stall, healthy: Sequence[str], hung_twice: set[int]) -> None:
        if not (keys := sorted(filter(self._is_wanted, stall.assigned))):
            return
        in_hand = stall.running if stall.running in keys else keys[0]
        place = self._name(in_hand[1]) + (f", at {stall.place}" if stall.place and in_hand == stall.running else "")
        if stall.address not in self._warned:
            self._warned.add(stall.address)
            how = "has not answered" if stall.frozen else "has made no progress"
            then = "Another worker gets its work." if healthy or stall.frozen else "No other worker is free to try it."
            log.warning("%s %s for %s, in %s. %s", stall.worker, how, readable_time(stall.seconds), place, then)
        if stall.frozen:
            for key in keys:
                self._frozen[key[1]].add(stall.address)
            if len(self._frozen[in_hand[1]]) >= MOST_FROZEN:
                raise ClusterError(f"Every worker freezes in {place}. A --transform may be stuck there. {HANG_ADVICE}")
        elif stall.hopeless and in_hand == stall.running and (in_hand[1] in hung_twice or not healthy):
            cause = "--transform does not return" if stall.in_transform else "A file system does not answer"
            raise ClusterError(f"{cause} in {place}, after {readable_time(stall.seconds)}. {HANG_ADVICE}")
        fresh = [key for key in keys if key not in self._copied and key[1] not in hung_twice]
        if fresh and healthy and stall.address not in self._watchdog.replaced:
            self._copied.update(fresh)
            self.submit(sorted({key[1] for key in fresh}), workers=list(healthy), allow_other_workers=True)

    def _is_wanted(self, key: Any) -> bool:
        return isinstance(key, tuple) and key[0] == self.group and key in self._futures.get(key[1], ())

    def _name(self, position: int) -> str:
        return self._describe(self._items[position])

    def close(self) -> None:
        self._active.remove(self)
        self._cluster.expect(self.group, 0)
        for copies in self._futures.values():
            for future in copies.values():
                future.release()


async def _fetch(future: Any, outcomes: queue.SimpleQueue[tuple[Key, Any]]) -> None:
    """Queue a future's outcome.

    Dask's `as_completed` loses a task whose result dies with its worker, and then fails.
    """
    try:
        outcome = await future.client.gather(future, asynchronous=True)
    except (Exception, asyncio.CancelledError) as error:
        outcome = error
    outcomes.put((future.key, outcome))


def _earlier_first(key: Any) -> int:
    return -key[1] if isinstance(key, tuple) and isinstance(key[1], int) else 0


def _result(outcome: Any) -> Any:
    if isinstance(outcome, CancelledError | asyncio.CancelledError):
        raise ClusterError(f"The scheduler dropped the run ({outcome}). Run the same command again to resume.")
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
