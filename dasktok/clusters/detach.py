"""`--detach`: the driver itself as a SLURM job, for login nodes that allow no long process."""

import dataclasses
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

from dasktok.clusters.resources import queue_settings
from dasktok.errors import ClusterError, UsageError
from dasktok.job import OPTIONS, Job
from dasktok.markup import Shown

DRIVER_MEMORY = "2G"
_LOG_NAME = "dasktok-driver-{}.log"


@dataclass(frozen=True)
class Detached(Shown):
    """The fields are the keys of `--json`."""

    job_id: str
    output_prefix: str
    log: str

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Submitted the driver as job {self.job_id}. It goes on if you log out.",
                f"  progress   dasktok status {shlex.quote(self.output_prefix)}",
                f"  log        tail -F {shlex.quote(self.log)}",
                f"  dashboard  grep -A2 Dashboard {shlex.quote(self.log)}",
                f"  stop       scancel {self.job_id}",
            ]
        )


def detach(job: Job) -> Detached:
    if job.cluster not in ("slurm", "local") or callable(job.transform):
        raise UsageError("--detach works with --cluster slurm or local, and with a --transform given by its name.")
    settings = queue_settings(job, "slurm")
    folder = settings["log_directory"]
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise ClusterError(f"Cannot make {folder}: {error.strerror}. Check log-directory in jobqueue.yaml.") from None
    command = [sys.executable, "-m", "dasktok", "--config", os.devnull, *(["--overwrite"] if job.overwrite else [])]
    script = [
        settings.get("shebang", "#!/usr/bin/env bash"),
        *(f"#SBATCH {directive}" for directive in settings["job_extra_directives"]),
        *settings["job_script_prologue"],
        f"exec {shlex.join(command)}\n",
    ]
    output = f"{folder.replace('%', '%%')}/{_LOG_NAME.format('%j')}"
    flags = ["--parsable", "--export=ALL", "--job-name=dasktok-driver", f"--output={output}", "--open-mode=append"]
    answer = _slurm(["sbatch", *flags, *_resources(job, settings)], "\n".join(script), _environment(job))
    job_id = re.split(r"[;\s]", answer.strip())[0]
    return Detached(job_id, job.output_prefix, f"{folder}/{_LOG_NAME.format(job_id)}")


def _resources(job: Job, settings: dict) -> list[str]:
    from dask.utils import parse_bytes

    names = {"queue": "--partition", "account": "--account"}
    flags = ["--ntasks=1", *(f"{flag}={settings[key]}" for key, flag in names.items() if key in settings)]
    walltime = settings.get("walltime")
    if job.cluster == "local":  # the workers run in this same job
        megabytes = -(-parse_bytes(settings["memory"]) // 2**20)
        flags += [f"--cpus-per-task={job.workers or settings['cores']}", f"--mem={megabytes}M"]
        return [*flags, *([f"--time={walltime}"] if walltime else [])]
    # The driver must outlast several of its workers' jobs, so it takes as long as the partition and the account allow.
    limits = [line.split() for line in _slurm(["sinfo", "--noheader", "--format=%P %l"]).splitlines()]
    queue = settings.get("queue")
    longest = next((limit for name, limit in limits if (name.rstrip("*") == queue if queue else "*" in name)), walltime)
    times = [f"--time={longest}", f"--time-min={walltime}"] if longest and walltime else []
    return [*flags, "--cpus-per-task=1", f"--mem={DRIVER_MEMORY}", *times]


def _environment(job: Job) -> dict[str, str]:
    """The options travel as variables: a script is kept by SLURM, and an address may hold a secret."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("DASKTOK_")}
    for name, value in dataclasses.asdict(dataclasses.replace(job, detach=False, json=False)).items():
        if value not in (None, ()) and not OPTIONS[name].explicit:
            kept[OPTIONS[name].variable] = shlex.join(value) if isinstance(value, tuple) else str(value)
    return kept


def _slurm(command: list[str], script: str = "", environment: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, input=script, env=environment, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ClusterError(f"--detach needs SLURM's {command[0]}, which did not run: {error}.") from None
    if done.returncode:
        raise ClusterError(f"SLURM refused the driver's job: {done.stderr.strip()}")
    return done.stdout
