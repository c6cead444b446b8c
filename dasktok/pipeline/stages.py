"""The flow: partitions to shards, then shards to whole files that wait to be published."""

import functools
import gzip
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import dask.bag as db
import numpy as np
from dask.delayed import Delayed

from dasktok.clusters import Cluster
from dasktok.engines import EngineMismatch, LoadedTokenizer
from dasktok.formats import FORMATS
from dasktok.formats.manifest import ENDING, TOKENIZER_ENDING, Manifest
from dasktok.job import Job
from dasktok.pipeline.accounts import check_counts, counts_by_file, make_manifest
from dasktok.pipeline.estimate import check_fits
from dasktok.pipeline.graph import run_stage, step
from dasktok.pipeline.layout import layout
from dasktok.pipeline.lease import Lease
from dasktok.pipeline.merge import file_contents, merge
from dasktok.pipeline.plan import Plan
from dasktok.pipeline.shards import Record
from dasktok.pipeline.tokenize import Work, encode_partitions, store_partition
from dasktok.pipeline.workspace import Workspace
from dasktok.progress.tracker import Tracker
from dasktok.sources import BadRow, Partition, Reading, Source
from dasktok.stores import Join, Missing

log = logging.getLogger(__name__)

MERGE_ATTEMPTS = 3


@dataclass(frozen=True)
class Ready:
    """A whole dataset that waits to be published."""

    manifest: Manifest
    joins: Sequence[Join]
    records: Sequence[Record]


@dataclass
class Stages:
    """Each stage goes from the store to the store, and its graph is built from the records of the one before."""

    job: Job
    source: Source
    tokenizer: LoadedTokenizer
    fingerprint: str
    plan: Plan
    lease: Lease
    cluster: Cluster
    tracker: Tracker

    @property
    def workspace(self) -> Workspace:
        return self.lease.workspace

    def run(self) -> Ready:
        attempts = 1
        while True:
            try:
                records = self.tokenize()
                self.lease.confirm()
                return self.merge(records)
            except EngineMismatch as mismatch:
                log.warning("%s Starting again on the reference engine.", mismatch)
                self.plan = self.plan.after_mismatch(str(mismatch))
                self.plan.save(self.workspace)
            except Missing as damage:
                if (attempts := attempts + 1) > MERGE_ATTEMPTS:
                    raise
                self.lease.confirm()
                log.warning("%s Checking every shard.", damage)
                self.workspace.remove_merges()

    def tokenize(self) -> list[Record]:
        partitions = self.plan.partitions(self.source)
        self.workspace.store.write(self.workspace.tokenizer(self.plan.id), [self.tokenizer.spec])
        self.tracker.begin("tokenize", sum(partition.size for partition in partitions))
        records: dict[int, Record] = {}
        self._record(partitions, records)
        in_order = [records[partition.index] for partition in partitions]
        check_counts(self.job, self.source, counts_by_file(self.job, self.source, in_order))
        return in_order

    def _graph(self, window: Sequence[Partition]) -> list[Delayed]:
        work = self._work()
        tokens = db.from_sequence(window, partition_size=1).map_partitions(functools.partial(encode_partitions, work))
        return [
            step(store_partition, work, partition)(arrays)
            for partition, arrays in zip(window, tokens.to_delayed(optimize_graph=False), strict=True)
        ]

    def _record(self, partitions: Sequence[Partition], records: dict[int, Record]) -> None:
        try:
            for position, record in run_stage(self.cluster, "tokenize", partitions, self._graph):
                if self.lease.lost:
                    self.lease.confirm()
                records[record.partition] = record
                rows, tokens = sum(each.rows for each in record.counts), sum(sum(each.tokens) for each in record.counts)
                reused = record.run_id != self.tracker.run_id
                self.tracker.finish_partition(record.partition, partitions[position].size, rows, tokens, reused)
        except BadRow as bad:
            # Only the partitions before it know its line number. One of them may hold an earlier bad row.
            file, start = bad.span.file_index, bad.span.start
            earlier = [
                partition
                for partition in self.plan.partitions(self.source)
                if any(span.file_index == file and span.start < start for span in partition.spans)
            ]
            self._record([partition for partition in earlier if partition.index not in records], records)
            before = counts_by_file(self.job, self.source, (records[partition.index] for partition in earlier))[file]
            raise bad.located(before.rows, before.lines) from None

    def _work(self) -> Work:
        engine = "reference" if self.plan.mismatch else self.tokenizer.engine
        reading, recipe = Reading.of(self.job), self.tokenizer.recipe
        return Work(self.tracker.run_id, self.plan.id, self.workspace, reading, recipe, engine, self.dtype)

    @property
    def dtype(self) -> str:
        return FORMATS[self.job.format].dtype(self.tokenizer.recipe.vocab_size).name

    def merge(self, records: Sequence[Record]) -> Ready:
        format, base = FORMATS[self.job.format], self.workspace.prefix.rpartition("/")[2]
        files = layout(self.job, self.workspace.shards(self.plan.id), records)
        width = np.dtype(self.dtype).itemsize
        for file in files:
            check_fits(self.job, file.extent.tokens * width, width)
            for caution in format.cautions(file.extent):
                log.warning("%s %s", file.stem, caution)
        contents = {
            base + TOKENIZER_ENDING: [gzip.compress(self.tokenizer.spec, compresslevel=1, mtime=0)],
            **file_contents(self.cluster, self.tracker, self.workspace, files, format, self.dtype),
        }
        manifest = make_manifest(
            self.job,
            self.source,
            self.tokenizer.recipe,
            fingerprint=self.fingerprint,
            plan=self.plan,
            dtype=self.dtype,
            records=records,
            files=files,
            contents=contents,
        )
        joins = merge(self.cluster, self.tracker, self.workspace, {**contents, base + ENDING: [manifest.to_json()]})
        return Ready(manifest, joins, records)
