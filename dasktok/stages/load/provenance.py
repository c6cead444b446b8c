"""The stage's part of the manifest, from the manifests of its datasets and from what the workers read."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dasktok.core.ledger import Changes, Ledger
from dasktok.core.units import counted
from dasktok.dataset.sources import own_options
from dasktok.errors import DatasetError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import (
    MOST_LEFT_OUT,
    UNLIKE_SPLITS,
    Column,
    Link,
    Merged,
    Provenance,
    beside,
    combined_overlaps,
)
from dasktok.stages.load.survey import Member, Survey
from dasktok.stages.load.task import DocumentRange, LoadRecord
from dasktok.stores import redacted

NO_SEPARATOR = "Documents have no separator: the index says where each ends, but a trainer that packs them cannot tell."
_READING = ("input_format", "text_unit", "encoding", "transform", "split_sentences", "lang", "keep_newlines")


@dataclass(frozen=True)
class Totals:
    """What was loaded of one dataset. The lists have an entry for each column."""

    documents: int
    tokens: list[int]
    empty: list[int]
    joined: int  # documents whose sequences became one


def totals_by_member(found: Survey, ranges: Sequence[DocumentRange], records: Sequence[LoadRecord]) -> list[Totals]:
    by_member: list[list[LoadRecord]] = [[] for _ in found.members]
    for each, record in zip(ranges, records, strict=True):
        by_member[each.member].append(record)
    totals, drawn = (
        list(map(_totals, found.members, by_member)),
        {document_range.member for document_range in ranges if document_range.draw},
    )
    for at, (member, own) in enumerate(zip(found.members, totals, strict=True)):
        if at not in drawn and (listed := sum(token_file.extent.tokens for token_file in member.token_files)) != sum(
            own.tokens
        ):
            raise DatasetError(f"The documents of {member.prefix} hold {sum(own.tokens):,} of its {listed:,} tokens.")
    if not all(map(any, zip(*(loaded.tokens for loaded in totals), strict=True))):
        raise DatasetError("The datasets hold no token.")
    return totals


def _totals(member: Member, records: Sequence[LoadRecord]) -> Totals:
    shards, columns = [shard for record in records for shard in record.shards], range(len(member.columns))
    return Totals(
        sum(shard.extents[0].documents for shard in shards),
        [sum(shard.extents[column].tokens for shard in shards) for column in columns],
        [sum(shard.empty[column] for shard in shards) for column in columns],
        sum(read.joined for record in records for read in record.stats),
    )


def ledger_of(found: Survey, totals: Sequence[Totals], ranges: Sequence[DocumentRange]) -> Ledger:
    """Sum the datasets' own ledgers as one stage, and add the stage that loaded them."""
    draws = {document_range.member: document_range.draw for document_range in ranges if document_range.draw}
    undrawn = sum(draw.size.documents - draw.documents for draw in draws.values())
    is_unlike = not found.is_split_alike or found.members[0].split_rule == found.members[0].prefix
    changes = Changes(
        {"files": sum(map(_not_taken, found.members)), "mix": undrawn},
        notes={UNLIKE_SPLITS: int(is_unlike)},
    )
    before = sum((_own_ledger(member).as_one("sources") for member in found.members), Ledger())
    return before.then("load", sum(loaded.documents for loaded in totals), changes)


def _own_ledger(member: Member) -> Ledger:
    rows = sum(input_file.rows for input_file in member.inputs)
    return member.manifest.ledger_of(member.columns[0]) if member.manifest else Ledger.of("", rows, rows, Changes())


def _not_taken(member: Member) -> int:
    """Count the dataset's documents that lie in token files which are not merged."""
    taken, outputs = (
        {token_file.url for token_file in member.token_files},
        member.manifest.outputs if member.manifest else (),
    )
    own = (written for written in outputs if written.column == member.columns[0])
    return sum(each.documents for each in own if beside(member.prefix, each.stem) not in taken)


def provenance_of(
    found: Survey, options: dict[str, Any], totals: Sequence[Totals], packed: bool, prefix: str
) -> Provenance:
    members, manifests = found.members, found.manifests
    read_alike = all(
        member.manifest
        and member.manifest.one_recipe
        and member.columns == members[0].columns
        and all(member.manifest.options.get(name) == manifests[0].options.get(name) for name in _READING)
        and member.manifest.sentence_splitter == manifests[0].sentence_splitter
        for member in members
    )
    return Provenance(
        bytes_read=found.size,
        rows_repaired=sum(manifest.rows_repaired for manifest in manifests),
        engine="merge",
        options=options,
        recipe=dataclasses.asdict(found.recipe),
        columns=tuple(_column(name, number, members, totals) for number, name in enumerate(members[0].columns)),
        sentence_splitter=manifests[0].sentence_splitter if manifests else None,
        dataset=manifests[0].dataset if manifests and not members[1:] else None,
        row_ids=any(manifest.row_ids for manifest in manifests),
        merged=tuple(_merged(each, own, prefix) for each, own in zip(members, totals, strict=True)),
        lineages=tuple(dict.fromkeys(lineage for member in members for lineage in member.lineages)),
        one_recipe=found.one_recipe and read_alike,
        warnings=(*found.warnings, *_losses(found, totals, packed)),
        files_left_out=sum(manifest.files_left_out for manifest in manifests),
        left_out=tuple(name for manifest in manifests for name in manifest.left_out)[:MOST_LEFT_OUT],
        benchmarks=combined_overlaps(benchmark for manifest in manifests for benchmark in manifest.benchmarks),
        inputs=tuple(input_file for member in members for input_file in member.inputs),
    )


def _merged(member: Member, totals: Totals, prefix: str) -> Merged:
    return Merged(
        redacted(member.prefix),
        sum(file.size for file in member.files),
        totals.documents,
        sum(totals.tokens),
        options=own_options(member.manifest) if member.manifest else None,
        link=Link.of(member.prefix, member.checksum, prefix),
    )


def _column(name: str, number: int, members: Sequence[Member], totals: Sequence[Totals]) -> Column:
    parts = [_own_column(member, number, own) for member, own in zip(members, totals, strict=True)]

    def total(field: str) -> Any:
        values = [getattr(part, field) for part in parts]
        return None if None in values else sum(values)

    return Column(
        name=name,
        rows_empty=total("rows_empty"),
        text_bytes=total("text_bytes") if all(part.text_bytes for part in parts) else 0,
        unknown_tokens=total("unknown_tokens"),
        special_tokens_in_text=total("special_tokens_in_text"),
    )


def _own_column(member: Member, number: int, totals: Totals) -> Column:
    if member.manifest and member.is_whole:
        return next(column for column in member.manifest.columns if column.name == member.columns[number])
    return Column(name="", rows_empty=totals.empty[number])


def _losses(found: Survey, totals: Sequence[Totals], packed: bool) -> Iterator[str]:
    if not packed and any(member.pack_length for member in found.members):
        yield "The packs are undone, and every document is kept. To pack again, add --pack and --max-length."
    if (empty := sum(sum(loaded.empty) for loaded in totals)) and not FORMATS[found.format].keeps_empty:
        yield f"The {found.format} format has no empty documents, which left out {counted(empty, 'document')}."
    if joined := sum(loaded.joined for loaded in totals):
        yield (
            f"The {found.format} format has no sequences, so the boundaries between the sentences or list items of "
            f"{counted(joined, 'document')} are lost. Every token is kept."
        )
    is_bare = found.one_recipe and found.recipe.eod_id is found.recipe.bos_id is None and not found.recipe.suffix_ids
    if is_bare and not found.members[0].masked:
        yield NO_SEPARATOR
