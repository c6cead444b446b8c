"""From records and options to output files: which documents of which shards each file holds. No token is read here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasktok.errors import UsageError
from dasktok.formats import FORMATS, Extent, origins
from dasktok.job import Job
from dasktok.pipeline.shards import Record, read_table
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


@dataclass(frozen=True)
class TokenFile:
    stem: str  # the file's name without its ending
    column: int
    segments: tuple[Segment, ...]

    @property
    def extent(self) -> Extent:
        return self.segments[-1].start + self.segments[-1].extent


def layout(job: Job, folder: str, records: Sequence[Record]) -> list[TokenFile]:
    files = []
    for column, name in enumerate(job.columns):
        shards = list(_whole_shards(folder, records, column))
        _check_file_count(job, sum(shard.extent.tokens for shard in shards))
        for number, segments in enumerate(_fill_files(shards, column, job.tokens_per_file)):
            files.append(TokenFile(_stem(job, name, number), column, segments))
    return files


def first_names(job: Job) -> list[str]:
    """The names that the output will take, as far as they are known before tokenizing."""
    format, stems = FORMATS[job.format], [_stem(job, column, 0) for column in job.columns]
    if len(set(stems)) < len(stems):
        raise UsageError(f"Two of --columns {' '.join(job.columns)} would share a file name. Run one job for each.")
    return [stem + ending for stem in stems for ending in (format.data_ending, origins.ENDING, *format.index_endings)]


def _stem(job: Job, column: str, number: int) -> str:
    stem = f"{job.output_prefix.rpartition('/')[2]}_{column.replace('/', '_')}_document"
    return f"{stem}-{number:05}" if job.tokens_per_file else stem


def _check_file_count(job: Job, tokens: int) -> None:
    if job.tokens_per_file and tokens > job.tokens_per_file * MOST_FILES // 2:
        raise UsageError(
            f"--tokens-per-file {job.tokens_per_file:,} would cut {tokens:,} tokens into too many files. Run the same "
            f"command with {2 * tokens // MOST_FILES + 1:,} or more: the tokenizing is kept."
        )


def _whole_shards(folder: str, records: Sequence[Record], column: int) -> Iterator[Segment]:
    rows = lines = 0
    for record in records:
        for shard in record.shards:
            ids, table = shard.ids[column].piece(folder), shard.table.piece(folder)
            yield Segment(ids, table, Extent(), shard.extents[column], Extent(), rows, lines)
        rows += sum(counts.rows for counts in record.counts)
        lines += sum(counts.lines for counts in record.counts)


def _fill_files(shards: Sequence[Segment], column: int, limit: int | None) -> Iterator[tuple[Segment, ...]]:
    """A file ends before the first document that would take it past `limit`, unless it has no token yet."""
    segments: list[Segment] = []
    filled = Extent()
    for shard in shards:
        fits = not limit or filled.tokens + shard.extent.tokens <= limit
        for number, segment in enumerate([shard] if fits else _cut(shard, column, limit or 0, filled.tokens)):
            if number:
                yield tuple(segments)
                segments, filled = [], Extent()
            if segment.extent.documents:
                segments.append(replace(segment, start=filled))
                filled += segment.extent
    yield tuple(segments)


def _cut(shard: Segment, column: int, limit: int, filled: int) -> Iterator[Segment]:
    """The part of a shard that completes the file in hand, which may be nothing, then each further file's part."""
    table = read_table(shard.table)
    sequences = running_total(table.sequences[column])
    tokens = running_total(table.lengths[column])[sequences]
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
