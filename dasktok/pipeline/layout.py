"""From records to output files: which documents of which shards each file holds. No token is read here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dasktok.errors import UsageError
from dasktok.formats import FORMATS, Extent, origins
from dasktok.job import Job
from dasktok.pipeline.shards import Record, Shard
from dasktok.stores import Piece


@dataclass(frozen=True, slots=True)
class Segment:
    """A run of one shard's documents, in one column, and its place in an output file."""

    ids: Piece
    table: Piece
    first: int  # its first document's number in the shard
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


def stem(job: Job, column: str) -> str:
    return f"{job.output_prefix.rpartition('/')[2]}_{column.replace('/', '_')}_document"


def layout(job: Job, folder: str, records: Sequence[Record]) -> list[TokenFile]:
    files = []
    for column, name in enumerate(job.columns):
        segments, start = [], Extent()
        for shard, rows, lines in _shards_in_order(records):
            extent = shard.extents[column]
            ids, table = shard.ids[column].piece(folder), shard.table.piece(folder)
            segments.append(Segment(ids, table, 0, extent, start, rows, lines))
            start += extent
        files.append(TokenFile(stem(job, name), column, tuple(segments)))
    return files


def _shards_in_order(records: Sequence[Record]) -> Iterator[tuple[Shard, int, int]]:
    """Each shard with the rows and lines before its partition."""
    rows = lines = 0
    for record in records:
        yield from ((shard, rows, lines) for shard in record.shards)
        rows += sum(counts.rows for counts in record.counts)
        lines += sum(counts.lines for counts in record.counts)


def first_names(job: Job) -> list[str]:
    """The names that the output will take, as far as they are known before tokenizing."""
    format, stems = FORMATS[job.format], [stem(job, column) for column in job.columns]
    if len(set(stems)) < len(stems):
        raise UsageError(f"Two of --columns {' '.join(job.columns)} would share a file name. Run one job for each.")
    return [each + ending for each in stems for ending in (format.data_ending, origins.ENDING, *format.index_endings)]
