"""The driver's side of tokenizing: the graph, and the records that come back from it."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import dask.bag as db
import msgspec
import numpy as np
from dask.delayed import Delayed

from dasktok.clusters.tasks import step
from dasktok.core.arrays import running_total
from dasktok.core.order import Order
from dasktok.display.events import subscribed
from dasktok.errors import InputError
from dasktok.options import SelectionOptions
from dasktok.sources import BadRow, Partition, Source
from dasktok.stages.base import Runtime
from dasktok.stages.shards import PlacedShard
from dasktok.stages.tokenize.chunks import Chunk, Drawn, First, TaskConfig
from dasktok.stages.tokenize.lists import SkippedRows
from dasktok.stages.tokenize.stats import (
    MOST_WARNINGS,
    Spool,
    TokenizeRecord,
    TokenWarnings,
    as_one_record,
    compact,
    counts_by_file,
)
from dasktok.stages.tokenize.task import count_rows

log = logging.getLogger(__name__)


class Driver:
    def __init__(
        self, run: Runtime, config: TaskConfig, source: Source, selection: SelectionOptions, skipped: SkippedRows
    ) -> None:
        self._run, self._config, self._source, self._selection, self._skipped = run, config, source, selection, skipped
        self.drawn: int | None = None
        self._chunks: list[Chunk] = []
        self._records: dict[str, TokenizeRecord] = {}
        self._handing_on: Iterator[None] = iter(())
        self._rows_skipped, self._warnings = 0, TokenWarnings(config.recipe)
        self._readers_warned = itertools.count()

    def graph(self, window: Sequence[Chunk]) -> list[Delayed]:
        return self._run.graphs.tokenize(self._config, window, *self._in_memory(window))

    def _in_memory(self, window: Sequence[Chunk]) -> list[db.Bag]:
        """For an input that is a Python object, a bag of these chunks' parts of it."""
        in_memory = self._source.in_memory
        return [in_memory.bag([chunk.partition.spans[0] for chunk in window])] if in_memory else []

    def _results(self, name: str, chunks: Sequence[Chunk], graph: Callable[..., Any]) -> Iterator[tuple[int, Any]]:
        in_memory = self._source.in_memory
        heavy, beneath = (in_memory.sends_text, in_memory.graph) if in_memory else (False, None)
        return self._run.executor.stream(name, chunks, graph, heavy, beneath)

    def records(self, partitions: Sequence[Partition]) -> list[TokenizeRecord]:
        """One for each partition that the job needs, in order."""
        self._chunks = [Chunk(partition) for partition in partitions]
        count, shuffle = self._selection.count, self._selection.shuffle
        if count and shuffle and not self._config.renumbers:
            self._record_drawn(count)
        elif count and not shuffle:
            self._record_first(count)
        else:
            self._run.tracker.begin("tokenize", self._source.size)
            self._handing_on = iter(()) if count else self._hand_on()
            self._record(self._chunks)
        records = [self._whole(chunk) for chunk in self._chunks]
        self._skipped.check_limit(records, complete=True)
        self._warnings.warn()
        return records

    def _record_drawn(self, count: int) -> None:
        """A row's place in the shuffled order follows from its number, so each chunk's rows are counted first."""
        counted, blank = zip(*self._count_rows(), strict=True)
        *starts, total = running_total(counted).tolist()
        order = Order(self._selection.seed, max(1, total))
        gaps = np.sort(order.positions(np.concatenate([own + start for own, start in zip(blank, starts, strict=True)])))
        filled_before = gaps - np.arange(len(gaps))
        wanted, documents, drawn = 0, 0, -1
        while documents < count and drawn < total:  # more than once only if the tokenizer made nothing of some text
            wanted += count - documents
            drawn = wanted + int(np.searchsorted(filled_before, wanted))
            selections = (Drawn(drawn, order, start, drawn != count) for start in starts)
            self._chunks = [replace(chunk, selection=own) for chunk, own in zip(self._chunks, selections, strict=True)]
            self._run.tracker.begin("tokenize", self._source.size)
            self._record(self._chunks)
            if counted != tuple(self._whole(chunk).stats.total.numbered for chunk in self._chunks):
                raise InputError("The input gave other rows when it was read again. --transform must not be random.")
            documents, self.drawn = sum(map(self._documents, self._chunks)), min(drawn, total)

    def _count_rows(self) -> list[tuple[int, np.ndarray]]:
        self._run.tracker.begin("count", self._source.size)
        counting, found = replace(self._config, reading=replace(self._config.reading, on_bad_row="skip")), {}

        def graph(window: Sequence[Chunk]) -> list[Delayed]:
            chunks = db.from_sequence(window, partition_size=1)
            counts = chunks.map_partitions(functools.partial(count_rows, counting), *self._in_memory(window))
            return [step(list)(own) for own in counts.to_delayed(optimize_graph=False)]

        for position, (own,) in self._results("count", self._chunks, graph):
            found[position] = own
            self._run.tracker.advance(self._chunks[position].partition.size)
        return [found[position] for position in range(len(found))]

    def _record_first(self, count: int) -> None:
        """In waves: the partitions that seem sure to be needed whole, or else the one that may be the last."""
        self._run.tracker.begin("tokenize", self._source.size, enough=count)
        done = documents = size = 0
        while documents < count and done < len(self._chunks):
            likely = 0.9 * (count - documents) * size / documents if documents else size
            ahead = running_total([chunk.partition.size for chunk in self._chunks[done:]])[1:]
            wave = self._chunks[done : done + int(np.searchsorted(ahead, likely))]
            self._record(wave)
            for chunk in wave or [self._chunks[done]]:
                if not wave or self._documents(chunk) >= count - documents:
                    chunk = self._chunks[done] = self._record_start_of(chunk, count - documents)
                done, size = done + 1, size + chunk.partition.size
                if (documents := documents + self._documents(chunk)) >= count:
                    break
        del self._chunks[done:]

    def _record_start_of(self, chunk: Chunk, count: int) -> Chunk:
        """The chunk, cut after `count` documents. It takes another try only if some rows gave no document."""
        wanted = count
        while True:
            self._record([chunk := replace(chunk, selection=First(wanted))])
            total, lacking = self._whole(chunk).stats.total, count - self._documents(chunk)
            if lacking <= 0 or total.numbered - total.blank < wanted:
                return chunk
            wanted += max(lacking, wanted) if self._config.renumbers else lacking  # the Count stage trims those

    def _documents(self, chunk: Chunk) -> int:
        """Those that its first column will have in the output."""
        stats = self._whole(chunk).stats
        return stats.ledger.went_out - (sum(stats.total.empty[:1]) if self._config.recipe.drops_empty else 0)

    def _record(self, chunks: Sequence[Chunk]) -> None:
        """Spools join the queue as soon as they are written, so other workers need not wait for the unpacking."""
        queue, queued = list(chunks), {chunk.name: chunk for chunk in chunks}

        def add(unpacked: str, spool: Spool) -> None:
            chunk = replace(queued[unpacked], spool=spool)
            if queued.setdefault(chunk.name, chunk) is chunk:
                queue.append(chunk)

        def on_spooled(message: Any) -> None:
            if message[0] in queued:
                add(message[0], msgspec.convert(message[1], Spool))

        try:
            with subscribed(self._run.executor.cluster.client, self._run.id, "spooled", on_spooled):
                for _, record in self._results("tokenize", queue, self.graph):
                    for spool in record.stats.spools:
                        add(record.name, spool)
                    self._note(record)
                    next(self._handing_on, None)
        except BadRow as bad:
            raise self._located(bad) from None

    def _hand_on(self) -> Iterator[None]:
        """Goes through the records in order, and pauses at one that has not come yet."""
        for chunk in self._chunks:
            for name in (names := [chunk.name]):
                while name not in self._records:
                    yield
                names += [spool.name for spool in self._records[name].stats.spools]
                self._run.hand_on(PlacedShard(shard, self._config.folder) for shard in self._records[name].shards)

    def _note(self, record: TokenizeRecord) -> None:
        self._records[record.name] = compact(record)
        total, ledger, reused = record.stats.total, record.stats.ledger, record.run_id != self._run.id
        sizes = total.stored_bytes, ledger.went_out, sum(total.tokens)
        self._run.tracker.finish_task(record.name, *sizes, reused, len(record.shards))
        self._run.tracker.count_rows(ledger)
        self._warnings.add(ledger.went_out * len(total.tokens), sum(total.tokens), sum(total.unknown), total.doubled)
        self._warnings.warn(is_final=False)
        for warning in record.stats.warnings:
            if (warned := next(self._readers_warned)) <= MOST_WARNINGS:
                log.warning("%s", warning if warned < MOST_WARNINGS else "More files have such warnings.")
        self._rows_skipped += ledger.changes.dropped.get("bad", 0)
        if self._rows_skipped > self._skipped.allowed(None) and not self._selection.count:
            first = [self._whole(chunk) for chunk in itertools.takewhile(self._is_done, self._chunks)]
            self._skipped.check_limit(first, complete=False)

    def _located(self, bad: BadRow) -> Exception:
        """Only the partitions before it know a bad row's line. One of them may hold an earlier bad row."""
        file, start = bad.span.file_index, bad.span.start
        earlier = [
            chunk
            for chunk in self._chunks
            if any(span.file_index == file and span.start < start for span in chunk.partition.spans)
        ]
        self._record([chunk for chunk in earlier if not self._is_done(chunk)])
        before = counts_by_file(len(self._source.files), 0, map(self._whole, earlier))[file]
        return bad.located(before.rows, before.lines)

    def _is_done(self, chunk: Chunk) -> bool:
        record = self._records.get(chunk.name)
        return record is not None and all(spool.name in self._records for spool in record.stats.spools)

    def _spooled(self, chunk: Chunk) -> list[TokenizeRecord]:
        return [self._records[spool.name] for spool in self._records[chunk.name].stats.spools]

    def _whole(self, chunk: Chunk) -> TokenizeRecord:
        record = self._records[chunk.name]
        return as_one_record(record, self._spooled(chunk)) if record.stats.spools else record

    def shards_written(self) -> int:
        """By this run, of those that the output is made from."""
        used = (record for chunk in self._chunks for record in (self._records[chunk.name], *self._spooled(chunk)))
        return sum(len(record.shards) for record in used if record.run_id == self._run.id)
