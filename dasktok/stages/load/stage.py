"""The driver's side of loading: it cuts datasets into ranges, and makes it safe to replace one that is being read.

The shards of an interrupted merge may be the only copy of its documents, so those of an earlier version are upgraded.
"""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np

from dasktok.clusters.tasks import delayed_task
from dasktok.core.arrays import Tokens, running_total
from dasktok.core.stored import fingerprint
from dasktok.core.units import counted, readable_size
from dasktok.errors import DatasetError, UsageError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import ENDING, LIST_ENDINGS, MINHASH_ENDING, SIDE_ENDINGS, Place, beside
from dasktok.formats.output import OutputSpec, check_holds
from dasktok.options import MERGE_STEPS, DatasetOptions, Job, OutputOptions
from dasktok.options.job import ONE_COLUMN, without_secrets
from dasktok.sources import InputFile
from dasktok.stages.base import Runtime, Stage, WriteFiles, subfolder
from dasktok.stages.draw import Draw, DrawOrder, Keying
from dasktok.stages.hashing import KEY
from dasktok.stages.load.after import carried, starts_of
from dasktok.stages.load.provenance import ledger_of, provenance_of, totals_by_member
from dasktok.stages.load.survey import Member, SplitFiles, Survey, TokenFileInfo, survey
from dasktok.stages.load.task import (
    ColumnRead,
    DocumentRange,
    LoadConfig,
    LoadRecord,
    load_range,
    require_checksum,
    write_of_range,
)
from dasktok.stages.mix import Mix, draws_of, quotas
from dasktok.stages.near.minhash import MinHash
from dasktok.stages.shards import (
    Blob,
    Documents,
    PlacedShard,
    Shard,
    ShardSet,
    TaskRecord,
    fields,
    pieces_named,
    read_piece,
    write_blob,
)
from dasktok.stages.shards.shard import pack_table
from dasktok.stages.tokenize.prepare import partition_size
from dasktok.stores import Missing, Piece, absolute, combined_crc, redacted, store_for
from dasktok.tokenizers import Recipe
from dasktok.workspace import Description, Identity, Plan, Workspace, load_sealed, sealed
from dasktok.workspace.folder import RECORDS

Cuts = tuple[tuple[tuple[int, int, int], ...], ...]
log = logging.getLogger(__name__)

RANGE_BYTES = 64_000_000  # of a reference, for one task
COPIED_AT_ONCE = KEY.itemsize << 19


@dataclass(frozen=True)
class _SavedSurvey:
    """The survey of a merge in place. With it and the shards, a rerun does not need the replaced dataset."""

    request: str
    survey: Survey


def survey_of_cut_off_run(workspace: Workspace, request: str) -> Survey | None:
    cut_off = workspace.store.stat(workspace.journal) and not workspace.store.stat(workspace.prefix + ENDING)
    saved = load_sealed(workspace.survey, _SavedSurvey) if cut_off else None
    if saved and saved.request != request:  # its files may be new already, and would pass for the old dataset
        raise DatasetError(
            f"A merge or an append was cut off while it replaced {workspace.prefix}, which it also read. Run that "
            f"command again first, with the same options: its documents are safe in {workspace.folder}."
        )
    return saved.survey if saved else None


def save_survey(workspace: Workspace, request: str, found: Survey) -> None:
    workspace.store.write(workspace.survey, [sealed(_SavedSurvey(request, found))])


def cuts(found: Survey, size: int) -> Cuts:
    """A cut is (side, start, stop) in documents, with the sides of all datasets counted through."""
    return tuple(((at, *cut),) for at, (_, side) in enumerate(_sides(found)) for cut in _cut(side, size))


def ranges(found: Survey, planned: Cuts) -> Iterator[DocumentRange]:
    sides = _sides(found)
    starts = [[_starts(column) for column in side.columns] for _, side in sides]
    for number, ((at, start, stop),) in enumerate(planned):
        place, side = sides[at]
        member = found.members[place]
        files = [int(np.searchsorted(own, start, "right")) - 1 for own in starts[at]]
        firsts = tuple(
            (column[file], start - int(own[file]))
            for column, own, file in zip(side.columns, starts[at], files, strict=True)
        )
        lists = member.lists if not start and side is member.sides[0] else ()
        own = side.held_out, member.vocabulary, lists, member.masked
        yield DocumentRange(number, place, member.prefix, firsts, start, stop - start, *own)


def _sides(found: Survey) -> list[tuple[int, SplitFiles]]:
    return [(number, side) for number, member in enumerate(found.members) for side in member.sides]


def _starts(token_files: Sequence[TokenFileInfo]) -> np.ndarray:
    return running_total([token_file.extent.documents for token_file in token_files])


def _cut(side: SplitFiles, size: int) -> Iterator[tuple[int, int]]:
    """Cut a split into ranges of about equally many documents, and wherever a file of any column ends."""
    total = sum(token_file.size + 32 * token_file.extent.documents for column in side.columns for token_file in column)
    step = max(1, side.documents * size // max(1, total))
    for start, stop in itertools.pairwise(sorted({at for own in side.columns for at in _starts(own).tolist()})):
        count = -(-(stop - start) // step)
        yield from itertools.pairwise(start + (stop - start) * cut // count for cut in range(count + 1))


def check_ids(ranges: Sequence[DocumentRange], records: Sequence[LoadRecord]) -> None:
    """Check that the checksums of each file's ranges combine into the one that its manifest lists."""
    runs: Mapping[tuple[int, TokenFileInfo], list[tuple[int, int]]] = collections.defaultdict(list)
    for each, record in zip(ranges, records, strict=True):
        for (token_file, _), read in zip(each.starts, record.stats, strict=True):
            runs[each.member, token_file].append((read.crc, read.size))
    for (_, token_file), own in runs.items():
        for file in token_file.files[:1] if FORMATS[token_file.format].is_bare else ():
            require_checksum(token_file.url_of(file), file, combined_crc(own), sum(size for _, size in own))


def reading_of(found: Survey, folder: str, runtime: Runtime) -> tuple[LoadConfig, list[DocumentRange]]:
    """How to read all of a dataset that is only compared with."""
    config = LoadConfig(runtime.id, folder, found.format, found.dtype, found.recipe.vocab_size)
    return config, list(ranges(found, cuts(found, RANGE_BYTES)))


def files_of_ranges(
    name: str, write: WriteFiles, config: LoadConfig, wanted: Sequence[DocumentRange], runtime: Runtime
) -> list[list[Piece]]:
    """Call `write` on the documents of each range, and return the files that it wrote for each."""
    records = runtime.map(name, write_of_range, [(write, config, document_range) for document_range in wanted])
    check_ids(wanted, records)
    return [[blob.piece(config.folder) for blob in record.attachments] for record in records]


def migrate_records(plan: Plan, dtype: str, runtime: Runtime) -> None:
    """Rewrite each record and its table in today's form. The ids stay where they are, and a kill does no harm."""
    folder, urls = runtime.workspace.stage(plan.id), runtime.workspace.find(RECORDS, below=f"{plan.id}/records")
    runtime.executor.call_groups("upgrade", _upgrade_record, [[(folder, url, dtype) for url in urls]])


def _upgrade_record(folder: str, url: str, dtype: str) -> None:
    if not (old := load_sealed(url, dict)) or "stats" in old:
        return
    try:
        shards = tuple(_upgraded_shard(folder, old["name"], shard, dtype) for shard in old["shards"])
    except Missing:  # the task will find its record damaged, and run again
        return
    stats = [ColumnRead(*each) for each in old["read"]]
    attachments = msgspec.convert(old["skipped"], tuple[Blob, ...])
    store_for(url).write(url, [sealed(TaskRecord(old["name"], old["run_id"], stats, shards, attachments))])


def _upgraded_shard(folder: str, record: str, old: dict[str, Any], dtype: str) -> Shard:
    table = msgspec.msgpack.decode(read_piece(Blob(**old["table"]).piece(folder)))
    columns = [
        Tokens(np.empty(0, dtype), np.frombuffer(lengths, "<i4"), np.frombuffer(sequences, "<i4"))
        for lengths, sequences in zip(table["lengths"], table["sequences"], strict=True)
    ]
    names = {fields.ROW: "rows", fields.LINE: "lines", fields.NUMBER: "numbers"}
    others = {field: np.frombuffer(table[name], "<i8") for field, name in names.items()}
    others[fields.HELD_OUT] = np.frombuffer(table["held_out"], "?")
    if table["row_ids"]:
        others[fields.ROW_ID] = np.array(table["row_ids"], object)
    blob = write_blob(folder, int(record.partition("-")[0]), ".table", [pack_table([Documents.of(columns, others)])])
    return msgspec.convert(old | {"table": dataclasses.asdict(blob), "tokens": old["ids"]}, Shard)


class Load:
    name: ClassVar[str] = "load"
    version: ClassVar[int] = 1

    def __init__(self, job: Job, datasets: DatasetOptions, following: Stage | None) -> None:
        """`following` is the next stage, if any drops, cuts or reorders documents. Without one, packs can stay."""
        selection, output, lengths = job.selection, job.output, job.lengths
        self._names = datasets.names
        asked: tuple = datasets.format, datasets.tokenizer, datasets.columns
        asked += (datasets.tokenizer_from,) if datasets.tokenizer_from else ()  # a stored request may lack it
        addresses = [absolute(name).removesuffix(ENDING) for name in datasets.names]
        self._request = fingerprint(addresses, (*asked, selection.shuffle, selection.seed, output.tokens_per_file))
        saved = survey_of_cut_off_run(Workspace.at(output.prefix), self._request)
        self.survey = found = saved or survey(datasets.names, *asked)
        self.job = job = dataclasses.replace(
            job, lengths=lengths.settled(any(member.needs_mask for member in found.members))
        )
        packs = [member.pack_length or 0 for member in found.members]
        self.keeps_packs, self._repacks = not following and found.is_split_alike and all(packs), bool(lengths.pack)
        own_packs = max(packs) if self.keeps_packs else None
        self.output = _output_spec(found, output, lengths.max_length if lengths.pack else own_packs)
        self.files = () if saved else tuple(file for member in found.members for file in member.files)
        self.reads_its_output = any(map(self._is_replaced, found.members))
        for member in filter(self._is_replaced, found.members):
            if not output.overwrite:
                raise UsageError(f"The output would replace {member.prefix}, one of the datasets. Add --overwrite.")
            if not member.is_whole or (member.manifest and len(member.columns) < len(member.manifest.columns)):
                raise UsageError(f"The output would replace all of {member.prefix}, and only a part is to be merged.")
        if (lengths.min_length or lengths.max_length) and self.output.columns[1:]:
            raise UsageError(ONE_COLUMN)
        # A dataset that is being replaced cannot be read again by a rerun, so all of it is copied.
        self._draws_early = isinstance(following, Mix) and found.is_split_alike and not self.reads_its_output
        if job.mix.is_asked:
            self._starts = starts_of(job, found.members)
        else:
            self._starts = carried(
                [(each.prefix, each.manifest) for each in found.members if each.manifest], self.output.prefix
            )
        if self._draws_early:  # refuse a budget that does not fit, as far as the manifests tell
            sizes = [member.training.tokens for member in found.members]
            used = [
                own.used if own.tokens == size else own.place.epoch * size
                for own, size in zip(self._starts, sizes, strict=False)
            ]
            quotas(job.mix, [redacted(member.prefix) for member in found.members], sizes, used)

    def announce(self) -> None:
        log.info("Input      %s (%s)", counted(len(self.survey.members), "dataset"), readable_size(self.survey.size))
        log.info("Tokenizer  %s", self.survey.recipe.tokenizer)

    def save_survey(self, workspace: Workspace) -> None:
        save_survey(workspace, self._request, self.survey)

    def _is_replaced(self, member: Member) -> bool:
        names = {beside(self.output.prefix, name) for name in self.output.first_names()}
        return member.prefix == self.output.prefix or any(file.url in names for file in member.files)

    @property
    def recorded_options(self) -> dict[str, Any]:
        output, manifests = self.output, self.survey.manifests
        values = without_secrets(self.job.values())
        return (manifests[0].options if manifests else {}) | {
            **{name: values[name] for name in MERGE_STEPS},
            "format": output.format_name,
            "tokens_per_file": output.tokens_per_file,
            "shuffle": self.job.selection.shuffle or self.job.mix.is_asked,
            "seed": self.job.selection.seed,
            "columns": output.columns,
            "validation": output.validation,
            "split_sentences": output.sentences,
            "input": [redacted(name) for name in self._names],
        }

    @property
    def options(self) -> Mapping[str, Any]:
        """The options leave out a replaced dataset's contents, so that running a command twice adds nothing twice."""
        contents = [None if self._is_replaced(member) else member.contents for member in self.survey.members]
        options = {"datasets": contents, "columns": self.output.columns, "tokenizer": self.survey.recipe.fingerprint}
        return options | ({"after": self._places} if self.job.mix.after else {})

    @property
    def _places(self) -> list[Place]:
        return [start.place for start in self._starts]

    @cached_property
    def identity(self) -> Identity:
        found, recorded = self.survey, self.recorded_options
        inputs = tuple(
            (input_file.source, input_file.size, input_file.version)
            for member in found.members
            for input_file in member.inputs
        )
        options = {name: recorded[name] for name in ("input", "format", "columns")}
        description = Description(options, inputs, found.recipe.fingerprint)
        workspace, unversioned = Workspace.at(self.output.prefix), fingerprint(*self.deciding())
        if not self.files and workspace.store.stat(workspace.plan(unversioned)):  # cut off, in format version 1
            return Identity(unversioned, description)
        return Identity(fingerprint(self.name, self.version, *self.deciding()), description)

    def deciding(self) -> tuple[Any, ...]:
        """Return everything that the stage's shards depend on."""
        found, more = self.survey, list[Any](["packs"] if self.keeps_packs else [])
        if self.job.mix.is_asked:
            drawing = self.job.mix, self.job.selection.seed, self._places
            more += drawing if self._draws_early else ([], {})  # as the cut-off merges of every version have it
        return [(member.sides, member.files) for member in found.members], found.format, found.dtype, *more

    @property
    def tokenizer(self) -> tuple[Recipe, bytes]:
        return self.survey.recipe, self.survey.spec

    def check_size(self) -> None:
        token_files = (token_file for member in self.survey.members for token_file in member.sides[0].columns[0])
        self.output.check_column_fits(sum(token_file.extent.tokens for token_file in token_files))

    def check_unchanged(self) -> None:
        for file in self.files:
            entry = store_for(file.url).stat(file.url)
            if not entry or InputFile.of(entry) != file:
                raise DatasetError(f"{file.name} changed during the merge. Run again once nothing is writing to it.")

    def plan(self, workers: int) -> Plan:
        size = partition_size(self.job.cluster.partition_size, self.survey.size, workers)
        return Plan(cuts=cuts(self.survey, size))

    def adopts(self, plan: Plan) -> bool:
        """Accept a plan of any version, since its shards may be the only copy of a dataset that it was replacing."""
        return True

    def most_tasks(self, plan: Plan) -> int:
        return len(plan.cuts)

    def run(self, plan: Plan, runtime: Runtime) -> ShardSet:
        found, folder = self.survey, runtime.workspace.stage(plan.id)
        if self.reads_its_output:
            self.save_survey(runtime.workspace)
        if plan.format_version == 1:
            migrate_records(plan, self.output.dtype.name, runtime)
        config = LoadConfig(
            runtime.id,
            folder,
            found.format,
            found.dtype,
            found.recipe.vocab_size,
            any(manifest.row_ids for manifest in found.manifests),
            self.output.masked,
            self.keeps_packs,
            self._carried,
            self.job.mix.is_asked,
        )
        wanted = list(ranges(found, plan.cuts))
        draws = self._draws(config, wanted, runtime) if self._draws_early else []
        for each in wanted if draws else ():
            if not (each.held_out or draws[each.member].epochs):
                wanted[each.number] = dataclasses.replace(each, draw=draws[each.member])
        records = _records(config, wanted, runtime)
        check_ids(wanted, records)
        totals = totals_by_member(found, wanted, records)
        rows, lines = (
            running_total(
                [sum(getattr(input_file, what) for input_file in member.inputs) for member in found.members]
            ).tolist()
            for what in ("rows", "lines")
        )
        numbers = running_total([document_range.documents for document_range in wanted]).tolist()
        shards = [
            PlacedShard(shard, folder, rows[each.member], lines[each.member], numbers[each.number], each.member)
            for each, record in zip(wanted, records, strict=True)
            for shard in record.shards
        ]
        written = sum(len(record.shards) for record in records if record.run_id == runtime.id)
        provenance = provenance_of(
            found, self.recorded_options, totals, self.keeps_packs or self._repacks, self.output.prefix
        )
        return ShardSet(
            shards=shards,
            numbered=numbers[-1],
            draws=draws,
            validation=self.output.validation,
            ledger=ledger_of(found, totals, wanted),
            provenance=dataclasses.replace(provenance, draws=tuple(self._starts)),
            tokenizer=found.spec,
            tokenizer_config=found.tokenizer_config,
            lists={ending: pieces_named(ending, records, folder) for ending, _ in self._carried},
            written=written,
            reused=len(shards) - written,
        )

    @property
    def _carried(self) -> tuple[tuple[str, int], ...]:
        """The files beside the tokens that go on into the output. Each is copied in parts that hold whole keys."""
        steps = dict.fromkeys(SIDE_ENDINGS if self.job.output.append else LIST_ENDINGS, COPIED_AT_ONCE)
        if self.job.output.append and (minhash := MinHash.of(self.job.selection)):
            steps[MINHASH_ENDING] = minhash.in_a_file * minhash.signature.itemsize
        return tuple(steps.items())

    def _draws(self, config: LoadConfig, wanted: Sequence[DocumentRange], runtime: Runtime) -> list[Draw]:
        """Draw before loading, so that only what is drawn is copied of a dataset that gives less than an epoch."""
        members = self.survey.members
        config = dataclasses.replace(config, folder=subfolder(config.folder, "draw"))

        def keys(member: int, keying: Keying) -> list[Piece]:
            own = [each for each in wanted if each.member == member and not each.held_out]
            return [piece for files in files_of_ranges("hash", keying, config, own, runtime) for piece in files]

        orders = [
            DrawOrder(member.training, self._starts[at], functools.partial(keys, at), runtime)
            for at, member in enumerate(members)
        ]
        return draws_of(self.job.mix, [redacted(member.prefix) for member in members], orders)


def _output_spec(found: Survey, output: OutputOptions, pack_length: int | None) -> OutputSpec:
    format, members = FORMATS[found.format], found.members
    shares = (member.manifest.options.get("validation") for member in members if member.manifest and member.sides[1:])
    masked = any(member.needs_mask or (member.masked and format.holds_mask) for member in members)
    check_holds(format, masked, len(members[0].columns), output.tokens_per_file)
    return OutputSpec(
        prefix=absolute(output.prefix),
        format_name=format.name,
        dtype=np.dtype(found.dtype),
        columns=members[0].columns,
        validation=next(shares, None),
        sentences=format.keeps_sequences and all(member.sentences for member in members),
        tokens_per_file=output.tokens_per_file or format.defaults(None).get("tokens_per_file"),
        masked=masked,
        pack_length=pack_length,
    )


def _records(config: LoadConfig, ranges: Sequence[DocumentRange], runtime: Runtime) -> list[LoadRecord]:
    runtime.tracker.begin("read", sum(document_range.size for document_range in ranges))
    records = {}
    for at, record in runtime.executor.stream(
        "read", ranges, lambda own: [delayed_task(load_range, config, r)() for r in own]
    ):
        records[at], tokens = record, sum(extent.tokens for shard in record.shards for extent in shard.extents)
        sizes = ranges[at].size, ranges[at].documents, tokens
        runtime.tracker.finish_task(record.name, *sizes, record.run_id != runtime.id, len(record.shards))
    return [records[at] for at in range(len(ranges))]
