"""What is settled before any work, by a run and by `plan` alike: the warnings, the fingerprints and the cuts."""

import dataclasses
import logging
from typing import Any, cast

from dasktok.clusters import open_cluster
from dasktok.errors import DatasetError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import Manifest
from dasktok.job import Job
from dasktok.job.no_effect import without_effect
from dasktok.pipeline import Pipeline, pipeline_of
from dasktok.planning.forecast import Forecast, forecast
from dasktok.planning.prepare import completed
from dasktok.stages.append import Append
from dasktok.stages.tokenize.stage import Tokenize
from dasktok.workspace import Description, Identity, Plan, Workspace
from dasktok.workspace.plan import other_plans, saved_plan
from dasktok.workspace.publishing import replaceable, standing_manifest

log = logging.getLogger(__name__)

OUTDATED = "An earlier version made this dataset, and %s can give another result today. --overwrite makes it again."


def forecast_job(job: Job, client: Any = None, python_input: Any = None) -> Forecast:
    """What `run_job` would do. What would stop it at the prefix is a warning here."""
    job.log_settings()
    pipeline, workspace = pipeline_of(job, python_input), Workspace.at(job.output.prefix)
    warn_of_oddities(job, pipeline, workspace, client)
    first = cast(Tokenize, pipeline.first)
    output, shards = identities(pipeline, standing_manifest(workspace, overwrite=True))
    with open_cluster(job.cluster, client) as cluster:
        plan = saved_plan(workspace, shards.fingerprint) or new_plan(pipeline, workspace, shards, cluster.size)
        workers, script = min(cluster.size, first.most_tasks(plan)), cluster.job_script()
    try:
        replaceable(workspace, output, pipeline.last.first_names(), job.output.overwrite)
    except DatasetError as clash:
        log.warning("%s", clash)
    return forecast(first.prepared, plan, workers, script)


def warn_of_oddities(job: Job, pipeline: Pipeline, workspace: Workspace, client: Any) -> None:
    for warning in without_effect(completed(job), has_cluster=client is not None):
        log.warning("%s", warning)
    in_folder = pipeline.first.output.format.in_folder if job.datasets else FORMATS[job.output.format].in_folder
    if not in_folder and (entry := workspace.store.stat(workspace.prefix)) and entry.is_folder:
        log.warning(
            "--output-prefix %s is a folder, and the files are written beside it. To put them inside, use %s/corpus.",
            *(job.output.prefix,) * 2,
        )


def identities(pipeline: Pipeline, standing: Manifest | None) -> tuple[Identity, Identity]:
    """The identities of the job's output and of its shards."""
    if not isinstance(first := pipeline.first, Append):
        return _as_stored(pipeline.identity, standing), first.identity
    earlier = _as_stored(dataclasses.replace(pipeline, first=first.earlier).identity, first.manifest)
    first.check_follows(earlier)
    output = earlier if first.inputs == first.earlier.inputs else pipeline.identity
    return dataclasses.replace(output, succeeds=earlier.fingerprint, is_in_place=True), first.identity


def _as_stored(output: Identity, standing: Manifest | None) -> Identity:
    """A dataset is the job's if it has the same description, even if an earlier version hashed that in another way."""
    if not standing or standing.has_own_ledger or standing.fingerprint == output.fingerprint:
        return output
    if standing.merged or not output.description.equals(Description.of(standing)):  # a merge's datasets may differ
        return output
    log.warning("%s", OUTDATED % "its options")
    return dataclasses.replace(output, fingerprint=standing.fingerprint)


def new_plan(pipeline: Pipeline, workspace: Workspace, shards: Identity, workers: int) -> Plan:
    for warning in other_plans(workspace, shards):
        log.warning("%s", warning)
    plan = pipeline.first.plan(workers)
    return dataclasses.replace(plan, fingerprint=shards.fingerprint, description=shards.description)
