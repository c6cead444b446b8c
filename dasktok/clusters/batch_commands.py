"""The batch systems' commands that submit, list and cancel jobs, and a note by which a rerun cancels a dead run's."""

import argparse
import contextlib
import getpass
import glob
import logging
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from dasktok.clusters.security import PREFIX
from dasktok.core.process import STOP_SIGNALS
from dasktok.errors import ClusterError, StoreError
from dasktok.stores import Store

ANSWER_SECONDS = 60
MOST_STARTS = 50
_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# These would hide jobs, submit a job many times, or take the errors out of its log.
_HIDDEN_VARIABLES = ("SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_ERROR")

# For each system: the commands that submit, cancel and list, and the column of the list that has a job's state.
_COMMANDS = {
    "pbs": (["qsub"], ["qdel"], ["qstat", "-u"], -2),
    "lsf": (["bsub"], ["bkill"], ["bjobs", "-a", "-u"], 2),
    "sge": (["qsub"], ["qdel"], ["qstat", "-u"], 4),
}
_STATES = dict.fromkeys(("R", "RUN", "r"), "RUNNING") | dict.fromkeys(("C", "F", "DONE", "EXIT", "Eqw"), "ENDED")
log = logging.getLogger(__name__)


def call(command: Sequence[str], script: str = "", env: Mapping[str, str] = os.environ) -> str:
    """A batch command's output. If it fails, the error has its own words."""
    # A driver that is itself a job must not pass on its allocation.
    hidden = (*_HIDDEN_VARIABLES, "SLURM_") if "SLURM_JOB_ID" in env else _HIDDEN_VARIABLES
    env = {name: value for name, value in env.items() if name in _SITE_VARIABLES or not name.startswith(hidden)}
    env.pop("SBATCH_WAIT", None)  # or sbatch would return only when its job ends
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
    """PBS, LSF or SGE."""

    clusters = ""

    def __init__(self, kind: str, job_name: str) -> None:
        self.job_name = job_name
        self._submit, self._cancel, self._list, self._state_column = _COMMANDS[kind]

    def submit(self, script: str) -> str:
        return call(self._submit, script)

    def states(self) -> dict[str, tuple[str, str]]:
        """Each job's state, in SLURM's words, and its reason for waiting, by the job's id."""
        lines = call([*self._list, getpass.getuser()]).splitlines()
        rows = (re.match(r"\s*(\d+)\S*(\s+\S+){4,}", line) for line in lines)
        own = {row[1]: row[0].split()[self._state_column] for row in rows if row}
        # In any other state a job is waited for, and left alone for as long as it has workers.
        return {id: (_STATES.get(state, "SUSPENDED"), state) for id, state in own.items()}

    def cancel(self, ids: Sequence[str]) -> None:
        if ids:
            call([*self._cancel, *ids])

    cancel_all = cancel


class Slurm(BatchSystem):
    """`clusters` is the value of `--clusters`, if the jobs go elsewhere than to the login node's own cluster."""

    def __init__(self, job_name: str, clusters: str = "") -> None:
        self.job_name, self.clusters = job_name, clusters
        self._ours = [f"--name={job_name}", f"--user={os.getuid()}", *([f"--clusters={clusters}"] if clusters else [])]
        self._cancel = ["scancel", *self._ours]

    def submit(self, script: str, *flags: str, env: Mapping[str, str] = os.environ) -> str:
        # SBATCH_* variables override a script's directives, and only flags override the variables.
        return call(["sbatch", *directives(script), "--parsable", f"--job-name={self.job_name}", *flags], script, env)

    def states(self) -> dict[str, tuple[str, str]]:
        answer = call(["squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r", *self._ours])
        rows = (line.strip().split("|", 2) for line in answer.splitlines() if line.count("|") >= 2)
        return {id: (state, reason) for id, state, reason in rows}

    def cancel_all(self, known_ids: Sequence[str] = ()) -> None:
        """Cancel by name, which also reaches a job whose id never came back."""
        call(self._cancel)


def slurm_clusters(script: str) -> str:
    """The clusters that `sbatch` would send this script to; empty for the local one."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-M", "--clusters", nargs="?")
    named = parser.parse_known_args(directives(script))[0].clusters
    return named or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS", "")


def directives(script: str) -> list[str]:
    """The words of the #SBATCH lines. SLURM reads none after the first command."""
    header = re.split(r"(?m)^[ \t]*[^#\s]", script)[0]
    return [word for line in re.findall(r"(?m)^#SBATCH(.*)", header) for word in shlex.split(line, comments=True)]


@contextlib.contextmanager
def noting_jobs(store: Store, folder: str, batch_system: BatchSystem | None) -> Iterator[None]:
    """Cancel the jobs in other runs' notes, and keep a note of this run's. Only the lease's holder may call it.

    A note is named after the jobs, and holds their SLURM `--clusters`, if any. So even a forged one can reach only
    jobs that dasktok submitted for this user.
    """
    note = batch_system and f"{folder}/jobs/{batch_system.job_name}"
    for url in [entry.url for entry in store.list(f"{folder}/jobs") if entry.url != note]:
        if re.fullmatch("dasktok-[0-9a-f]{12}", name := url.removeprefix(f"{folder}/jobs/")):
            for keys in glob.glob(f"{PREFIX}{name}*"):
                shutil.rmtree(keys, ignore_errors=True)
            try:
                Slurm(name, re.sub(rb"[^\w,.-]", b"", store.read(url)).decode()).cancel_all()
            except ClusterError as error:
                log.warning("A killed run may have left jobs named %s in the queue. %s", name, error)
            store.delete([url])
    if batch_system and note:
        store.write(note, [f"{batch_system.clusters}\n".encode()])
    try:
        yield
    finally:
        with contextlib.suppress(StoreError):
            store.delete([note] if note else [])
