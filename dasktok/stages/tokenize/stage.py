"""The stage as the pipeline sees it: its options, its fingerprint, its plan and its result."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import msgspec

from dasktok.core.ledger import Changes
from dasktok.core.stored import fingerprint
from dasktok.display.events import report_seconds
from dasktok.formats.manifest import DROPPED_ENDING, SKIPPED_ENDING
from dasktok.formats.output import OutputSpec
from dasktok.options import changed_options
from dasktok.sources import InputFile, check_unchanged
from dasktok.stages.base import Runtime
from dasktok.stages.limit import splits_late
from dasktok.stages.shards import PlacedShard, ShardSet, numbered_through, size_of, write_blob
from dasktok.stages.split import Split
from dasktok.stages.tokenize import prepare as partitions
from dasktok.stages.tokenize.chunks import TaskConfig
from dasktok.stages.tokenize.decontaminate import Benchmarks
from dasktok.stages.tokenize.driver import Driver
from dasktok.stages.tokenize.estimate import check_file_size, example, example_lines, first_document
from dasktok.stages.tokenize.lists import HITS, SkippedRows, contamination, row_lists
from dasktok.stages.tokenize.prepare import Prepared
from dasktok.stages.tokenize.provenance import check_all_read, check_columns, check_totals, provenance_of
from dasktok.stages.tokenize.row_steps import keeps_rows
from dasktok.stages.tokenize.stats import Counts, TokenizeRecord, counts_by_file, ledger_of, summed
from dasktok.stores import redacted
from dasktok.tokenizers import Recipe
from dasktok.tokenizers.folder import config_of
from dasktok.workspace import Description, Identity, Plan
from dasktok.workspace.plan import ADDRESSES

log = logging.getLogger(__name__)


class Tokenize:
    name: ClassVar[str] = "tokenize"
    version: ClassVar[int] = 1
    reads_its_output = False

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
        return values | {
            name: tuple(map(redacted, values[name])) for name in ("input", "decontaminate", "dedup_against")
        }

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
        chat, benchmarks = self.prepared.chat, [(each.items, each.rows) for each in self.prepared.benchmarks]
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
        plan = partitions.make_plan(self._source, asked, workers, engine, self.output.prefix)
        now = self.prepared.chat.now if self.prepared.chat else ""
        return dataclasses.replace(plan, validation=self.output.validation, now=now)

    def adopts(self, plan: Plan) -> bool:
        """Only shards that were made with some `--validation` know their texts' hashes."""
        return plan.format_version == Plan.format_version and bool(plan.validation or not self.output.validation)

    def most_tasks(self, plan: Plan) -> int:
        return partitions.most_tasks(plan, self._source)

    def run(self, plan: Plan, run: Runtime) -> ShardSet:
        prepared, config = self.prepared, self._task_config(plan, run)
        if prepared.chat and (first := first_document(prepared)):
            log.info("%s", example_lines(example(first, prepared.tokenizer.spec)))
        run.workspace.store.write(config.tokenizer_url, [prepared.tokenizer.spec])
        lists = SkippedRows(self._job.input.on_bad_row, self._job.input.max_bad_rows, self.files, config.folder)
        driver = Driver(run, config, self._source, self._job.selection, lists)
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
        listed = {SKIPPED_ENDING: lists.content(records, run)}
        shards, numbered = numbered_through(shards) if config.renumbers else (shards, whole.numbered)
        provenance = provenance_of(prepared, self.recorded_options, plan, records, totals, ledger)
        if benchmarks := config.steps.benchmarks:
            hits = list(row_lists(records, self.files, config.folder, HITS))
            listed[DROPPED_ENDING], overlaps = contamination(benchmarks, hits, run)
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

    def _task_config(self, plan: Plan, run: Runtime) -> TaskConfig:
        tokenizer, steps, folder = self.prepared.tokenizer, self.prepared.steps, run.workspace.stage(plan.id)
        if self.prepared.benchmarks:
            stored = write_blob(folder, 0, ".benchmarks", [msgspec.msgpack.encode(self.prepared.benchmarks)])
            steps = dataclasses.replace(steps, benchmarks=Benchmarks(stored.piece(folder)))
        return TaskConfig(
            run_id=run.id,
            folder=folder,
            reading=self.prepared.reading,
            recipe=tokenizer.recipe,
            engine="reference" if plan.mismatch else tokenizer.engine,
            steps=steps,
            renumbers=not keeps_rows(self._job),
            split=Split(plan.validation),
            unpack_above=plan.unpack_above,
            spool_size=plan.spool_size,
            report_seconds=report_seconds(run.executor.cluster.size),
        )


def _placed_shards(folder: str, records: Sequence[TokenizeRecord]) -> list[PlacedShard]:
    shards, before = [], Counts(-1)
    for record in records:
        shards += [PlacedShard(shard, folder, before.rows, before.lines, before.numbered) for shard in record.shards]
        before += record.stats.total
    return shards
