"""A worker job's script. dask-jobqueue writes it but quotes nothing, so each path is quoted before it gets there."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from dasktok.clusters.base import LOOPBACK, WORKER_SETUP
from dasktok.clusters.resources import FILE, jobqueue
from dasktok.errors import UsageError

_NOT_FOR_JOBS = ("name", "scheduler_options", "shared_temp_directory")


def job_class(kind: str) -> Any:
    return getattr(jobqueue(kind), f"{kind.upper()}Job")


def log_file(settings: dict[str, Any], name: str) -> Path:
    return Path(settings["log_directory"], f"{name}.log")


def worker_script(kind: str, settings: dict[str, Any], job_name: str, name: str, scheduler: str, keys: Path) -> str:
    """For one job, whose workers' names begin with `name`."""
    given = {key: value for key, value in settings.items() if key not in _NOT_FOR_JOBS}
    given.setdefault("python", shlex.quote(sys.executable))
    if "local_directory" in given:
        given["local_directory"] = _quoted_but_for_variables(str(given["local_directory"]))
    cert, key = str(keys / "cert.pem"), str(keys / "key.pem")
    ours = ["--preload", WORKER_SETUP, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    ours += ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
    given["worker_extra_args"] = [*map(shlex.quote, ours), *given["worker_extra_args"]]
    # Given the real folder, dask-jobqueue would create it, and write its name unquoted.
    given["log_directory"] = os.devnull
    given["job_directives_skip"] = [*given["job_directives_skip"], os.devnull]
    given["job_extra_directives"] = [*_log_directives(kind, log_file(settings, name)), *given["job_extra_directives"]]
    try:
        return job_class(kind)(scheduler, name=name, job_name=job_name, protocol="tls", **given).job_script()
    except (TypeError, ValueError) as error:
        raise UsageError(f"{FILE} is not right: {error}") from None


def _log_directives(kind: str, log: Path) -> list[str]:
    if re.search(r"[\n\r\\]", str(log)):
        raise UsageError(f"A job cannot log to {str(log.parent)!r}. Set another log-directory in {FILE}.")
    path = str(log).replace("%", "%%") if kind == "slurm" else str(log)
    return [f"-o {shlex.quote(path)}", *(["-j oe"] if kind == "pbs" else [])]


def _quoted_but_for_variables(path: str) -> str:
    """A node's scratch folder is usually known only there, as $TMPDIR or the like."""
    parts = re.split(r"(\$[A-Za-z_]\w*|\$\{\w+\})", os.path.expanduser(path))
    return "".join(f'"{part}"' if at % 2 else shlex.quote(part) for at, part in enumerate(parts) if part)
