"""Talking to the batch system: submit, ask, cancel. dask-jobqueue's own clusters would hide a refusal."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from dasktok.clusters.script import job_class
from dasktok.errors import ClusterError
from dasktok.signals import STOP_SIGNALS

JOB_NAME = re.compile("dasktok-[0-9a-f]{12}")
ANSWER_SECONDS = 60
MOST_STARTS = 50
_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class Listed:
    state: str
    reason: str


def call(command: Sequence[str], script: str = "") -> str:
    """A batch command's output. If it fails, the error has its own words."""
    # A driver that is itself a job must not pass on its allocation, and a user's filters must not hide jobs.
    hidden = ("SQUEUE_", "SCANCEL_", *(["SLURM_"] if "SLURM_JOB_ID" in os.environ else []))
    env = {name: value for name, value in os.environ.items() if name in _SITE_VARIABLES or not name.startswith(hidden)}
    try:
        # A session of its own is out of Ctrl-C's reach, but a signal can end the child before it has got there.
        for _ in range(MOST_STARTS):
            done = subprocess.run(
                command,
                input=os.fsencode(script),
                env=env,
                capture_output=True,
                timeout=ANSWER_SECONDS,
                start_new_session=True,
            )
            if -done.returncode not in STOP_SIGNALS:
                break
    except OSError as error:
        raise ClusterError(f"Cannot run {command[0]}: {error.strerror}. Is this a login node?") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} gave no answer in {ANSWER_SECONDS} s.") from None
    if done.returncode:
        words = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise ClusterError(words or f"{command[0]} ended with status {done.returncode}.")
    return done.stdout.decode(errors="replace")


class BatchSystem:
    """The jobs of one name, on a system that is asked nothing: a job is known only by its workers."""

    def __init__(self, kind: str, job_name: str) -> None:
        self.kind, self.job_name = kind, job_name

    def test(self, script: str) -> None:
        """Raises if the script would be refused, where that can be known."""

    def submit(self, script: str) -> str:
        answer = call(self._submit_command(), script)
        if not (found := re.search(job_class(self.kind).job_id_regexp, answer)):
            raise ClusterError(f"There is no job id in the answer {answer.strip()!r}.")
        return found["job_id"]

    def _submit_command(self) -> list[str]:
        return job_class(self.kind).submit_command.split()

    def listing(self) -> dict[str, Listed] | None:
        return None

    def cancel(self, ids: Sequence[str]) -> None:
        if ids:
            call([*job_class(self.kind).cancel_command.split(), *ids])

    def cancel_all(self, known: Sequence[str] = ()) -> None:
        self.cancel(known)


class Slurm(BatchSystem):
    def __init__(self, job_name: str) -> None:
        super().__init__("slurm", job_name)
        self._ours = [f"--name={job_name}", f"--user={os.getuid()}"]

    def test(self, script: str) -> None:
        call([*self._submit_command(), "--test-only"], script)

    def _submit_command(self) -> list[str]:
        # Given here, the name overrides any in the script or the environment.
        return ["sbatch", "--parsable", f"--job-name={self.job_name}"]

    def listing(self) -> dict[str, Listed]:
        answer = call(["squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r", *self._ours])
        rows = (line.strip().split("|", 2) for line in answer.splitlines() if line.count("|") >= 2)
        return {id: Listed(state, reason) for id, state, reason in rows}

    def cancel_all(self, known: Sequence[str] = ()) -> None:
        """By name, which also reaches a job whose id never came back."""
        call(["scancel", *self._ours])
