"""From records and options to output files: which documents of which shards each file holds. No token is read here."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasktok.errors import InputError, UsageError
from dasktok.formats import FORMATS, Documents, Extent, origins
from dasktok.job import Job
from dasktok.pipeline.rows import unpack_table
from dasktok.pipeline.shards import Located, read_piece
from dasktok.stores import Piece
from dasktok.tokens import running_total

MOST_FILES = 100_000  # their numbers have five digits


@dataclass(frozen=True, slots=True)
class Segment:
    """A run of one shard's documents, in one column, and its place in an output file."""

    ids: Piece  # this and `table` are the shard's own, whole
    table: Piece
    skipped: Extent  # all that comes before it in the shard
    extent: Extent
    start: Extent  # all that comes before it in the file
    rows_before: int  # these two make the table's rows and lines count through the whole input
    lines_before: int
    column: int
    keeps_empty: bool  # whether documents with no sequence count

    def documents(self) -> Documents:
        """All of the shard's, not only the segment's."""
        table = unpack_table(read_piece(self.table))
        tokens = table.columns[self.column]
        kept = np.flatnonzero((tokens.sequences > 0) | self.keeps_empty)
        rows, lines = table.rows[kept] + self.rows_before, table.lines[kept] + self.lines_before
        row_ids = table.row_ids and [table.row_ids[at] for at in kept.tolist()]
        return Documents(Extent(), tokens.lengths, tokens.sequences[kept], rows, lines, row_ids)


@dataclass(frozen=True)
class PlannedFile:
    stem: str  # the file's name without its ending
    column: int
    split: str | None
    segments: tuple[Segment, ...]

    @property
    def extent(self) -> Extent:
        return self.segments[-1].start + self.segments[-1].extent


def layout(job: Job, folder: str, shards: Sequence[Located]) -> list[PlannedFile]:
    files = []
    for split, (column, name) in itertools.product(_splits(job), enumerate(job.columns)):
        side = (each for each in shards if each.shard.held_out == (split == "valid"))
        segments = [_segment(folder, each, column, FORMATS[job.format].keeps_empty) for each in side]
        tokens = sum(segment.extent.tokens for segment in segments)
        if not tokens:
            raise InputError(f"--validation {job.validation:g} leaves no token of {name!r} for `{split}`. Change it.")
        _check_file_count(job, tokens)
        for number, own in enumerate(_fill_files(segments, job.tokens_per_file)):
            files.append(PlannedFile(_stem(job, split, name, number), column, split, own))
    return files


def first_names(job: Job) -> list[str]:
    """The names that the output will take, as far as they are known before tokenizing."""
    format, stems = FORMATS[job.format], [_stem(job, split, name, 0) for split in _splits(job) for name in job.columns]
    if len(set(stems)) < len(stems):
        raise UsageError(f"Two of --columns {' '.join(job.columns)} would share a file name. Run one job for each.")
    return [stem + ending for stem in stems for ending in (format.data_ending, origins.ENDING, *format.index_endings)]


def _splits(job: Job) -> tuple[str | None, ...]:
    return ("train", "valid") if job.validation else (None,)


def _stem(job: Job, split: str | None, column: str, number: int) -> str:
    base, unit = job.output_prefix.rpartition("/")[2], "sentence" if job.split_sentences else "document"
    stem = "_".join(filter(None, (base, split, column.replace("/", "_"), unit)))
    return f"{stem}-{number:05}" if job.tokens_per_file else stem


def _check_file_count(job: Job, tokens: int) -> None:
    if job.tokens_per_file and tokens > job.tokens_per_file * MOST_FILES // 2:
        raise UsageError(
            f"--tokens-per-file {job.tokens_per_file:,} would cut {tokens:,} tokens into too many files. Run the same "
            f"command with {2 * tokens // MOST_FILES + 1:,} or more: the tokenizing is kept."
        )


def _segment(folder: str, located: Located, column: int, keeps_empty: bool) -> Segment:
    shard = located.shard
    extent = shard.extents[column] + Extent(0 if keeps_empty else -shard.empty[column])
    pieces = shard.ids[column].piece(folder), shard.table.piece(folder)
    return Segment(*pieces, Extent(), extent, Extent(), located.rows_before, located.lines_before, column, keeps_empty)


def _fill_files(shards: Sequence[Segment], limit: int | None) -> Iterator[tuple[Segment, ...]]:
    """A file ends before the first document that would take it past `limit`, unless it has no token yet."""
    segments: list[Segment] = []
    filled = Extent()
    for shard in shards:
        fits = not limit or filled.tokens + shard.extent.tokens <= limit
        for number, segment in enumerate([shard] if fits else _cut(shard, limit or 0, filled.tokens)):
            if number:
                yield tuple(segments)
                segments, filled = [], Extent()
            if segment.extent.documents:
                segments.append(replace(segment, start=filled))
                filled += segment.extent
    yield tuple(segments)


def _cut(shard: Segment, limit: int, filled: int) -> Iterator[Segment]:
    """The part of a shard that completes the file in hand, which may be nothing, then each further file's part."""
    table = shard.documents()
    sequences = running_total(table.sequences)
    tokens = running_total(table.lengths)[sequences]
    start = 0
    while start < shard.extent.documents:
        reach = tokens[start] + max(0, limit - filled)
        if not filled and tokens[start] < tokens[-1]:  # a document longer than the limit gets a file to itself
            reach = max(reach, tokens[np.searchsorted(tokens, tokens[start], "right")])
        stop = int(np.searchsorted(tokens, reach, "right")) - 1
        skipped = Extent(start, int(sequences[start]), int(tokens[start]))
        extent = Extent(stop - start, int(sequences[stop] - sequences[start]), int(tokens[stop] - tokens[start]))
        yield replace(shard, skipped=skipped, extent=extent)
        start, filled = stop, 0
