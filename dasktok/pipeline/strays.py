"""A note in the workspace of the run's batch jobs, so that the next run can cancel what a SIGKILL left queued."""

import contextlib
import logging
import re
from collections.abc import Iterator

from dasktok.clusters.batch import JOB_NAME, Slurm
from dasktok.clusters.keys import remove_keys
from dasktok.errors import ClusterError, StoreError
from dasktok.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

# A note says nothing but its name, so a forged one can reach only jobs that dasktok submitted for this user.
NOTES = re.compile(rf"jobs/{JOB_NAME.pattern}")


@contextlib.contextmanager
def noting_jobs(workspace: Workspace, job_name: str | None) -> Iterator[None]:
    """For the holder of the lease: any other note is then of a run that is over."""
    for url in workspace.find(NOTES, below="jobs")[0]:
        if (name := url.rpartition("/")[2]) != job_name:
            _cancel(name)
        workspace.store.delete([url])
    if job_name is None:
        yield
        return
    note = f"{workspace.folder}/jobs/{job_name}"
    workspace.store.write(note, [b"\n"])
    try:
        yield
    finally:
        with contextlib.suppress(StoreError):
            workspace.store.delete([note])


def _cancel(job_name: str) -> None:
    remove_keys(job_name)
    try:
        Slurm(job_name).cancel_all()
    except ClusterError as error:
        log.warning("A killed run may have left jobs named %s in the queue. %s", job_name, error)
