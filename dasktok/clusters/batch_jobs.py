"""One batch job: what it asks for, its script, and the likely cause when it fails."""

import asyncio
import logging
import os
import re
import shlex
import sys
import textwrap
import threading
import time
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes, parse_timedelta
from distributed.deploy.spec import ProcessInterface

from dasktok.clusters.base import DEATH_TIMEOUT, WORKER_SETUP
from dasktok.clusters.batch_commands import BatchSystem, directives
from dasktok.clusters.dask_internals import LOOPBACK, HookedJob, leaving_signals_alone
from dasktok.clusters.security import PREFIX, keys_in
from dasktok.errors import ClusterError, UsageError
from dasktok.options import as_flag, suggestion
from dasktok.options.job import read_yaml

with leaving_signals_alone():
    import dask_jobqueue as jobqueue

FILE = Path("jobqueue.yaml")
FLAGS = ("queue", "account", "cores", "memory", "walltime", "interface")
LEAST_MEMORY = 200_000_000  # a worker takes about this much before its first task

_RENAMED = {
    "extra": "worker_extra_args",
    "env_extra": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
}
_LISTS = tuple(_RENAMED.values())
_WORDS = ("name", "queue", "account", "project", "walltime", "interface")
_importing = threading.Lock()
log = logging.getLogger(__name__)
TAIL_BYTES, TAIL_LINES = 16_000, 8
_FIXES = {
    r"No module named|ImportError|command not found|python[\d.]*: No such file|shared librar": (
        "The job cannot start dasktok's Python. Install it where the nodes see it, or load it in "
        "job-script-prologue in jobqueue.yaml."
    ),
    r"\.dasktok-keys-": (
        "The node cannot read the cluster's keys. Set shared-temp-directory in jobqueue.yaml to a folder that it sees."
    ),
    r"(?i)timed out|TimeoutError|network interface|Connection refused|No route to host": (
        "The node cannot reach this machine. Name a network that both are on with --interface, such as ib0. "
        "If it is only slow to start Python, raise death-timeout in jobqueue.yaml."
    ),
    r"(?i)oom.kill|out.of.memory|MemoryError": "The job ran out of memory. Ask for more with --memory.",
}
_OTHERWISE = "Check job-script-prologue in jobqueue.yaml; `dasktok plan` prints the whole script."


def job_settings(kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """dask-jobqueue's keywords for `kind`, checked, without those that are unset. Paths are absolute."""
    inherited, own = _keywords(dask.config.get(f"jobqueue.{kind}")), _section(FILE, kind) if FILE.exists() else {}
    if isinstance(inherited.get("walltime"), int):
        inherited["walltime"] = _walltime_as_written(kind) or inherited["walltime"]
    if inherited.get("death_timeout") == 60:  # dask-jobqueue's default
        inherited["death_timeout"] = DEATH_TIMEOUT
    known = {*inherited, *_RENAMED, "account", "project"}
    if stray := sorted(own.keys() - known):
        key, keys = stray[0].replace("_", "-"), [name.replace("_", "-") for name in known]
        raise UsageError(f"{FILE} has the key {key}, which {kind} does not take.{suggestion(key, keys)}")
    flags = {name: options.get(name) for name in FLAGS}
    account = "project" if kind in ("lsf", "sge") else "account"
    renamed = {**_RENAMED, "account": account, "project": account}
    layers = (inherited, own, flags)
    settings = {renamed.get(key, key): value for layer in layers for key, value in layer.items() if value is not None}
    if missing := [key for key in ("cores", "memory") if key not in settings]:
        raise UsageError(
            f"--cluster {kind} needs {' and '.join(map(as_flag, missing))} for each job: "
            f"give that as a flag, or under `jobqueue: {kind}:` in ./{FILE}."
        )
    if flags["cores"] or "processes" not in settings:
        settings["processes"] = settings["cores"]
    _check(settings)
    for key, default in (("log_directory", "logs"), ("shared_temp_directory", ".")):
        settings[key] = os.path.abspath(os.path.expanduser(os.path.expandvars(str(settings.get(key, default)))))
    return settings


def make_log_directory(settings: Mapping[str, Any]) -> None:
    try:
        os.makedirs(settings["log_directory"], exist_ok=True)
    except OSError as error:
        raise ClusterError(f"Cannot make {error.filename}: {error.strerror}. Set log-directory in {FILE}.") from None


def _keywords(section: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in section.items()}


def _section(path: Path, kind: str) -> dict[str, Any]:
    every = read_yaml(path, typed=True).get("jobqueue", {})
    if not isinstance(every, dict) or not isinstance(section := every.get(kind) or {}, dict):
        raise UsageError(f"{path} must hold `jobqueue:`, below it `{kind}:`, and below that `key: value` lines.")
    return _keywords(section)


def _walltime_as_written(kind: str) -> Any:
    """The walltime's text in Dask's own files, where it has read 12:00:00 as 43200."""
    files = [Path(path) for path, _ in dask.config.collect_yaml(dask.config.paths, return_paths=True)]
    sections = ((read_yaml(path).get("jobqueue") or {}).get(kind) or {} for path in reversed(files))
    return next((section["walltime"] for section in sections if section.get("walltime")), None)


def _check(settings: dict[str, Any]) -> None:
    def wrong(key: str, expected: str) -> UsageError:
        where = f"{as_flag(key)} or {FILE}" if key in FLAGS else FILE
        return UsageError(f"{key.replace('_', '-')} cannot be {settings[key]!r}: expected {expected}. Check {where}.")

    for key in ("cores", "processes"):
        if type(settings[key]) is not int or not 1 <= settings[key] <= settings["cores"]:
            raise wrong(key, "a whole number, 1 or more" if key == "cores" else "a whole number from 1 to cores")
    try:
        enough = parse_bytes(settings["memory"]) >= LEAST_MEMORY * settings["processes"]
    except (ValueError, AttributeError):
        enough = False
    if not enough:
        raise wrong("memory", "a size with its unit, such as 8GiB, and about 1GiB for each core")
    try:
        settings["death_timeout"] = parse_timedelta(settings.get("death_timeout", DEATH_TIMEOUT))
    except (ValueError, KeyError, TypeError, IndexError):
        raise wrong("death_timeout", "a time, such as 300s") from None
    for key in _WORDS:
        if key in settings and not re.fullmatch(r"[\w@%+=:,./-]+", str(settings[key])):
            raise wrong(key, "one word, with no quotes or spaces")
    for key in _LISTS:
        if not isinstance(settings.setdefault(key, []), list | tuple):
            raise wrong(key, "a list, with `- ` before each item")
        settings[key] = [str(item) for item in settings[key]]
    if not isinstance(settings.setdefault("scheduler_options", {}), dict):
        raise wrong("scheduler_options", "`key: value` lines")
    settings["scheduler_options"] = _keywords(settings["scheduler_options"])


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


class SLURMJob(WatchedJob, jobqueue.slurm.SLURMJob): ...


class PBSJob(WatchedJob, jobqueue.pbs.PBSJob): ...


class LSFJob(WatchedJob, jobqueue.lsf.LSFJob): ...


class SGEJob(WatchedJob, jobqueue.sge.SGEJob): ...


JOBS = {each.config_name: each for each in (SLURMJob, PBSJob, LSFJob, SGEJob)}


def script_for(kind: str, settings: dict[str, Any], job_name: str, command: str | None = None) -> str:
    """A job's script, with placeholders for the scheduler and its keys, or with `command` in place of the workers."""
    options = {key: value for key, value in settings.items() if key not in ("name", "scheduler_options")}
    security = keys_in(Path(options.pop("shared_temp_directory"), f"{PREFIX}XXXX"))
    options |= {"job_name": job_name, "protocol": "tls", "batch_system": None}
    try:
        job = JOBS[kind]("tls://SCHEDULER:PORT", f"{job_name}-0", security, **options)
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


def explained(what: str, log: Path, fix: str | None = None) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            text = file.read().decode(errors="replace").strip()
    except OSError:
        return f"{what}\nIt left no {log}. {fix or 'Set log-directory in jobqueue.yaml to a folder that nodes see.'}"
    fix = fix or next((fix for sign, fix in _FIXES.items() if re.search(sign, text)), _OTHERWISE)
    tail = textwrap.indent("\n".join(text.splitlines()[-TAIL_LINES:]) or "(nothing)", "  | ")
    return f"{what}\nThe end of {log}:\n{tail}\n{fix}"
