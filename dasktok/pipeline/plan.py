"""The plan: how the input is cut into partitions. The first run of a job saves it, and reruns adopt it."""

import dataclasses
import logging
from dataclasses import dataclass

import msgspec
import xxhash

from dasktok.engines import Recipe
from dasktok.errors import UsageError
from dasktok.job import Job
from dasktok.options import Decides
from dasktok.pipeline.workspace import FORMAT_VERSION, Workspace, new_id, sealed
from dasktok.sources import Partition, Source, Span, partition
from dasktok.units import readable_size

log = logging.getLogger(__name__)

MOST_PARTITIONS = 1_000_000
# These options only say where something is. What is there stands for them in a fingerprint.
_ADDRESSES = ("input", "tokenizer", "vocab_file", "merge_file")


@dataclass(frozen=True, kw_only=True)
class Plan:
    format_version: int = FORMAT_VERSION
    id: str  # names the folder of shards, so that shards of two plans never meet
    fingerprint: str
    mismatch: str | None = None  # why this job may no longer use a fast engine
    cuts: tuple[tuple[tuple[int, int, int], ...], ...]  # each partition's (file, start, stop)

    def partitions(self, source: Source) -> list[Partition]:
        return [
            Partition(index, tuple(Span(file, source.files[file], start, stop) for file, start, stop in spans))
            for index, spans in enumerate(self.cuts)
        ]

    def save(self, workspace: Workspace) -> None:
        workspace.store.write(workspace.plan(self.fingerprint), [sealed(self)])

    def after_mismatch(self, reason: str) -> "Plan":
        """The same cuts under a new id, which leaves every earlier shard behind."""
        return dataclasses.replace(self, id=new_id(), mismatch=reason)


def fingerprint(job: Job, source: Source, recipe: Recipe, *what: Decides) -> str:
    """A hash of the input, the tokenizer and the options that decide `what`.

    Options at their default are left out, so that a release with a new option still knows its earlier work.
    """
    defaults = {field.name: field.default for field in dataclasses.fields(Job)}
    options = {name: value for name, value in job.deciding(*what).items() if value != defaults[name]}
    described = {
        "options": {name: value for name, value in options.items() if name not in _ADDRESSES},
        "recipe": dataclasses.replace(recipe, tokenizer=""),
        "files": [(file.name, file.size, file.version) for file in source.files],
    }
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(described, order="sorted"))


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


def make_plan(job: Job, source: Source, recipe: Recipe, workers: int) -> Plan:
    partitions = partition(source, partition_size(job, source, workers))
    cuts = tuple(tuple((span.file_index, span.start, span.stop) for span in each.spans) for each in partitions)
    return Plan(id=new_id(), fingerprint=fingerprint(job, source, recipe, Decides.TOKENS), cuts=cuts)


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
