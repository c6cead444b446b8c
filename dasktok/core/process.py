"""This process: the signals that stop it, and its rank in an `srun` step. It imports nothing heavy."""

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Step:
    rank: int
    ranks: int
    cores: int  # for each rank
    folder: Path

    @classmethod
    def here(cls) -> Self | None:
        """None for a process that runs alone, though it may have inherited a step's variables."""
        given = os.environ
        if int(given.get("SLURM_STEP_NUM_TASKS", 1)) < 2 or _is_in_interactive_shell() or _is_in_batch_script():
            return None
        name = f".dasktok-srun-{given['SLURM_JOB_ID']}.{given['SLURM_STEP_ID']}.{given.get('SLURM_RESTART_COUNT', 0)}"
        cores = int(given.get("SLURM_CPUS_PER_TASK", 1))
        return cls(int(given["SLURM_PROCID"]), int(given["SLURM_STEP_NUM_TASKS"]), cores, Path(name).absolute())

    def sees(self, name: str) -> bool:
        """Listing the folder, unlike asking for the file, is not answered from NFS's memory of its absence."""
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
    """A script that was submitted from within a step keeps that step's variables. SLURM's own process knows better."""
    import psutil

    with contextlib.suppress(psutil.Error, KeyError, AttributeError):
        return ".batch" in " ".join(psutil.Process(int(os.environ["SLURM_TASK_PID"])).parent().cmdline())
    return False
