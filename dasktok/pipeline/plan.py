"""The plan: how the input is cut into partitions. The first run of a job saves it, and reruns adopt it."""

import dataclasses
import logging
import os
from dataclasses import dataclass

from dasktok.errors import UsageError
from dasktok.job import Job
from dasktok.pipeline.prepare import Prepared
from dasktok.pipeline.workspace import FORMAT_VERSION, Workspace, new_id, sealed
from dasktok.sources import InputFile, Partition, Source, Span, partition
from dasktok.units import readable_size

log = logging.getLogger(__name__)

MOST_PARTITIONS = 1_000_000
LARGEST_SPOOL = 32_000_000
# Unsplit input past this takes one task too long to risk, even with work enough for all the others.
LONGEST_ALONE = {"reference": 100_000_000}
LONGEST_ALONE_WHEN_FAST = 2_000_000_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    format_version: int = FORMAT_VERSION
    id: str  # names the folder of shards, so that shards of two plans never meet
    fingerprint: str
    mismatch: str | None = None  # why this job may no longer use a fast engine
    unpack_above: int
    spool_size: int
    cuts: tuple[tuple[tuple[int, int, int], ...], ...]  # each partition's (file, start, stop)

    def partitions(self, source: Source) -> list[Partition]:
        return [
            Partition(index, tuple(Span(file, source.files[file], start, stop) for file, start, stop in spans))
            for index, spans in enumerate(self.cuts)
        ]

    def unpacked(self, source: Source) -> list[InputFile]:
        """The files that are sure to be unpacked. Only a worker finds out about a huge row group."""
        spans = (span for spans in self.cuts for span in spans)
        return [source.files[file] for file, start, stop in spans if stop - start > self.unpack_above]

    def most_tasks(self, source: Source) -> int:
        return len(self.cuts) + sum(4 * file.size // self.spool_size for file in self.unpacked(source))

    def save(self, workspace: Workspace) -> None:
        workspace.store.write(workspace.plan(self.fingerprint), [sealed(self)])

    def after_mismatch(self, reason: str) -> "Plan":
        """The same cuts under a new id, which leaves every earlier shard behind."""
        return dataclasses.replace(self, id=new_id(), mismatch=reason)


def partition_size(job: Job, source: Source, workers: int) -> int:
    total = sum(file.size for file in source.files)
    if not job.partition_size:
        # Eight tasks a worker keep the tail short; bigger tasks on a bigger cluster keep the scheduler ahead.
        largest = max(64_000_000, workers * 1_000_000, total // 100_000)
        return min(largest, max(1_000_000, total // (8 * workers) + 1))
    if total // job.partition_size > MOST_PARTITIONS:
        raise UsageError(
            f"--partition-size {readable_size(job.partition_size)} would make more than {MOST_PARTITIONS:,} "
            f"partitions of this input. Use more than {readable_size(total / MOST_PARTITIONS)}, or leave it out."
        )
    return job.partition_size


def make_plan(prepared: Prepared, workers: int) -> Plan:
    source = prepared.source
    size = source.held.partition_size if source.held else None
    size = size or partition_size(prepared.job, source, workers)
    longest = LONGEST_ALONE.get(prepared.tokenizer.engine, LONGEST_ALONE_WHEN_FAST)
    fair_share = 0 if prepared.job.partition_size else sum(file.size for file in source.files) // (2 * workers)
    # In a bucket, the requests of more tasks would cost what a shorter tail saves.
    on_disk = all(map(os.path.isabs, [prepared.job.output_prefix, *(file.url for file in source.files)]))
    partitions = partition(source, size, finer=workers if on_disk and not prepared.job.partition_size else 0)
    return Plan(
        id=new_id(),
        fingerprint=prepared.shards_fingerprint,
        unpack_above=max(2 * size, min(fair_share, longest)),
        spool_size=min(LARGEST_SPOOL, 4 * size),
        cuts=tuple(tuple((s.file_index, s.start, s.stop) for s in each.spans) for each in partitions),
    )


def adopt_or_save(plan: Plan, workspace: Workspace) -> Plan:
    if saved := workspace.load(workspace.plan(plan.fingerprint), Plan):
        log.info("Resuming   the run in %s", workspace.folder)
        return saved
    if set(workspace.plans()) - {workspace.plan(plan.fingerprint)}:
        log.warning(
            "%s holds shards of another input, tokenizer or options. They are not used, and go when this run is done.",
            workspace.folder,
        )
    plan.save(workspace)
    return plan
