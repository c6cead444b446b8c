"""The manifest of a merge, from those of its datasets and from what the workers read."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from dasktok.errors import DatasetError
from dasktok.formats import FORMATS, Extent
from dasktok.formats.manifest import Column, Merged
from dasktok.job import Job
from dasktok.joining.survey import Member, Survey
from dasktok.options import Decides
from dasktok.pipeline.accounts import MOST_LEFT_OUT
from dasktok.pipeline.layout import PlannedFile
from dasktok.pipeline.shards import Counts, Record
from dasktok.stores import redacted
from dasktok.units import counted

NO_SEPARATOR = "Documents have no separator: the index says where each ends, but a trainer that packs them cannot tell."
_OWN_OPTIONS = ("format", "tokens_per_file", "shuffle", "seed", "columns", "validation", "split_sentences")
_READING = ("input_format", "text_unit", "encoding", "transform", "split_sentences", "lang", "keep_newlines")


def totals_by_member(job: Job, found: Survey, records: Sequence[Record]) -> list[Counts]:
    totals = [Counts.none(number, len(job.columns)) for number in range(len(found.members))]
    for record in records:
        totals[record.counts[0].file] += record.counts[0]
    for member, total in zip(found.members, totals, strict=True):
        if (listed := sum(stem.extent.tokens for stem in member.stems)) != sum(total.tokens):
            raise DatasetError(f"The documents of {member.prefix} hold {sum(total.tokens):,} of its {listed:,} tokens.")
    if not all(sum(totals, Counts(-1)).tokens):
        raise DatasetError("The datasets hold no token.")
    return totals


def history(job: Job, found: Survey, records: Sequence[Record], files: Sequence[PlannedFile]) -> dict[str, Any]:
    """The fields of the manifest that do not follow from its files."""
    members, totals = found.members, totals_by_member(job, found, records)
    manifests = [member.manifest for member in members if member.manifest]
    columns = tuple(
        _column(name, number, members, totals, sum((file.extent for file in files if file.column == number), Extent()))
        for number, name in enumerate(job.columns)
    )
    options = job.deciding(Decides.TOKENS, Decides.LAYOUT)
    own = {name: options[name] for name in _OWN_OPTIONS} | {"input": [redacted(each) for each in job.input]}
    read_alike = all(
        member.manifest
        and member.manifest.one_recipe
        and member.columns == job.columns
        and all(member.manifest.options.get(name) == manifests[0].options.get(name) for name in _READING)
        and member.manifest.sentence_splitter == manifests[0].sentence_splitter
        for member in members
    )
    return {
        "bytes_read": sum(file.size for member in members for file in member.files),
        "rows_read": sum(each.rows for member in members for each in member.inputs),
        "rows_skipped": sum(each.rows_skipped for each in manifests),
        "rows_filtered": columns[0].rows_filtered,
        "rows_repaired": sum(each.rows_repaired for each in manifests),
        "engine": "merge",
        "options": (manifests[0].options if manifests else {}) | own,
        "columns": columns,
        "sentence_splitter": manifests[0].sentence_splitter if manifests else None,
        "dataset": manifests[0].dataset if manifests and not members[1:] else None,
        "files_left_out": sum(each.files_left_out for each in manifests),
        "left_out": tuple(name for each in manifests for name in each.left_out)[:MOST_LEFT_OUT],
        "row_ids": any(each.row_ids for each in manifests),
        "merged": tuple(
            Merged(redacted(each.prefix), sum(file.size for file in each.files), total.rows, sum(total.tokens))
            for each, total in zip(members, totals, strict=True)
        ),
        "one_recipe": found.one_recipe and read_alike,
        "warnings": (*found.warnings, *_losses(found, records)),
    }


def _column(name: str, number: int, members: Sequence[Member], totals: Sequence[Counts], extent: Extent) -> Column:
    parts = [_own_column(member, number, total) for member, total in zip(members, totals, strict=True)]
    fields = zip(*(dataclasses.astuple(part)[1:] for part in parts), strict=True)
    sums: list[Any] = [None if None in values else sum(values) for values in fields]
    text_bytes = sum(part.text_bytes for part in parts) if all(part.text_bytes for part in parts) else 0
    return dataclasses.replace(Column(name, *sums), text_bytes=text_bytes, **dataclasses.asdict(extent))


def _own_column(member: Member, number: int, total: Counts) -> Column:
    """Where only some token files are taken, the rows of the others count as filtered."""
    manifest, empty = member.manifest, total.empty[number]
    if manifest and member.is_whole:
        return next(column for column in manifest.columns if column.name == member.columns[number])
    skipped = manifest.rows_skipped if manifest else 0
    filtered = manifest.rows_read - skipped - total.rows if manifest else 0
    return Column("", total.rows - empty, empty, filtered, skipped, 0, 0, 0, 0, None, None)


def _losses(found: Survey, records: Sequence[Record]) -> Iterator[str]:
    empty = sum(sum(record.total.empty) for record in records)
    if empty and not FORMATS[found.format].keeps_empty:
        yield f"The {found.format} format has no empty documents, which left out {counted(empty, 'document')}."
    if joined := sum(joined for record in records for _, _, joined in record.read):
        yield (
            f"The {found.format} format has no sequences, so the boundaries between the sentences or list items of "
            f"{counted(joined, 'document')} are lost. Every token is kept."
        )
    if found.one_recipe and found.recipe.eod_id is None:
        yield NO_SEPARATOR
