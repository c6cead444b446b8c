"""One run of a job: everything that can be checked is checked before the cluster is asked for work."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from dasktok.clusters import Cluster, open_cluster
from dasktok.engines import LoadedTokenizer, load_tokenizer
from dasktok.errors import StoreError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import TOKENIZER_ENDING, Manifest
from dasktok.job import Job
from dasktok.options import Decides
from dasktok.pipeline.estimate import check_file_size
from dasktok.pipeline.layout import first_names
from dasktok.pipeline.lease import Holder, Lease, holding
from dasktok.pipeline.plan import adopt_or_save, fingerprint, make_plan
from dasktok.pipeline.publish import is_finished, publish, replaceable, standing_manifest
from dasktok.pipeline.report import NO_SEPARATOR, Report, make_report
from dasktok.pipeline.shards import Record
from dasktok.pipeline.stages import Stages
from dasktok.pipeline.worker_plugin import RunPlugin, plugged_in
from dasktok.pipeline.workspace import RECORDS, Workspace
from dasktok.progress.events import listening
from dasktok.progress.tracker import Tracker
from dasktok.sources import Reading, Source, check, check_unchanged, resolve
from dasktok.stores import absolute, access_for
from dasktok.units import counted, readable_size

log = logging.getLogger(__name__)


def run_job(job: Job, tracker: Tracker, client: Any = None) -> Report:
    unset = {name: value for name, value in FORMATS[job.format].defaults.items() if getattr(job, name) is None}
    job = dataclasses.replace(job, output_prefix=absolute(job.output_prefix), **unset)  # type: ignore[arg-type]
    workspace = Workspace(job.output_prefix)
    source = _find_input(job)
    with open_cluster(job, client) as cluster:
        manifest = standing_manifest(workspace, job.overwrite)
        if not manifest:
            cluster.warm_up()
        tokenizer = _load_tokenizer(job)
        identity = fingerprint(job, source, tokenizer.recipe, Decides.TOKENS, Decides.LAYOUT)
        if manifest and is_finished(workspace, manifest, identity) and not workspace.store.list(workspace.folder):
            return make_report(workspace.prefix, manifest, None, tracker)
        check_file_size(job, source, tokenizer)
        holder = Holder.here(tracker.run_id, identity, fingerprint(job, source, tokenizer.recipe, Decides.TOKENS))
        with holding(workspace, holder, tracker.snapshot) as lease:
            manifest, records = _run_holding(job, source, tokenizer, identity, lease, cluster, tracker)
    return make_report(workspace.prefix, manifest, records, tracker)


def _run_holding(
    job: Job,
    source: Source,
    tokenizer: LoadedTokenizer,
    identity: str,
    lease: Lease,
    cluster: Cluster,
    tracker: Tracker,
) -> tuple[Manifest, Sequence[Record] | None]:
    workspace = lease.workspace
    plan = make_plan(job, source, tokenizer.recipe, cluster.size)
    manifest = standing_manifest(workspace, job.overwrite)
    if manifest and is_finished(workspace, manifest, identity):
        # Its run may have been cut off while cleaning up. Another job's unfinished work is left alone.
        if workspace.store.stat(workspace.plan(plan.fingerprint)) or not workspace.plans():
            workspace.clear()
        return manifest, None
    names = [*first_names(job), workspace.prefix.rpartition("/")[2] + TOKENIZER_ENDING]
    replaceable(workspace, identity, names, job.overwrite)
    workspace.remove_merges()
    plan = adopt_or_save(plan, workspace)
    try:
        cluster.request(len(plan.cuts))
        log.info("Cluster    %s; %s", cluster.describe(), counted(len(plan.cuts), "partition"))
        if cluster.dashboard:
            log.info("Dashboard  %s", cluster.dashboard)
        plugin = RunPlugin(tracker.run_id, access_for([workspace.prefix, *(file.url for file in source.files)]))
        with listening(cluster.client, tracker), plugged_in(cluster.client, plugin):
            ready = Stages(job, source, tokenizer, identity, plan, lease, cluster, tracker).run()
        check_unchanged(job, source)
        tracker.begin("publish", 0)
        old = replaceable(workspace, identity, [file.name for file in ready.manifest.files], job.overwrite)
        lease.confirm()
        publish(workspace, old, ready.joins)
    except BaseException:
        with contextlib.suppress(StoreError):
            if lease.is_held():
                _keep_what_a_rerun_can_use(workspace)
        raise
    workspace.clear()
    return ready.manifest, ready.records


def _keep_what_a_rerun_can_use(workspace: Workspace) -> None:
    workspace.remove_merges()
    if not workspace.find(RECORDS)[0] and not workspace.store.stat(workspace.journal):
        workspace.clear()


def _find_input(job: Job) -> Source:
    source = resolve(job)
    check(source, Reading.of(job))
    size = readable_size(sum(file.size for file in source.files))
    what = source.files[0].name if len(source.files) == 1 else counted(len(source.files), "file")
    log.info(
        "Input      %s (%s)", f"{source.dataset.name}, {source.dataset.split}: {what}" if source.dataset else what, size
    )
    if source.left_out:
        examples = ", ".join(source.left_out[:3]) + (", ..." if len(source.left_out) > 3 else "")
        log.warning("Left out %s (see --include): %s", counted(len(source.left_out), "file"), examples)
    return source


def _load_tokenizer(job: Job) -> LoadedTokenizer:
    tokenizer = load_tokenizer(job)
    log.info("Tokenizer  %s", tokenizer.recipe.describe())
    log.info("Engine     %s: %s", tokenizer.engine, tokenizer.reason)
    for warning in (*tokenizer.warnings, *([] if job.append_eod else [NO_SEPARATOR])):
        log.warning("%s", warning)
    return tokenizer
