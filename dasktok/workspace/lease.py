"""A lease lets one run at a time write to a prefix. It lapses by itself when its heartbeat stops changing.

Leases are numbered, and the highest stands. Taking over means creating the next number. A store with no conditional
write may let two runs do that, so each run first writes a token file, and afterwards deletes every other run's.
Of two runs that overlap, at most one keeps its token. No two machines' clocks are ever compared.
"""

import contextlib
import dataclasses
import getpass
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

from dasktok.display.figures import Progress
from dasktok.display.scope import repeating
from dasktok.errors import Cancelled, DasktokError, DatasetError, StoreError
from dasktok.stores import Missing
from dasktok.stores.failures import interruptible
from dasktok.workspace.folder import LEASES, Workspace, load_sealed, sealed

log = logging.getLogger(__name__)

BEAT_SECONDS = 2.0
LAPSE_SECONDS = 30.0


@dataclass(frozen=True)
class Holder:
    run_id: str
    fingerprint: str  # of the job
    plan: str  # the fingerprint of its plan
    user: str
    host: str
    pid: int
    born: float  # a pid is used again, and the process's start time tells the two apart
    pid_space: str  # two holders with the same one can see each other's processes
    beat: int = 0
    released: bool = False
    progress: Progress | None = None
    error: str | None = None  # what ended the run

    @classmethod
    def here(cls, run_id: str, fingerprint: str, plan: str) -> "Holder":
        try:
            user = getpass.getuser()
        except (KeyError, OSError):
            user = "an unnamed user"
        return cls(
            run_id, fingerprint, plan, user, socket.gethostname(), os.getpid(), _birth(os.getpid()) or 0, _pid_space()
        )

    def __str__(self) -> str:
        return f"{self.user} on {self.host}, process {self.pid}"

    @property
    def surely_gone(self) -> bool:
        return self.released or (
            bool(self.pid_space) and self.pid_space == _pid_space() and _birth(self.pid) != self.born
        )


def _birth(pid: int) -> float | None:
    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else round(process.create_time() - psutil.boot_time(), 1)
        )
    except psutil.Error:
        return None


def _pid_space() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:
        return ""


def newest_lease(workspace: Workspace) -> int:
    names = (url.rpartition("-")[2] for url in workspace.find(LEASES, below="leases") if url.endswith(".json"))
    return max((int(name.removesuffix(".json")) for name in names), default=0)


def watch_holder(workspace: Workspace, generation: int, patience: float) -> tuple[Holder | None, bool]:
    """A lease's holder, and whether it is alive. Waits for one heartbeat, for at most `patience` seconds."""
    first = holder = load_sealed(workspace.lease(generation), Holder)
    started, announced = time.monotonic(), False
    while holder and not holder.surely_gone and (waited := time.monotonic() - started) < patience:
        if holder != first:
            return holder, True
        if waited > 2 * BEAT_SECONDS and not announced:
            log.info("Waiting up to %.0f s to see whether the run of %s is still alive.", patience, holder)
            announced = True
        time.sleep(BEAT_SECONDS / 4)
        holder = load_sealed(workspace.lease(generation), Holder)
    return holder, False


class Lease:
    """A run holds the prefix while its token file exists, which is written once and deleted by a successor.

    The lease file cannot serve for that: a heartbeat that stalled may write it again after it was deleted.
    """

    def __init__(self, workspace: Workspace, holder: Holder) -> None:
        self.workspace, self.holder, self._token = workspace, holder, workspace.token(holder.run_id)
        self.error: str | None = None
        self.lost = False  # as of the last heartbeat
        while True:
            last = newest_lease(workspace)
            other, alive = watch_holder(workspace, last, LAPSE_SECONDS) if last else (None, False)
            if alive:
                raise DatasetError(
                    f"Another run is writing {workspace.prefix}: {other}. "
                    "Wait for it or stop it, or choose another --output-prefix."
                )
            self.generation, self.url = last + 1, workspace.lease(last + 1)
            workspace.store.write(self._token, [b"\n"])
            # Looking again, with the token written, means that whoever takes this number too will see the token.
            if newest_lease(workspace) == last and workspace.store.create(self.url, sealed(holder)):
                break
            workspace.store.delete([self._token])
        if self._token in (tokens := self._tokens()):
            workspace.store.delete(tokens - {self._token})
        if self._token not in self._tokens():
            raise DatasetError(
                f"Another run began to write {workspace.prefix} at the same moment, so this one has stopped. "
                "Run the same command again, or choose another --output-prefix."
            )

    def _tokens(self) -> set[str]:
        return {url for url in self.workspace.find(LEASES, below="leases") if url.endswith(".token")}

    def is_held(self) -> bool:
        with contextlib.suppress(Missing), interruptible(lambda: None):
            return not self.lost and bool(self.workspace.store.read(self._token))
        return False

    def confirm(self) -> None:
        if not self.is_held():
            raise DatasetError(
                f"This run no longer holds {self.workspace.prefix}: it stalled and another took over, or "
                f"{self.workspace.folder} was removed. It has stopped. Run the same command again."
            )

    def guarded(self, change: Callable[..., object], *arguments: object) -> None:
        """Call `change`, with the hold confirmed before each of its tries."""
        self.confirm()
        try:
            with interruptible(self.confirm):
                change(*arguments)
        except StoreError:
            self.confirm()  # a successor's clean-up is the likelier cause
            raise

    def raise_if_lost(self) -> None:
        """Like `confirm`, but it reads the store only if the last heartbeat found the lease lost."""
        if self.lost:
            self.confirm()

    def note_failure(self, error: BaseException) -> None:
        """Keep the error for `status` to show. Only dasktok's own messages are known to hold no secret."""
        if isinstance(error, Exception) and not isinstance(error, Cancelled):
            self.error = str(error) if isinstance(error, DasktokError) else f"An unexpected {type(error).__name__}."

    def beat(self, progress: Progress, released: bool = False) -> None:
        self.holder = dataclasses.replace(
            self.holder, beat=self.holder.beat + 1, progress=progress, released=released, error=self.error
        )
        with contextlib.suppress(StoreError):  # the next beat may get through, and publishing confirms the hold
            self.lost = not self.is_held() or bool(self.workspace.store.stat(self.workspace.lease(self.generation + 1)))
            if not self.lost:
                self.workspace.store.write(self.url, [sealed(self.holder)])


@contextlib.contextmanager
def holding(workspace: Workspace, holder: Holder, progress: Callable[[], Progress]) -> Iterator[Lease]:
    lease = Lease(workspace, holder)
    try:
        with repeating("dasktok-lease", BEAT_SECONDS, lambda: lease.beat(progress())):
            yield lease
    finally:
        with contextlib.suppress(StoreError):
            if lease.error or workspace.plans():
                lease.beat(progress(), released=True)
            elif lease.is_held():
                workspace.remove(LEASES)
