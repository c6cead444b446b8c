"""One run of a job: the checks before it, the lease and the cluster around its pipeline, and the publishing.

Everything that can be checked is checked before the cluster is asked for work.
"""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, cast

from dasktok.clusters import Cluster, open_cluster
from dasktok.clusters.base import plugged_in
from dasktok.clusters.batch_commands import noting_jobs
from dasktok.clusters.executor import Executor
from dasktok.clusters.tasks import RunPlugin
from dasktok.clusters.watchdog import Watchdog
from dasktok.clusters.worker_check import WorkerCheck, checking_workers
from dasktok.core.units import counted
from dasktok.dataset.report import Report, make_report
from dasktok.display.dashboard import on_dashboard
from dasktok.display.events import listening
from dasktok.display.logs import LogFiles, keeping_logs, noting_warnings, relaying
from dasktok.display.scope import raise_if_cancelled
from dasktok.display.tracker import Tracker
from dasktok.engines import EngineMismatch
from dasktok.errors import DatasetError, StoreError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import Manifest
from dasktok.options import Job, as_flag
from dasktok.options.job import without_effect
from dasktok.pipeline import GRAPHS, Pipeline, pipeline_of
from dasktok.run.forecast import Forecast, forecast
from dasktok.stages.append import Append
from dasktok.stages.base import FirstStage, Runtime
from dasktok.stages.shards import ShardSet
from dasktok.stages.tokenize.prepare import Loading, completed
from dasktok.stages.tokenize.stage import Tokenize
from dasktok.stages.write.stage import Written
from dasktok.stores import Missing, redacted
from dasktok.workspace import Description, Identity, Plan, Workspace
from dasktok.workspace.folder import RECORDS, SORTED_RUNS
from dasktok.workspace.lease import Holder, Lease, holding
from dasktok.workspace.plan import is_redoing, other_plans, saved_plan
from dasktok.workspace.publishing import is_finished, publish, replaceable, standing_manifest

log = logging.getLogger(__name__)

OUTDATED = "An earlier version made this dataset, and %s can give another result today. --overwrite makes it again."
# A damaged shard of a shuffle takes three: writing finds it, the shuffle misses its sorted runs, and then sorts anew.
ATTEMPTS = 4
Outcome = tuple[Manifest, tuple[int, int] | None]  # with the shards written and reused, if there was work to do


def forecast_job(job: Job, client: Any = None, python_input: Any = None) -> Forecast:
    """Forecast what `run_job` would do. A clash with files at the prefix, which stops a run, is only a warning."""
    job.log_settings()
    pipeline, workspace = pipeline_of(job, python_input), Workspace.at(job.output.prefix)
    warn_of_oddities(job, pipeline, workspace, client)
    output, _ = identities(pipeline, standing_manifest(workspace, overwrite=True))
    try:
        replaceable(workspace, output, pipeline.last.first_names(), job.output.overwrite)
    except DatasetError as clash:
        log.warning("%s", clash)
    with open_cluster(job.cluster, client) as cluster:
        return forecast_pipeline(cast(Tokenize, pipeline.first), cluster)


def forecast_pipeline(first: Tokenize, cluster: Cluster) -> Forecast:
    workspace = Workspace.at(first.output.prefix)
    plan = saved_plan(workspace, first.identity.fingerprint) or new_plan(first, workspace, cluster.size)
    return forecast(first.prepared, plan, min(cluster.size, first.most_tasks(plan)), cluster.job_script())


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
    """Adopt the fingerprint of a dataset with the same description, which an earlier version hashed in another way."""
    if not standing or standing.has_own_ledger or standing.fingerprint == output.fingerprint:
        return output
    if standing.merged or not output.description.equals(Description.of(standing)):  # a merge's datasets may differ
        return output
    log.warning("%s", OUTDATED % "its options")
    return dataclasses.replace(output, fingerprint=standing.fingerprint)


def is_finished_by(pipeline: Pipeline, manifest: Manifest) -> bool:
    return is_finished(Workspace.at(pipeline.first.output.prefix), manifest, identities(pipeline, manifest)[0])


def new_plan(first: FirstStage, workspace: Workspace, workers: int) -> Plan:
    for warning in other_plans(workspace, shards := first.identity):
        log.warning("%s", warning)
    return dataclasses.replace(first.plan(workers), fingerprint=shards.fingerprint, description=shards.description)


@dataclass(frozen=True)
class Hosting:
    """What a run gets from its caller, which may be a build of several."""

    cluster: Cluster
    logs: LogFiles | None
    dashboard: Callable[..., AbstractContextManager[None]] = on_dashboard
    approve: Callable[[Manifest], None] = lambda _: None  # raises if the dataset may not be published


def run_job(
    job: Job, tracker: Tracker, client: Any = None, python_input: Any = None, loading: Loading | None = None
) -> Report:
    with keeping_logs(job.display.log_dir) as logs, noting_warnings(tracker):
        job.log_settings()
        pipeline = pipeline_of(job, python_input, loading)
        warn_of_oddities(job, pipeline, Workspace.at(job.output.prefix), client)
        with open_cluster(job.cluster, client) as cluster:
            return run_pipeline(job, pipeline, tracker, Hosting(cluster, logs))


def run_pipeline(job: Job, pipeline: Pipeline, tracker: Tracker, hosting: Hosting) -> Report:
    workspace = Workspace.at(job.output.prefix)
    manifest = standing_manifest(workspace, job.output.overwrite)
    redoes = _redoes(job.output.overwrite, pipeline.first)
    if not manifest or redoes:
        hosting.cluster.warm_up()  # the workers start while the tokenizer loads
    output, shards = identities(pipeline, manifest)
    tracker.facts = _facts(job, pipeline)
    is_done = manifest and not redoes and is_finished(workspace, manifest, output)
    if manifest and is_done and not workspace.store.list(workspace.folder):
        log.info("Output     %s is finished already", workspace.prefix)
        if outdated := " and ".join(map(as_flag, manifest.outdated_options())):
            log.warning(OUTDATED, outdated)
        counts = None
    else:
        pipeline.check()
        holder = Holder.here(tracker.run_id, output.fingerprint, shards.fingerprint)
        with holding(workspace, holder, tracker.progress) as lease:
            manifest, counts = _Run(job, pipeline, output, shards, lease, hosting, tracker).finish()
    _settle(tracker, manifest)
    return make_report(workspace.prefix, manifest, counts, tracker.seconds, tracker.stage_seconds())


def _facts(job: Job, pipeline: Pipeline) -> dict[str, str]:
    first, *others = job.datasets.names if job.datasets else job.input.paths
    facts = {
        "input": redacted(first) + (f" and {len(others):,} more" if others else ""),
        "tokenizer": job.text.tokenizer or job.text.tokenizer_type,
        "format": pipeline.first.output.format_name,
    }
    return {label: fact for label, fact in facts.items() if fact}


def _settle(tracker: Tracker, manifest: Manifest) -> None:
    tracker.settle(manifest.documents, manifest.tokens, manifest.bytes_read, manifest.ledger.account())


def _redoes(overwrite: bool, first: FirstStage) -> bool:
    """Whether the job is done again even if its output stands."""
    return overwrite and not first.reads_its_output


@dataclass(frozen=True)
class _Run:
    """A run that holds its prefix."""

    job: Job
    pipeline: Pipeline
    output: Identity
    shards: Identity
    lease: Lease
    hosting: Hosting
    tracker: Tracker

    @property
    def cluster(self) -> Cluster:
        return self.hosting.cluster

    def finish(self) -> Outcome:
        workspace, overwrite = self.lease.workspace, self.job.output.overwrite
        manifest, plan = standing_manifest(workspace, overwrite), saved_plan(workspace, self.shards.fingerprint)
        if manifest and is_finished(workspace, manifest, self.output):
            if not _redoes(overwrite, self.pipeline.first):
                # Its run may have been cut off while cleaning up. Unfinished work is left alone.
                # A merge in place cannot find its plan again, as the datasets are no longer those that it had.
                has_grown = self.pipeline.first.reads_its_output and workspace.store.stat(workspace.journal)
                if has_grown or (plan and not is_redoing(workspace, plan)) or not workspace.plans():
                    workspace.clear()
                return manifest, None
            plan = plan if plan and plan.overwrite else None
        replaceable(workspace, self.output, self.pipeline.last.first_names(), overwrite)
        workspace.remove_scratch()
        workspace.store.probe(f"{workspace.scratch()}/0.head")
        if plan and self.pipeline.first.adopts(plan):
            log.info("Resuming   the run in %s", workspace.folder)
        else:
            plan = new_plan(self.pipeline.first, workspace, self.cluster.size)
            (plan := dataclasses.replace(plan, overwrite=overwrite)).save(workspace)
        with self._cleaning_up(), self._with_cluster(plan) as runtime:
            with self._in_touch_with_workers():
                shards, written = self._run_stages(plan, runtime)
            self.pipeline.first.check_unchanged()
            self.hosting.approve(written.manifest)
            raise_if_cancelled()
            self.tracker.begin("publish", 0, "tasks")
            old = replaceable(workspace, self.output, [file.name for file in written.manifest.files], overwrite)
            publish(self.lease, old, written.joins)
            _settle(self.tracker, written.manifest)
        return written.manifest, (shards.written, shards.reused)

    def _run_stages(self, plan: Plan, runtime: Runtime) -> tuple[ShardSet, Written]:
        """Run the pipeline, and run it again after damage. Each task checks its record, and redoes what is damaged."""
        workspace, attempts = runtime.workspace, 1
        while True:
            try:
                return self.pipeline.run(plan, runtime, self.output.fingerprint)
            except EngineMismatch as mismatch:
                log.warning("%s Starting again on the reference engine.", mismatch)
                plan = plan.after_mismatch(str(mismatch))
                plan.save(workspace)
            except Missing as damage:
                if (attempts := attempts + 1) > ATTEMPTS:
                    raise
                self.lease.confirm()
                log.warning("%s Checking every shard.", damage)
                workspace.remove_scratch()
                workspace.remove(SORTED_RUNS)

    @contextlib.contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        """Clear the work folder, keeping after a failure what a rerun can use. If the lease is lost, touch nothing."""
        workspace = self.lease.workspace
        try:
            yield
        except BaseException as error:
            self.lease.note_failure(error)
            with contextlib.suppress(StoreError):
                if self.lease.is_held():
                    workspace.remove_scratch()
                    if not workspace.find(RECORDS) and not workspace.store.stat(workspace.journal):
                        workspace.clear()
            raise
        if self.lease.is_held():
            workspace.clear()

    @contextlib.contextmanager
    def _with_cluster(self, plan: Plan) -> Iterator[Runtime]:
        cluster, tracker, workspace = self.cluster, self.tracker, self.lease.workspace
        watchdog = Watchdog(cluster, tracker, self.job.cluster.stall_timeout)
        with noting_jobs(workspace.store, workspace.folder, cluster.batch_system), watchdog.watching():
            raise_if_cancelled()
            cluster.check_addresses(file.url for file in self.pipeline.first.files)
            cluster.request(self.pipeline.first.most_tasks(plan))
            tracker.queue_state = cluster.queue_state
            log.info("Cluster    %s; %s", cluster.describe(), counted(len(plan.cuts), "partition"))
            with self.hosting.dashboard(cluster.client, tracker, cluster.dashboard, cluster.tunnel):
                yield Runtime(workspace, Executor(cluster, watchdog, self.lease.raise_if_lost), tracker, GRAPHS)

    @contextlib.contextmanager
    def _in_touch_with_workers(self) -> Iterator[None]:
        client, run_id = self.cluster.client, self.tracker.run_id
        # Workers check a few of the inputs. A file that is not on a disk looks the same from every node.
        on_disk = [file for file in self.pipeline.first.files if os.path.isabs(file.url)]
        inputs = {file.url: file.size for file in on_disk[:: len(on_disk) // 8 + 1]}
        with (
            listening(client, self.tracker),
            relaying(client, run_id, self.job.display.log_filter, self.hosting.logs),
            plugged_in(client, RunPlugin(run_id, logging.DEBUG if self.hosting.logs else logging.INFO)),
            checking_workers(self.cluster, WorkerCheck(run_id, self.lease.url, inputs)),
        ):
            yield
