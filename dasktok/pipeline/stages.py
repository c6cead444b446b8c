"""The flow. Each stage goes from the store to the store, and its graph is built from the records of the one before."""

import gzip
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from dasktok.engines import EngineMismatch
from dasktok.formats import Content
from dasktok.formats.manifest import ENDING, SKIPPED_ENDING, TOKENIZER_ENDING, Manifest
from dasktok.pipeline.accounts import make_manifest
from dasktok.pipeline.context import Context, Supplied
from dasktok.pipeline.estimate import check_fits
from dasktok.pipeline.layout import layout
from dasktok.pipeline.merge import file_contents, merge
from dasktok.pipeline.plan import Plan
from dasktok.pipeline.reorder import shuffled
from dasktok.pipeline.workspace import REORDERS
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
            supplied = run.supply.shards(run, plan)
            run.lease.confirm()
            reused = len(supplied.shards) - supplied.shards_written
            return Ready(*_assemble(run, plan, supplied), supplied.shards_written, reused)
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


def _assemble(run: Context, plan: Plan, supplied: Supplied) -> tuple[Manifest, list[Join]]:
    folder, base = run.workspace.shards(plan.id), run.workspace.base
    shards = supplied.shards
    if run.job.shuffle:
        shards = shuffled(run, folder, shards, sum(record.total.numbered for record in supplied.records))
    files = layout(run.job, folder, shards)
    for file in files:
        check_fits(run.job, file.extent.tokens, run.dtype)
        for caution in run.format.cautions(file.extent):
            log.warning("%s %s", file.stem, caution)
    contents: dict[str, Content] = {}
    if run.supply.spec:
        contents[base + TOKENIZER_ENDING] = [gzip.compress(run.supply.spec, 1, mtime=0)]
    contents |= file_contents(run, files, supplied.inputs)
    if supplied.skipped:
        contents[base + SKIPPED_ENDING] = supplied.skipped
    manifest = make_manifest(run.supply, supplied, files, contents)
    return manifest, merge(run, {**contents, base + ENDING: [manifest.to_json()]})
