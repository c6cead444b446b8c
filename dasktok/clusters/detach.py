"""`--detach`: the driver itself as a SLURM job, for login nodes that allow no long process."""

import os
import shlex
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dasktok.clusters.batch_commands import Slurm
from dasktok.clusters.batch_jobs import job_settings, make_log_directory, script_for
from dasktok.core.markup import Shown
from dasktok.errors import ClusterError, UsageError
from dasktok.options import BUILD_OPTIONS, OPTIONS, Job

DRIVER_MEMORY = "2G"
JOB_NAME = "dasktok-driver"


@dataclass(frozen=True)
class Detached(Shown):
    """The driver's submitted job. The fields are the keys of `--json`."""

    job_id: str
    output_prefix: str  # empty for a build
    log: str
    stop: str

    def __str__(self) -> str:
        status = f"  progress   dasktok status {shlex.quote(self.output_prefix)}\n" if self.output_prefix else ""
        return (
            f"Submitted the driver as job {self.job_id}. It goes on if you log out, until its walltime ends.\n"
            f"{status}  log        tail -F {shlex.quote(self.log)}\n"
            f"  dashboard  grep -A2 Dashboard {shlex.quote(self.log)}\n"
            f"  stop       {self.stop}"
        )


def detach(job: Job) -> Detached:
    if callable(job.input.transform):
        raise UsageError("--detach needs a --transform that is given by its name.")
    return _submitted(job, ["--config", os.devnull, *(["--overwrite"] if job.output.overwrite else [])], OPTIONS)


def detach_build(running: Job, arguments: Sequence[str]) -> Detached:
    """`running` has the build's cluster and display options."""
    return _submitted(running, ["build", "--config", os.devnull, *arguments], BUILD_OPTIONS)


def _submitted(job: Job, arguments: Sequence[str], options: Collection[str]) -> Detached:
    if job.cluster.kind not in ("slurm", "local"):
        raise UsageError("--detach works with --cluster slurm or local.")
    settings = job_settings("slurm", vars(job.cluster))
    if job.cluster.kind == "slurm":
        settings |= {"job_cpu": 1, "job_mem": DRIVER_MEMORY}
    elif job.cluster.workers:  # they run in this same job
        settings["job_cpu"] = job.cluster.workers
    make_log_directory(settings)
    command = [sys.executable, "-m", "dasktok", *arguments]
    script = script_for("slurm", settings, JOB_NAME, command=f"exec {shlex.join(command)}")
    log = f"{settings['log_directory']}/{JOB_NAME}"
    flags = ["--export=ALL", f"--output={log.replace('%', '%%')}-%j.log", "--open-mode=append"]
    try:
        job_id, _, cluster = (
            Slurm(JOB_NAME).submit(script, *flags, env=_environment(job, options)).strip().partition(";")
        )
    except ClusterError as error:
        raise ClusterError(f"The driver's job cannot be submitted: {error}") from None
    stop = ["scancel", *([f"--clusters={cluster}"] if cluster else []), job_id]
    return Detached(job_id, job.output.prefix, f"{log}-{job_id}.log", shlex.join(stop))


def _environment(job: Job, options: Collection[str]) -> dict[str, str]:
    """Put the job's options in variables, since SLURM keeps the script and an address may hold a secret."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("DASKTOK_")}
    for name, value in job.replace(detach=False, json=False).values().items():
        if name in options and value not in (None, ()) and not OPTIONS[name].explicit:
            kept[OPTIONS[name].variable] = shlex.join(value) if isinstance(value, tuple) else str(value)
    return kept
