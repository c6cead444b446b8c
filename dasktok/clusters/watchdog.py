"""Noticing workers that have gone silent.

A frozen worker sends no heartbeat, and is replaced at once. A hung one does, but its task makes no progress.
That may only be slow, so another worker gets a copy of the task, and the first is replaced only if it stays stuck.
"""

import collections
import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dasktok.clusters.base import Cluster
from dasktok.clusters.dask_internals import forget_sent_tasks, worker_views
from dasktok.core.process import LONG_STEP_BYTES, SLOWEST_RATE
from dasktok.display.scope import repeating
from dasktok.display.tracker import Tracker

log = logging.getLogger(__name__)

LOOKS = 20  # within one time-out, at the least
LOOK_SECONDS = 2.0
ANSWER_SECONDS = 10.0
STARTING_FACTOR = 4  # a worker sends no heartbeat until it has loaded its plugins
HUNG_AFTER = 3  # time-outs in one call of a transform
BLOCKED_AFTER = 20  # time-outs elsewhere: a parallel file system may pause for minutes while it fails over
HEARTBEATS_A_SECOND = 200  # in a large cluster, Dask spaces the heartbeats out to this many in all
MARK = "dasktok"  # the last item of every task's key


@dataclass(frozen=True)
class Stall:
    address: str
    worker: str  # as the user knows it
    seconds: float  # of silence
    frozen: bool
    hopeless: bool  # its task has been stuck for too long to be only slow
    assigned: tuple[Any, ...]  # the keys of its tasks
    running: Any  # the key of the one in hand, and its `place`, as of the last heartbeat
    place: str
    in_transform: bool


def heartbeat_metric(run_id: str) -> str:
    """The name under which the workers' heartbeats carry those of their tasks."""
    return f"dasktok-{run_id}-heartbeats"


def _survey(metric: str, timeout: float, dask_scheduler: Any) -> tuple[list[Stall], list[str], dict[str, float | None]]:
    """Runs on the scheduler: the stalls, the workers that can take their tasks, and each busy one's silence."""
    forget_sent_tasks(dask_scheduler)
    stalls, healthy = [], []
    silences: dict[str, float | None] = {}
    for view in (views := worker_views(dask_scheduler)):
        heartbeats = view.metrics.get(metric) or [(None, "", False, 0.0, 0.0)]
        key, place, in_transform, idle, excused = max(heartbeats, key=lambda heartbeat: heartbeat[3] - heartbeat[4])
        unheard = view.unheard - max(heartbeat[4] for heartbeat in heartbeats)
        # Only a long step can stop the heartbeat, so the views need not wait out an ordinary batch's allowance.
        shown = unheard if excused > LONG_STEP_BYTES / SLOWEST_RATE else view.unheard - len(views) / HEARTBEATS_A_SECOND
        silences[view.address] = max(0.0, shown, idle - excused) if view.assigned else None
        frozen = unheard > timeout * (STARTING_FACTOR if view.status == "init" else 1)
        if frozen or idle - excused > timeout:
            name, assigned = f"Worker {view.name} on {view.host}", tuple(task.key for task in view.assigned)
            seconds = max(view.unheard, idle)
            hopeless = idle - excused > timeout * (HUNG_AFTER if in_transform else BLOCKED_AFTER)
            stalls.append(Stall(view.address, name, seconds, frozen, hopeless, assigned, key, place, in_transform))
        elif view.status == "running":
            healthy.append(view.address)
    return stalls, healthy if stalls else [], silences


class Watchdog:
    """Watches for stalls from its own thread, because a frozen worker blocks every call that goes to all workers."""

    def __init__(self, cluster: Cluster, tracker: Tracker, timeout: float) -> None:
        self._timeout, self._metric, self._tracker = timeout or math.inf, heartbeat_metric(tracker.run_id), tracker
        self._connected: set[str] = set()
        self.stalls: collections.deque[tuple[list[Stall], list[str]]] = collections.deque(maxlen=LOOKS)
        self.replaced: set[str] = set()
        self._cluster = cluster
        self._suspects: dict[str, Stall] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # The cluster may not be there yet, or be gone, which the run soon says.
        def look() -> None:
            with contextlib.suppress(Exception):
                self._look()

        try:
            with repeating("dasktok-watchdog", min(LOOK_SECONDS, self._timeout / LOOKS), look):
                yield
        finally:
            for stall in self._suspects.values():
                with contextlib.suppress(Exception):
                    if stall.frozen or stall.hopeless:
                        self._replace(stall)

    def _look(self) -> None:
        found, healthy, silences = self._ask("run_on_scheduler", _survey, self._metric, self._timeout)
        # A stall counts when it is seen twice. After the driver was suspended, every worker seems silent once.
        stalls = [stall for stall in found if stall.address in self._suspects]
        self._suspects = {stall.address: stall for stall in found}
        if stalls:
            self.stalls.append((stalls, healthy))
        for stall in stalls:
            if stall.frozen or (stall.hopeless and stall.running not in stall.assigned):
                self._replace(stall)
        self._tell_tracker(silences)

    def _ask(self, method: str, *arguments: Any) -> Any:
        client = self._cluster.client
        return client.sync(getattr(client, method), *arguments, callback_timeout=ANSWER_SECONDS)

    def _tell_tracker(self, silences: dict[str, float | None]) -> None:
        gone, self._connected = self._connected - silences.keys(), set(silences)
        events = self._ask("get_events", "all") if gone else ()
        let_go = {
            event.get("worker")
            for _, event in events
            if isinstance(event, dict) and event.get("expected") and not event.get("processing-tasks")
        }
        self._tracker.report_workers(silences, gone, gone - let_go)

    def _replace(self, stall: Stall) -> None:
        """Replace a stalled worker, unless it has someone else's task on a shared cluster."""
        is_ours = all(isinstance(key, tuple) and key[-1] == MARK for key in stall.assigned)
        if is_ours and stall.address not in self.replaced:
            self.replaced.add(stall.address)
            log.debug("%s is being replaced.", stall.worker)
            self._cluster.replace(stall.address)
