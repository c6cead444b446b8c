"""What the pipeline needs from any cluster, and worker plugins that last as long as one run."""

import contextlib
import logging
import os
import re
import resource
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from distributed import SchedulerPlugin

from dasktok.clusters.dask_internals import LOOPBACK, OwnCluster, remove_worker
from dasktok.display.figures import QueueState
from dasktok.errors import ClusterError, UsageError
from dasktok.stores import redacted
from dasktok.stores.access import WEB_SCHEMES, scheme_of

REGISTERING_TRIES = 3
ANSWER_SECONDS = 5
log = logging.getLogger(__name__)
# Imported by each worker that dasktok starts, before its first task.
WORKER_SETUP = "dasktok.clusters.worker_setup"
# Every death of a worker then reaches the driver, which can tell a lost job from a task that kills.
SCHEDULER_OPTIONS = {"allowed_failures": 0}
DEATH_TIMEOUT = 300  # seconds for a worker to start, which imports from a cold shared file system can take
FILES_PER_WORKER = 3  # connections that the scheduler holds open
LOOK_SECONDS = 1.0
SILENCE_SECONDS = 20.0


class _Sweeper(SchedulerPlugin):
    """Removes a worker plugin when its client leaves, or later workers would get a dead run's credentials."""

    def __init__(self, client: str, plugin: str) -> None:
        self.name, self._client, self._plugin = f"{plugin}-sweeper", client, plugin

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.loop.add_callback(self._sweep, scheduler)

    async def _sweep(self, scheduler: Any) -> None:
        with contextlib.suppress(Exception):
            scheduler.remove_plugin(self.name)
            await scheduler.unregister_worker_plugin(None, self._plugin)


@contextlib.contextmanager
def plugged_in(client: Any, plugin: Any) -> Iterator[None]:
    # One of our own clusters ends with its client.
    if sweeper := None if isinstance(client.cluster, OwnCluster) else _Sweeper(client.id, plugin.name):
        client.register_plugin(sweeper)
    try:
        for _ in range(REGISTERING_TRIES - 1):
            with contextlib.suppress(OSError):  # Dask fails the whole call if one worker dies meanwhile
                client.register_plugin(plugin)
                break
        else:
            client.register_plugin(plugin)
        yield
    finally:
        with contextlib.suppress(Exception):  # the scheduler or a worker may be what failed
            if sweeper:
                client.unregister_scheduler_plugin(sweeper.name)
            # This waits for every worker's answer, and a frozen one gives none.
            client.sync(client.unregister_worker_plugin, plugin.name, callback_timeout=ANSWER_SECONDS)


class Cluster:
    size: int  # how many tasks will run at once when all workers are there
    client: Any = None  # set by `request`
    dashboard: str | None = None
    tunnel: str | None = None  # the command that brings the dashboard to the user's own machine
    is_private = True  # nobody on the network can read what it is sent
    batch_system: Any = None  # the commands that reach this cluster's batch jobs, if it has any

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self._starting = threading.Lock()  # the runs of a build ask for workers side by side
        self._looked = self._had_workers = self._complained = time.monotonic()
        # For each run in progress, a function that gives its unfit workers' addresses, and what is wrong with each.
        self.inspections: list[Callable[[], dict[str, str]]] = []
        self._unfit: dict[str, str] = {}

    def describe(self) -> str:
        raise NotImplementedError

    def job_script(self) -> str | None:
        """What would be submitted, if this is a batch queue. Creates nothing."""
        return None

    def queue_state(self) -> QueueState | None:
        """The running and pending jobs as last seen, if this is a batch queue."""
        return None

    def check_addresses(self, urls: Iterable[str]) -> None:
        """Refuse input addresses that hold a secret, if tasks would carry them over a network in the clear."""
        for url in () if self.is_private else urls:
            if scheme_of(url) in WEB_SCHEMES and re.search(r"\?|://[^/]*@", url):
                raise UsageError(
                    f"The address of {redacted(url)} has a password or a query, which may be a secret, and this "
                    "cluster has no TLS. Use a tls:// cluster, or download the input first with `dasktok stage`."
                )

    def warm_up(self) -> None:
        """Start workers early, unless they would wait in a shared queue or hold its nodes."""

    def request(self, tasks: int) -> None:
        """Ask for workers, for a run of this many tasks at the most. Returns before they arrive."""
        self.warm_up()

    def expect(self, stage: str, tasks: int) -> None:
        """Note how many tasks of the stage are unfinished. The number may grow, and ends at 0."""

    def progressed(self) -> None:
        """Note that a task has finished."""

    def replace(self, worker_address: str) -> None:
        """Remove a frozen or hung worker from the scheduler, and start another where possible. Returns at once."""
        remove_worker(self.client, worker_address)

    def check(self) -> None:
        """Called often while tasks run; raises if waiting longer is useless."""
        if self.client.status not in ("running", "connecting"):
            raise ClusterError("The scheduler is gone. Run the same command again to resume.")
        if (now := time.monotonic()) - self._looked < LOOK_SECONDS:
            return
        if now - self._looked > SILENCE_SECONDS:  # nobody was waiting meanwhile
            self._had_workers = now
        self._looked = now
        with contextlib.suppress(OSError):  # if the scheduler is gone, the client soon says so
            self._unfit = {worker: fault for inspect in self.inspections[:] for worker, fault in inspect().items()}
            self._check_workers()

    def _check_workers(self) -> None:
        workers, now = self.client.nthreads(), time.monotonic()
        if not workers:
            self._without_workers(now - self._had_workers)
        elif workers.keys() <= self._unfit.keys():
            raise ClusterError(f"No worker can do this job. {self._unfit[min(workers)]}")
        else:
            self._had_workers = now

    def _without_workers(self, seconds: float) -> None:
        """Warn that there are no workers, at ever longer intervals."""
        now = time.monotonic()
        if seconds > SILENCE_SECONDS and now - self._complained > max(SILENCE_SECONDS, seconds / 2):
            self._complained = now
            log.warning("The cluster has had no workers for %.0f s. Waiting for one; Ctrl-C stops the run.", seconds)

    def _link_dashboard(self, cluster: OwnCluster, remote: bool) -> None:
        port = cluster.scheduler_info["services"]["dashboard"]
        self.dashboard = through_jupyterhub(cluster.dashboard_link)
        if self.dashboard.startswith(f"http://{LOOPBACK}") and (remote or "SSH_CONNECTION" in os.environ):
            login = f"{os.environ.get('USER', '')}@{socket.gethostname()}".lstrip("@")
            self.tunnel = f"ssh -N -L {port}:{LOOPBACK}:{port} {login}"

    def close(self) -> None:
        self._cleanup.close()


def allow_open_files(workers: int) -> None:
    """Raise this process's limit on open files as far as it goes. The usual 1,024 is spent at 340 workers."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    if 0 <= hard < (needed := 64 + FILES_PER_WORKER * workers):
        raise ClusterError(
            f"{workers:,} workers need about {needed:,} open files, and `ulimit -Hn` allows {hard:,}. "
            "Ask for fewer workers, or have the limit raised."
        )


def through_jupyterhub(link: str) -> str:
    """Under JupyterHub, the proxy's link to a dashboard on loopback. Any other link stays as it is."""
    prefix = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    own = re.fullmatch(rf"http://(?:{LOOPBACK}|localhost):(\d+/status(\?.*)?)", link)
    return f"{prefix}proxy/{own[1]}" if prefix and own else link
