"""The flow. Each stage goes from the store to the store, and its graph is built from the records of the one before."""

import gzip
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dasktok.engines import EngineMismatch
from dasktok.formats.manifest import ENDING, SKIPPED_ENDING, TOKENIZER_ENDING, Manifest
from dasktok.pipeline.accounts import check_counts, make_manifest
from dasktok.pipeline.context import Context
from dasktok.pipeline.estimate import check_fits
from dasktok.pipeline.layout import layout
from dasktok.pipeline.merge import file_contents, merge, skipped_content
from dasktok.pipeline.plan import Plan
from dasktok.pipeline.reorder import shuffled
from dasktok.pipeline.shards import Record, located_shards
from dasktok.pipeline.tokenize_stage import TokenizeStage
from dasktok.pipeline.work import Work
from dasktok.pipeline.workspace import REORDERS
from dasktok.progress.events import report_seconds
from dasktok.stores import Join, Missing

log = logging.getLogger(__name__)

ATTEMPTS = 3


@dataclass(frozen=True)
class Ready:
    """A whole dataset that waits to be published."""

    manifest: Manifest
    joins: Sequence[Join]
    shards_written: int
    shards_reused: int


def run_stages(run: Context, plan: Plan) -> Ready:
    attempts = 1
    while True:
        try:
            run.workspace.store.write(run.workspace.tokenizer(plan.id), [run.prepared.tokenizer.spec])
            stage = TokenizeStage(run, _work(run, plan), plan.partitions(run.source))
            records = stage.records()
            check_counts(run.prepared, records)
            run.lease.confirm()
            return Ready(*_assemble(run, plan, records), *stage.shard_counts())
        except EngineMismatch as mismatch:
            log.warning("%s Starting again on the reference engine.", mismatch)
            plan = plan.after_mismatch(str(mismatch))
            plan.save(run.workspace)
        except Missing as damage:
            if (attempts := attempts + 1) > ATTEMPTS:
                raise
            run.lease.confirm()
            log.warning("%s Checking every shard.", damage)
            run.workspace.remove_merges()
            run.workspace.remove(REORDERS)


def _work(run: Context, plan: Plan) -> Work:
    tokenizer, reading = run.prepared.tokenizer, run.prepared.reading
    if run.job.count and not run.job.shuffle:  # a bad row is judged later, as it may lie beyond the count
        reading = replace(reading, on_bad_row="skip")
    return Work(
        run_id=run.tracker.run_id,
        plan_id=plan.id,
        workspace=run.workspace,
        reading=reading,
        recipe=tokenizer.recipe,
        engine="reference" if plan.mismatch else tokenizer.engine,
        dtype=run.dtype.name,
        unpack_above=plan.unpack_above,
        spool_size=plan.spool_size,
        report_seconds=report_seconds(run.cluster.size),
        validation=run.job.validation,
        splitter=run.prepared.splitter,
    )


def _assemble(run: Context, plan: Plan, records: Sequence[Record]) -> tuple[Manifest, list[Join]]:
    folder, base = run.workspace.shards(plan.id), run.workspace.base
    shards = located_shards(records)
    if run.job.shuffle:
        shards = shuffled(run, folder, shards, sum(record.total.numbered for record in records))
    files = layout(run.job, folder, shards)
    for file in files:
        check_fits(run.job, file.extent.tokens, run.dtype)
        for caution in run.format.cautions(file.extent):
            log.warning("%s %s", file.stem, caution)
    contents = {base + TOKENIZER_ENDING: [gzip.compress(run.prepared.tokenizer.spec, 1, mtime=0)]} | file_contents(
        run, files
    )
    if skipped := skipped_content(run, folder, records):
        contents[base + SKIPPED_ENDING] = skipped
    manifest = make_manifest(run.prepared, plan, records, files, contents)
    return manifest, merge(run, {**contents, base + ENDING: [manifest.to_json()]})
