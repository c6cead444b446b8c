"""This process's place among the ranks of an `srun` step. It is asked before anything heavy is imported."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Step:
    rank: int
    ranks: int
    cores: int  # for each rank
    folder: Path

    @classmethod
    def here(cls) -> Self | None:
        """A batch script's own shell has no step, and `srun --pty` runs only one of its ranks."""
        given = os.environ
        if int(given.get("SLURM_STEP_NUM_TASKS", 1)) < 2 or "SLURM_PTY_PORT" in given:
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
