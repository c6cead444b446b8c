"""The tokenize stage on the driver: its fingerprint and plan, the tasks that it sends, and the records they return."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import dask.bag as db
import msgspec
import numpy as np
from dask.delayed import Delayed

from dasktok.clusters.tasks import delayed_task
from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.core.order import Order
from dasktok.core.stored import fingerprint
from dasktok.display.events import report_seconds, subscribed
from dasktok.errors import InputError
from dasktok.formats.manifest import DROPPED_ENDING, SKIPPED_ENDING
from dasktok.formats.output import OutputSpec
from dasktok.options import SelectionOptions, changed_options
from dasktok.options.job import without_secrets
from dasktok.sources import BadRow, InputFile, Partition, Source, check_unchanged
from dasktok.stages.base import Runtime
from dasktok.stages.lengths import splits_late
from dasktok.stages.near.minhash import MinHash
from dasktok.stages.shards import PlacedShard, ShardSet, numbered_through, size_of, write_blob
from dasktok.stages.split import Split
from dasktok.stages.tokenize import prepare as partitions
from dasktok.stages.tokenize.chunks import Chunk, Drawn, First, TokenizeConfig
from dasktok.stages.tokenize.decontaminate import Benchmarks
from dasktok.stages.tokenize.estimate import check_file_size, example, example_lines, first_document
from dasktok.stages.tokenize.lists import HITS, SkippedRows, contamination, row_lists
from dasktok.stages.tokenize.prepare import Prepared
from dasktok.stages.tokenize.provenance import check_all_read, check_columns, check_totals, provenance_of
from dasktok.stages.tokenize.row_steps import keeps_rows
from dasktok.stages.tokenize.stats import (
    MOST_WARNINGS,
    Counts,
    Packed,
    Spool,
    TokenizeRecord,
    TokenWarnings,
    as_one_record,
    counts_by_file,
    ledger_of,
    pack_record,
    summed,
    unpack_record,
)
from dasktok.stages.tokenize.task import count_rows
from dasktok.tokenizers import Recipe
from dasktok.tokenizers.folder import config_of
from dasktok.workspace import Description, Identity, Plan
from dasktok.workspace.plan import ADDRESSES

log = logging.getLogger(__name__)


class Driver:
    """Sends the tokenize tasks that a job needs, and collects their records."""

    def __init__(
        self,
        runtime: Runtime,
        config: TokenizeConfig,
        source: Source,
        selection: SelectionOptions,
        skipped: SkippedRows,
    ) -> None:
        self._runtime, self._config, self._source, self._selection, self._skipped = (
            runtime,
            config,
            source,
            selection,
            skipped,
        )
        self.drawn: int | None = None
        self._chunks: list[Chunk] = []
        self._records: dict[str, bytes] = {}  # packed
        self._emitting: Iterator[None] = iter(())
        self._rows_skipped, self._warnings = 0, TokenWarnings(config.recipe)
        self._readers_warned = itertools.count()

    def graph(self, window: Sequence[Chunk]) -> list[Delayed]:
        return self._runtime.graphs.tokenize(self._config, window, *self._in_memory(window))

    def _in_memory(self, window: Sequence[Chunk]) -> list[db.Bag]:
        """If the input is a Python object, return a bag of these chunks' parts of it."""
        in_memory = self._source.in_memory
        return [in_memory.bag([chunk.partition.spans[0] for chunk in window])] if in_memory else []

    def _results(self, name: str, chunks: Sequence[Chunk], graph: Callable[..., Any]) -> Iterator[tuple[int, Any]]:
        in_memory = self._source.in_memory
        heavy, beneath = (in_memory.sends_text, in_memory.graph) if in_memory else (False, None)
        return self._runtime.executor.stream(name, chunks, graph, heavy, beneath)

    def records(self, partitions: Sequence[Partition]) -> Sequence[TokenizeRecord]:
        """Tokenize, and return a record for each partition that the job needs, in order."""
        self._chunks = [Chunk(partition) for partition in partitions]
        count, shuffle = self._selection.count, self._selection.shuffle
        if count and shuffle and not self._config.renumbers:
            self._record_drawn(count)
        elif count and not shuffle:
            self._record_first(count)
        else:
            self._runtime.tracker.begin("tokenize", self._source.size)
            self._emitting = iter(()) if count else self._emit_in_order()
            self._record(self._chunks)
        records = Packed(map(self._packed_whole, self._chunks), unpack_record)
        self._skipped.check_limit(records, complete=True)
        self._warnings.warn()
        return records

    def _record_drawn(self, count: int) -> None:
        """Tokenize a random `count` of documents. Rows are counted first, as a row's number decides its position."""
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
            self._runtime.tracker.begin("tokenize", self._source.size)
            self._record(self._chunks)
            if counted != tuple(self._whole(chunk).stats.total.numbered for chunk in self._chunks):
                raise InputError("The input gave other rows when it was read again. --transform must not be random.")
            documents, self.drawn = sum(map(self._documents, self._chunks)), min(drawn, total)

    def _count_rows(self) -> list[tuple[int, np.ndarray]]:
        self._runtime.tracker.begin("count", self._source.size)
        counting, found = replace(self._config, reading=replace(self._config.reading, on_bad_row="skip")), {}

        def graph(window: Sequence[Chunk]) -> list[Delayed]:
            chunks = db.from_sequence(window, partition_size=1)
            counts = chunks.map_partitions(functools.partial(count_rows, counting), *self._in_memory(window))
            return [delayed_task(list)(own) for own in counts.to_delayed(optimize_graph=False)]

        for position, (own,) in self._results("count", self._chunks, graph):
            found[position] = own
            self._runtime.tracker.advance(self._chunks[position].partition.size)
        return [found[position] for position in range(len(found))]

    def _record_first(self, count: int) -> None:
        """Tokenize the first `count` documents, in waves of the partitions that seem sure to be needed, or else one."""
        self._runtime.tracker.begin("tokenize", self._source.size, enough=count)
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
        """Tokenize the chunk's first `count` documents, and return it cut there. Tries again if some rows gave none."""
        wanted = count
        while True:
            self._record([chunk := replace(chunk, selection=First(wanted))])
            total, lacking = self._whole(chunk).stats.total, count - self._documents(chunk)
            if lacking <= 0 or total.numbered - total.blank < wanted:
                return chunk
            wanted += max(lacking, wanted) if self._config.renumbers else lacking  # the Count stage trims those

    def _documents(self, chunk: Chunk) -> int:
        """Count the chunk's documents that the output's first column will have."""
        stats = self._whole(chunk).stats
        return stats.ledger.went_out - (sum(stats.total.empty[:1]) if self._config.recipe.drops_empty else 0)

    def _record(self, chunks: Sequence[Chunk]) -> None:
        """Run the chunks' tasks. Each spool is queued as soon as it is written, so other workers need not wait."""
        queue, queued = list(chunks), {chunk.name: chunk for chunk in chunks}

        def add(unpacked: str, spool: Spool) -> None:
            chunk = replace(queued[unpacked], spool=spool)
            if queued.setdefault(chunk.name, chunk) is chunk:
                queue.append(chunk)

        def on_spooled(message: Any) -> None:
            if message[0] in queued:
                add(message[0], msgspec.convert(message[1], Spool))

        try:
            with subscribed(self._runtime.executor.cluster.client, self._runtime.id, "spooled", on_spooled):
                for _, record in self._results("tokenize", queue, self.graph):
                    for spool in record.stats.spools:
                        add(record.name, spool)
                    self._note(record)
                    next(self._emitting, None)
        except BadRow as bad:
            raise self._located(bad) from None

    def _emit_in_order(self) -> Iterator[None]:
        """Emit the shards of the records in order, pausing at a record that has not arrived."""
        for chunk in self._chunks:
            for name in (names := [chunk.name]):
                while name not in self._records:
                    yield
                names += [spool.name for spool in self._stored(name).stats.spools]
                self._runtime.emit_shards(
                    PlacedShard(shard, self._config.folder) for shard in self._stored(name).shards
                )

    def _note(self, record: TokenizeRecord) -> None:
        self._records[record.name] = pack_record(record)
        total, ledger, reused = record.stats.total, record.stats.ledger, record.run_id != self._runtime.id
        sizes = total.stored_bytes, ledger.went_out, sum(total.tokens)
        self._runtime.tracker.finish_task(record.name, *sizes, reused, len(record.shards))
        self._runtime.tracker.count_rows(ledger)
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
        """Find a bad row's line by finishing the partitions before it. One of them may hold an earlier bad row."""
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
        if chunk.name not in self._records:
            return False
        return all(spool.name in self._records for spool in self._stored(chunk.name).stats.spools)

    def _stored(self, name: str) -> TokenizeRecord:
        return unpack_record(self._records[name])

    def _spooled(self, chunk: Chunk) -> list[TokenizeRecord]:
        return [self._stored(spool.name) for spool in self._stored(chunk.name).stats.spools]

    def _whole(self, chunk: Chunk) -> TokenizeRecord:
        record = self._stored(chunk.name)
        return as_one_record(record, self._spooled(chunk)) if record.stats.spools else record

    def _packed_whole(self, chunk: Chunk) -> bytes:
        """The record's own bytes if it was not unpacked, so that the driver does not hold it twice."""
        return pack_record(self._whole(chunk)) if self._stored(chunk.name).stats.spools else self._records[chunk.name]

    def shards_written(self) -> int:
        """Count the output's shards that this run wrote, and did not reuse."""
        used = (record for chunk in self._chunks for record in (self._stored(chunk.name), *self._spooled(chunk)))
        return sum(len(record.shards) for record in used if record.run_id == self._runtime.id)


class Tokenize:
    name: ClassVar[str] = "tokenize"
    version: ClassVar[int] = 1
    reads_its_output = False
    beside = 0  # the bytes of input that other runs of a build have for the same workers

    def __init__(self, prepared: Prepared, inputs: tuple[InputFile, ...] = ()) -> None:
        """`inputs` are all that the output is made from, where that is more than this stage reads."""
        self.prepared, self._job, self._source = prepared, prepared.job, prepared.source
        self.inputs = inputs or self.files

    @property
    def files(self) -> tuple[InputFile, ...]:
        return self._source.files

    @property
    def output(self) -> OutputSpec:
        return self.prepared.output

    @property
    def recorded_options(self) -> dict[str, Any]:
        values = self._job.recorded()
        values["chat_date"] = self.prepared.chat and self.prepared.chat.date
        return without_secrets(values)

    @property
    def tokenizer(self) -> tuple[Recipe, bytes]:
        return self.prepared.tokenizer.recipe, self.prepared.tokenizer.spec

    @property
    def options(self) -> Mapping[str, Any]:
        job = self._job
        return {"shards": self.identity.fingerprint, "count": job.selection.count, "on_bad_row": job.input.on_bad_row}

    @cached_property
    def identity(self) -> Identity:
        recorded, selection = self.recorded_options, self._job.selection
        names = [*self._job.recorded("input", "text", "chat"), "format", "decontaminate", "benchmark_columns"]
        if selection.near_dedup:
            names += ["near_dedup", "minhash"]
        if limits := self.prepared.limits:
            names += ["min_length", *(["max_length", "too_long"] if limits.most else [])]
        if selection.shuffle and selection.count and keeps_rows(self._job):  # those rows are picked before tokenizing
            names += ["shuffle", "seed", "count"]
        options = {name: recorded[name] for name in names if name != "on_bad_row"}
        inputs = tuple((file.name, file.size, file.version) for file in self.inputs)
        description = Description(options, inputs, self.prepared.tokenizer.recipe.fingerprint)
        return Identity(fingerprint(self.name, self.version, self.deciding(options)), description)

    def deciding(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """What a fingerprint covers. Defaults are left out, so that a release with a new option knows earlier work."""
        chat, benchmarks = (
            self.prepared.chat,
            [(benchmark.items, benchmark.rows) for benchmark in self.prepared.benchmarks],
        )
        contents: dict[str, Any] = {
            "chat": chat and chat.fingerprint,
            "benchmarks": benchmarks and fingerprint(benchmarks),
        }
        contents["uncut"] = splits_late(self._job)
        if options.get("too_long") == "truncate":  # the fingerprints of stored datasets leave this value out
            options = {**options, "too_long": None}
        return {name: content for name, content in contents.items() if content} | {
            "options": {name: value for name, value in changed_options(options).items() if name not in ADDRESSES},
            "recipe": dataclasses.replace(self.prepared.tokenizer.recipe, tokenizer=""),
            "files": [(file.name, file.size, file.version, *(file.rows or ()), *file.options) for file in self.inputs],
            "transform": getattr(self.prepared.reading.transform, "fingerprint", None),
            "splitter": self.prepared.steps.splitter,
        }

    def check_size(self) -> None:
        check_file_size(self.prepared)

    def check_unchanged(self) -> None:
        check_unchanged(self._job.input, self.output.prefix, self._source)

    def plan(self, workers: int) -> Plan:
        asked, engine = self._job.cluster.partition_size, self.prepared.tokenizer.engine
        plan = partitions.make_plan(self._source, asked, workers, engine, self.output.prefix, self.beside)
        now = self.prepared.chat.now if self.prepared.chat else ""
        return dataclasses.replace(plan, validation=self.output.validation, now=now)

    def adopts(self, plan: Plan) -> bool:
        """Whether the plan can be reused. Only shards made with some `--validation` store their texts' hashes."""
        return plan.format_version == Plan.format_version and bool(plan.validation or not self.output.validation)

    def most_tasks(self, plan: Plan) -> int:
        return partitions.most_tasks(plan, self._source)

    def run(self, plan: Plan, runtime: Runtime) -> ShardSet:
        prepared, config = self.prepared, self._task_config(plan, runtime)
        if prepared.chat and (first := first_document(prepared)):
            log.info("%s", example_lines(example(first, prepared.tokenizer.spec)))
        runtime.workspace.store.write(config.tokenizer_url, [prepared.tokenizer.spec])
        lists = SkippedRows(self._job.input.on_bad_row, self._job.input.max_bad_rows, self.files, config.folder)
        driver = Driver(runtime, config, self._source, self._job.selection, lists)
        records = driver.records(partitions.planned_partitions(plan, self._source))
        written, drawn = driver.shards_written(), driver.drawn
        del driver  # it holds as much for each partition as its record does
        totals = counts_by_file(len(self.files), len(self.output.columns), records)
        whole, ledger = summed(totals), ledger_of(records)
        if not self._job.selection.count:
            check_all_read(self.files, plan, records)
        check_columns(self.files, prepared.reading, totals)
        if self.inputs == self.files:
            check_totals(self.files, prepared.reading, whole, ledger)
        shards = _placed_shards(config.folder, records)
        listed = {SKIPPED_ENDING: lists.content(records, runtime)}
        shards, numbered = numbered_through(shards) if config.renumbers else (shards, whole.numbered)
        provenance = provenance_of(prepared, self.recorded_options, plan, records, totals, ledger)
        if benchmarks := config.steps.benchmarks:
            hits = list(row_lists(records, self.files, config.folder, HITS))
            listed[DROPPED_ENDING], overlaps = contamination(benchmarks, hits, runtime)
            provenance = dataclasses.replace(provenance, benchmarks=tuple(overlaps))
        return ShardSet(
            shards=shards,
            numbered=numbered,
            drawn=drawn,
            validation=plan.validation,
            ledger=ledger.then("store", size_of(shards).documents, Changes()),
            provenance=provenance,
            tokenizer=prepared.tokenizer.spec,
            tokenizer_config=config_of(prepared.tokenizer, prepared.chat_settings, self.recorded_options),
            lists=listed,
            written=written,
            reused=len(shards) - written,
        )

    def _task_config(self, plan: Plan, runtime: Runtime) -> TokenizeConfig:
        tokenizer, folder = self.prepared.tokenizer, runtime.workspace.stage(plan.id)
        steps = dataclasses.replace(self.prepared.steps, minhash=MinHash.of(self._job.selection))
        if self.prepared.benchmarks:
            stored = write_blob(folder, 0, ".benchmarks", [msgspec.msgpack.encode(self.prepared.benchmarks)])
            steps = dataclasses.replace(steps, benchmarks=Benchmarks(stored.piece(folder)))
        return TokenizeConfig(
            run_id=runtime.id,
            folder=folder,
            reading=self.prepared.reading,
            recipe=tokenizer.recipe,
            engine="reference" if plan.mismatch else tokenizer.engine,
            steps=steps,
            renumbers=not keeps_rows(self._job),
            split=Split(plan.validation),
            unpack_above=plan.unpack_above,
            spool_size=plan.spool_size,
            report_seconds=report_seconds(runtime.executor.cluster.size),
        )


def _placed_shards(folder: str, records: Sequence[TokenizeRecord]) -> list[PlacedShard]:
    shards, before = [], Counts(-1)
    for record in records:
        shards += [PlacedShard(shard, folder, before.rows, before.lines, before.numbered) for shard in record.shards]
        before += record.stats.total
    return shards
