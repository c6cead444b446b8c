"""The driver's side of tokenizing: the graph, and the records that come back from it."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import dask.bag as db
import msgspec
from dask.delayed import Delayed

from dasktok.pipeline import skipped
from dasktok.pipeline.accounts import counts_by_file
from dasktok.pipeline.context import Context
from dasktok.pipeline.graph import run_stage, step
from dasktok.pipeline.shards import Record, Spool
from dasktok.pipeline.tokenize import encode_shares, store_share
from dasktok.pipeline.work import Share, Work
from dasktok.progress.events import subscribed
from dasktok.sources import BadRow, Partition


class TokenizeStage:
    def __init__(self, run: Context, work: Work, partitions: Sequence[Partition]) -> None:
        self.run, self.work, self.partitions = run, work, partitions
        self._records: dict[str, Record] = {}
        self._skipped = 0

    def graph(self, window: Sequence[Share]) -> list[Delayed]:
        held = self.run.source.held
        inputs = [held.bag([share.partition.spans[0] for share in window])] if held else []
        shares = db.from_sequence(window, partition_size=1)
        tokens = shares.map_partitions(functools.partial(encode_shares, self.work), *inputs)
        arrays = tokens.to_delayed(optimize_graph=False)
        return [step(store_share, self.work, share)(own) for share, own in zip(window, arrays, strict=True)]

    def records(self) -> list[Record]:
        """One for each partition, in order."""
        self.run.tracker.begin("tokenize", sum(partition.size for partition in self.partitions))
        self._record(self.partitions)
        records = [self._whole(partition) for partition in self.partitions]
        skipped.check_limit(self.run.job, self.run.source, self.work.folder, records, complete=True)
        return records

    def _record(self, partitions: Sequence[Partition]) -> None:
        """Spools join the queue as soon as they are written, so other workers need not wait for the unpacking."""
        queue = [Share(partition) for partition in partitions]
        queued: dict[str, Share] = {}

        def add(partition: int, spool: Spool) -> None:
            share = Share(self.partitions[partition], spool)
            if queued.setdefault(share.name, share) is share:
                queue.append(share)

        def on_spooled(message: Any) -> None:
            add(message[0], msgspec.convert(message[1], Spool))

        held = self.run.source.held
        heavy, beneath = (held.in_memory, held.graph) if held else (False, None)
        try:
            with subscribed(self.run.cluster.client, self.work.run_id, "spooled", on_spooled):
                for position, record in run_stage(self.run.cluster, "tokenize", queue, self.graph, heavy, beneath):
                    for spool in record.spools:
                        add(queue[position].partition.index, spool)
                    self._note(record)
        except BadRow as bad:
            raise self._located(bad) from None

    def _note(self, record: Record) -> None:
        if self.run.lease.lost:
            self.run.lease.confirm()
        self._records[record.name] = record
        total = record.total
        reused = record.run_id != self.work.run_id
        self.run.tracker.finish_share(
            record.name,
            total.stored_bytes,
            total.documents,
            sum(total.tokens),
            reused,
            len(record.shards),
            total.skipped,
        )
        self._skipped += total.skipped
        if self._skipped > skipped.allowed(self.run.job, None):
            first = [self._whole(partition) for partition in itertools.takewhile(self._is_done, self.partitions)]
            skipped.check_limit(self.run.job, self.run.source, self.work.folder, first, complete=False)

    def _located(self, bad: BadRow) -> Exception:
        """Only the partitions before it know a bad row's line. One of them may hold an earlier bad row."""
        file, start = bad.span.file_index, bad.span.start
        earlier = [p for p in self.partitions if any(s.file_index == file and s.start < start for s in p.spans)]
        self._record([partition for partition in earlier if not self._is_done(partition)])
        before = counts_by_file(self.run.job, self.run.source, map(self._whole, earlier))[file]
        return bad.located(before.rows, before.lines)

    def _is_done(self, partition: Partition) -> bool:
        record = self._records.get(Share(partition).name)
        return record is not None and all(spool.name in self._records for spool in record.spools)

    def _whole(self, partition: Partition) -> Record:
        record = self._records[Share(partition).name]
        return record.with_spools([self._records[spool.name] for spool in record.spools]) if record.spools else record

    def shard_counts(self) -> tuple[int, int]:
        """Shards written by this run, and shards reused."""
        ours = sum(len(record.shards) for record in self._records.values() if record.run_id == self.work.run_id)
        return ours, sum(len(record.shards) for record in self._records.values()) - ours
