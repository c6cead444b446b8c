"""dask-jobqueue's Job classes, extended to quote the paths in their scripts and to keep a refusal's own words."""

import asyncio
import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Set
from pathlib import Path
from typing import Any

from distributed.deploy.spec import ProcessInterface

from dasktok.clusters.base import WORKER_SETUP
from dasktok.clusters.batch.commands import BatchSystem, directives
from dasktok.clusters.batch.settings import FILE, jobqueue_class
from dasktok.clusters.dask_internals import LOOPBACK, HookedJob
from dasktok.clusters.keys import PREFIX, keys_in
from dasktok.errors import ClusterError, UsageError

log = logging.getLogger(__name__)


class WatchedJob(HookedJob, ProcessInterface):
    """Mixed into SLURMJob and its kin. The attributes are what the cluster's watch knows of the job."""

    job_id: str | None
    refusal: str | None = None
    reason = "submitted"  # why it waits
    heard: float | None = None  # when it was found to run, or last had a worker; None while it waits
    addresses: Set[str] = frozenset()  # of every worker that it has had since it started
    end: str | None = None  # the state in which it ended

    def __init__(self, scheduler: str, name: str, security: Any, batch_system: BatchSystem, **options: Any) -> None:
        self._batch_system, self.log = batch_system, Path(options["log_directory"], f"{name}.log")
        self.death_timeout, self.submitted = options["death_timeout"], time.monotonic()
        options.setdefault("python", shlex.quote(sys.executable))
        if "local_directory" in options:
            options["local_directory"] = _quoted_but_for_variables(str(options["local_directory"]))
        ours = ["--preload", WORKER_SETUP, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        ours += ["--tls-ca-file", security.tls_ca_file, "--tls-cert", security.tls_worker_cert]
        ours += ["--tls-key", security.tls_worker_key]
        options["worker_extra_args"] = [*map(shlex.quote, ours), *options["worker_extra_args"]]
        # Given the real folder, dask-jobqueue would create it, and write its name unquoted.
        options["log_directory"] = os.devnull
        options["job_directives_skip"] = [*options["job_directives_skip"], os.devnull]
        options["job_extra_directives"] = [*self._log_directives(), *options["job_extra_directives"]]
        super().__init__(scheduler, name=name, **options)

    def _log_directives(self) -> list[str]:
        if re.search(r"[\n\r\\]", path := str(self.log)):
            raise UsageError(f"A job cannot log to {str(self.log.parent)!r}. Set another log-directory in {FILE}.")
        path = path.replace("%", "%%") if self.config_name == "slurm" else path
        return [f"-o {shlex.quote(path)}", *(["-j oe"] if self.config_name == "pbs" else [])]

    async def submit(self, script_filename: str) -> str:
        return await asyncio.to_thread(self._batch_system.submit, Path(script_filename).read_text())

    async def start(self) -> None:
        try:
            await super().start()
        except (ClusterError, OSError, ValueError) as error:  # raised, it would only be logged by Dask's event loop
            self.refusal = str(error)
            await ProcessInterface.start(self)

    async def close(self) -> None:
        try:
            if self.job_id:
                await asyncio.to_thread(self._batch_system.cancel, [self.job_id])
        except ClusterError as error:
            log.log(logging.DEBUG if self.end else logging.WARNING, "Could not cancel job %s: %s", self.job_id, error)
        await ProcessInterface.close(self)


def job_class(kind: str) -> Any:
    base = jobqueue_class(kind).job_cls
    return type(base.__name__, (WatchedJob, base), {})


def script_for(kind: str, settings: dict[str, Any], job_name: str, command: str | None = None) -> str:
    """A job's script, with placeholders for the scheduler and its keys, or with `command` in place of the workers."""
    options = {key: value for key, value in settings.items() if key not in ("name", "scheduler_options")}
    security = keys_in(Path(options.pop("shared_temp_directory"), f"{PREFIX}XXXX"))
    options |= {"job_name": job_name, "protocol": "tls", "batch_system": None}
    try:
        job = job_class(kind)("tls://SCHEDULER:PORT", f"{job_name}-0", security, **options)
        directives(job.job_script())
    except (TypeError, ValueError) as error:
        raise UsageError(f"{FILE} is not right: {error}") from None
    if command:
        job.run_instead(command)
    return job.job_script()


def _quoted_but_for_variables(path: str) -> str:
    """Quote a path for the shell, but leave $TMPDIR and the like, which only the node can fill in."""
    parts = re.split(r"(\$[A-Za-z_]\w*|\$\{\w+\})", os.path.expanduser(path))
    return "".join(f'"{part}"' if at % 2 else shlex.quote(part) for at, part in enumerate(parts) if part)
