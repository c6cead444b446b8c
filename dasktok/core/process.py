"""This process: the signals that stop it, its rank in an `srun` step, and its tasks' heartbeats.

It imports nothing heavy.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SLOWEST_RATE = 200_000  # bytes a second: a step gets this long for its text before its silence counts
LONG_STEP_BYTES = 8 << 20
BUSY_SHARE, BUSY_SECONDS = 0.1, 5.0  # more of a core than an idle worker takes, over long enough to tell


@dataclass(frozen=True)
class SrunStep:
    rank: int
    ranks: int
    cores: int  # for each rank
    folder: Path

    @classmethod
    def here(cls) -> Self | None:
        """Return this process's step, or None if it runs alone, even with variables inherited from a step."""
        given = os.environ
        if int(given.get("SLURM_STEP_NUM_TASKS", 1)) < 2 or _is_in_interactive_shell() or _is_in_batch_script():
            return None
        name = f".dasktok-srun-{given['SLURM_JOB_ID']}.{given['SLURM_STEP_ID']}.{given.get('SLURM_RESTART_COUNT', 0)}"
        cores = int(given.get("SLURM_CPUS_PER_TASK", 1))
        return cls(int(given["SLURM_PROCID"]), int(given["SLURM_STEP_NUM_TASKS"]), cores, Path(name).absolute())

    def sees(self, name: str) -> bool:
        """Whether the file is in the step's folder. It lists the folder, as NFS caches that a file was absent."""
        try:
            return self.folder.name in os.listdir(self.folder.parent) and name in (".", *os.listdir(self.folder))
        except OSError:
            return False


def _is_in_interactive_shell() -> bool:
    """Whether this was typed into the shell of `salloc` or `srun --pty`, whose other ranks run nothing.

    A step that is started from such a shell inherits SLURM_PTY_PORT, but its tasks have no controlling terminal.
    """
    if "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid()):
        with contextlib.suppress(OSError):
            os.close(os.open("/dev/tty", os.O_RDONLY))
            return True
    return False


def _is_in_batch_script() -> bool:
    """Whether this is a batch script. One submitted from a step keeps its variables, so ask SLURM's process."""
    import psutil

    with contextlib.suppress(psutil.Error, KeyError, AttributeError):
        return ".batch" in " ".join(psutil.Process(int(os.environ["SLURM_TASK_PID"])).parent().cmdline())
    return False


class Heartbeat:
    """A task's progress, which its threads write and the worker's heartbeat reads. `flush` sends it at once."""

    def __init__(self, flush: Callable[[], None] = lambda: None) -> None:
        self.in_user_code = False
        self._flush, self._size = flush, 0
        self._place: tuple[Any, ...] = (str,)
        self._waits: list[None] = []
        self._beats = self._beats_seen = 0
        self._moved = time.monotonic(), time.process_time()

    def beat(self) -> None:
        self._beats += 1

    def begin(self, size: int, *place: Any) -> None:
        """A step on `size` bytes of text begins. `place` is a function that says where, and then its arguments."""
        self._size, self._place = size, place
        self._beats += 1
        if size > LONG_STEP_BYTES:  # it may hold Python's lock throughout, which stops the heartbeat
            self._flush()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a wait that has its own time limit, so that it does not count as a stall."""
        self._waits.append(None)
        try:
            yield
        finally:
            self._waits.pop()
            self.beat()

    def read(self) -> tuple[str, bool, float, float]:
        """Return the task's place, whether it is in user code, its idle seconds, and the seconds it is allowed."""
        now = time.monotonic(), time.process_time()
        seconds, computed = now[0] - self._moved[0], now[1] - self._moved[1]
        # dasktok's own code always comes to an end. A transform may loop, so there only a new row is progress.
        is_working = self._waits or computed > BUSY_SHARE * max(seconds, BUSY_SECONDS)
        if self._beats != self._beats_seen or (is_working and not self.in_user_code):
            self._beats_seen, self._moved, seconds = self._beats, now, 0.0
        describe, *arguments = self._place
        return describe(*arguments), self.in_user_code, seconds, self._size / SLOWEST_RATE


_UNREAD = Heartbeat()
_current_heartbeat: ContextVar[Heartbeat] = ContextVar("dasktok_heartbeat")


def current_heartbeat() -> Heartbeat:
    """Return the current task's heartbeat. Outside a task, return one that nobody reads."""
    return _current_heartbeat.get(_UNREAD)


@contextlib.contextmanager
def with_heartbeat(heartbeat: Heartbeat) -> Iterator[None]:
    token = _current_heartbeat.set(heartbeat)
    try:
        yield
    finally:
        _current_heartbeat.reset(token)
