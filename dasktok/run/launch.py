"""Starting a job for the command line or for Python: with its accounts, its display and its workers."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from dasktok.dataset.dataset import Dataset
from dasktok.dataset.report import Report
from dasktok.display.console import console_logging
from dasktok.errors import CallError, UsageError
from dasktok.options import Job
from dasktok.stores import Access, current_access

if TYPE_CHECKING:
    from dasktok.clusters.detach import Detached
    from dasktok.display.tracker import Tracker
    from dasktok.run.staging import Staged
    from dasktok.stages.tokenize.prepare import Loading

StorageOptions = Mapping[str, Any] | None


def run(job: Job, client: Any = None, python_input: Any = None, loading: "Loading | None" = None) -> Report:
    # Reading a dataset should not wait for Dask to be imported.
    from dasktok.display.tracker import Tracker

    with shown(tracker := Tracker(job.output.prefix), job.display.log_interval):
        from dasktok.run.runner import run_job

        with current_access().applied(), workers_for(job.addresses, job.cluster.kind, client) as workers:
            return run_job(job, tracker, workers, python_input, loading)


def detach(job: Job, client: Any = None, python_input: Any = None, loading: "Loading | None" = None) -> "Detached":
    from dasktok.clusters.detach import detach
    from dasktok.stages.tokenize.prepare import Prepared

    if client is not None or python_input is not None:
        raise UsageError("A detached run outlives this process, so it can use neither a client nor a Python object.")
    job.log_settings()
    prepared = Prepared(job, None, loading)
    prepared.output.first_names()  # a mistake in the input or the tokenizer should not wait in the queue to be found
    return detach(prepared.job)


def run_staging(job: Job, storage_options: StorageOptions = None) -> "Staged":
    from dasktok.display.tracker import Tracker
    from dasktok.run.staging import stage_job
    from dasktok.stages.tokenize.prepare import completed

    with accessing(storage_options, job.addresses), shown(tracker := Tracker("Staging"), job.display.log_interval):
        job.log_settings()
        return stage_job(completed(job), tracker)


@contextlib.contextmanager
def shown(tracker: "Tracker", interval: float) -> Iterator[None]:
    from dasktok.display.scope import Scope, within
    from dasktok.display.terminal import on_terminal
    from dasktok.display.view import LiveView, notebook_shell

    if view := LiveView(tracker, bool(interval)) if notebook_shell() else None:
        view.show()
    with (
        within(Scope(tracker.run_id)),
        console_logging() as console,
        view.live() if view else on_terminal(tracker, console, interval),
    ):
        yield


def accessing(storage_options: StorageOptions, names: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
    """Use these storage options for the addresses in `names`. An open `Dataset` brings the options that opened it."""
    names = list(names)
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise CallError(f"Expected a path or an address, and got {name!r:.80}. Give each option by name.")
    opened = (name._access.given for name in names if isinstance(name, Dataset))
    storage_options = storage_options or {scheme: own for given in opened for scheme, own in given.items()}
    return Access.fixed(storage_options, map(os.fspath, names)).applied()


def workers_for(addresses: Iterable[str], kind: str, client: Any) -> contextlib.AbstractContextManager[Any]:
    if not any(url.startswith("memory://") for url in addresses):
        return contextlib.nullcontext(client)
    from dasktok.clusters.local import in_process

    return in_process(kind, client)
