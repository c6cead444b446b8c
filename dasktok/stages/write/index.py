"""Which documents each output file holds, and its index and source rows, which are made in pieces."""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from dasktok.core.arrays import running_total
from dasktok.errors import InputError, UsageError
from dasktok.formats import FORMATS, Content, Entries, Extent, Inputs, origins
from dasktok.formats.manifest import Input, Provenance
from dasktok.formats.output import PACKS_ENDING, OutputSpec
from dasktok.stages.base import Runtime
from dasktok.stages.shards import Documents, PlacedShard, fields, joined, read_piece
from dasktok.stores import Piece, ThreadPool, crc32, store_for

MOST_FILES = 100_000  # their numbers have five digits
MOST_DOCUMENTS = 128 * origins.BLOCK
MOST_SEGMENTS = 256


@dataclass(frozen=True, slots=True)
class Segment:
    """Consecutive documents of one shard, in one column, and their place in an output file."""

    shard: PlacedShard
    column: int
    keeps_empty: bool  # whether documents with no sequence count
    extent: Extent
    skipped: Extent = Extent()  # noqa: RUF009 - all that comes before it in the shard
    start: Extent = Extent()  # noqa: RUF009 - all that comes before it in the file

    def table(self, with_tokens: bool = False) -> Documents:
        """Read all of the shard's documents that the format keeps, not only the segment's."""
        documents = self.shard.read(with_tokens)
        if self.keeps_empty or not self.shard.shard.empty[self.column]:
            return documents
        kept = np.flatnonzero(documents[fields.sequences(self.column)])
        if fields.STARTS_PACK not in documents.fields:
            return documents.pick(kept)
        packs = np.cumsum(documents[fields.STARTS_PACK])[kept]  # an empty one may have started its pack
        return documents.pick(kept) | {fields.STARTS_PACK: np.diff(packs, prepend=0) > 0}


@dataclass(frozen=True)
class PlannedFile:
    stem: str  # the file's name without its ending
    column: int
    split: str | None
    segments: tuple[Segment, ...]

    @property
    def extent(self) -> Extent:
        return self.segments[-1].start + self.segments[-1].extent


class FileAssigner:
    """Assigns the documents of one side and column to output files, a shard at a time.

    A file ends before the first document, or pack, that would take it past the limit, unless it has no token yet.
    """

    def __init__(self, output: OutputSpec, split: str | None, column: int) -> None:
        self._output, self._split, self.column = output, split, column
        self._number, self._filled, self.tokens = 0, Extent(), 0

    def assign(self, placed: PlacedShard) -> Iterator[tuple[str, Segment]]:
        """The shard's segments, each with the stem of its file."""
        if placed.shard.held_out != (self._split == "valid"):
            return
        output, limit = self._output, self._output.tokens_per_file or 0
        shard = _whole(placed, self.column, output.format.keeps_empty)
        self.tokens += shard.extent.tokens
        fits = not limit or self._filled.tokens + shard.extent.tokens <= limit
        for at, own in enumerate(
            [shard] if fits else _cut(shard, limit, self._filled.tokens, bool(output.pack_length))
        ):
            if at:
                self._number, self._filled = self._number + 1, Extent()
            if own.extent.documents:
                own, self._filled = replace(own, start=self._filled), self._filled + own.extent
                yield output.stem(self._split, output.columns[self.column], self._number), own


def layout(output: OutputSpec, shards: Sequence[PlacedShard]) -> list[PlannedFile]:
    files = []
    for split, (column, name) in itertools.product(output.splits, enumerate(output.columns)):
        side = (placed.shard for placed in shards if placed.shard.held_out == (split == "valid"))
        if not (tokens := sum(shard.extents[column].tokens for shard in side)):
            cause = f"--validation {output.validation:g}" if split else "This job"
            raise InputError(f"{cause} leaves no token of {name!r}{f' for `{split}`' if split else ''}. Change it.")
        _check_file_count(output.tokens_per_file, tokens)
        assigned = itertools.chain.from_iterable(map(FileAssigner(output, split, column).assign, shards))
        for stem, own in itertools.groupby(assigned, operator.itemgetter(0)):
            files.append(PlannedFile(stem, column, split, tuple(segment for _, segment in own)))
    return files


def _check_file_count(tokens_per_file: int | None, tokens: int) -> None:
    if tokens_per_file and tokens > tokens_per_file * MOST_FILES // 2:
        raise UsageError(
            f"--tokens-per-file {tokens_per_file:,} would cut {tokens:,} tokens into too many files. Run the same "
            f"command with {2 * tokens // MOST_FILES + 1:,} or more: the tokenizing is kept."
        )


def _whole(placed: PlacedShard, column: int, keeps_empty: bool) -> Segment:
    extent, dropped = placed.shard.extents[column], 0 if keeps_empty else placed.shard.empty[column]
    return Segment(placed, column, keeps_empty, extent + Extent(-dropped) if dropped else extent)


def _cut(shard: Segment, limit: int, filled: int, packed: bool) -> Iterator[Segment]:
    """Yield the part of a shard that completes the current file, which may be empty, then each further file's part."""
    table = shard.table()
    documents = np.flatnonzero(np.append(table[fields.STARTS_PACK] if packed else np.ones(len(table), bool), True))
    sequences, tokens = (bounds[documents] for bounds in table.bounds(shard.column))  # where a file may end
    start = 0
    while start < len(documents) - 1:
        reach = tokens[start] + max(0, limit - filled)
        if not filled and tokens[start] < tokens[-1]:  # a document longer than the limit gets a file to itself
            reach = max(reach, tokens[np.searchsorted(tokens, tokens[start], "right")])
        stop = int(np.searchsorted(tokens, reach, "right")) - 1
        skipped = Extent(*(int(each[start]) for each in (documents, sequences, tokens)))
        extent = Extent(*(int(each[stop] - each[start]) for each in (documents, sequences, tokens)))
        yield replace(shard, skipped=skipped, extent=extent)
        start, filled = stop, 0


@dataclass(frozen=True)
class IndexRange:
    """The documents of a file that one task indexes, and the segments that hold them."""

    start: int
    stop: int
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class IndexPart:
    """What the task of one `IndexRange` wrote."""

    sections: tuple[Piece, ...]
    origins: Piece
    block_sizes: tuple[int, ...]
    starts_pack: Piece  # empty without packs
    packs: int


@dataclass(frozen=True)
class Indexed:
    """A token file's source rows and indexes."""

    contents: Mapping[str, Content]  # by name
    packs: int | None


def index_files(
    output: OutputSpec, files: Sequence[PlannedFile], provenance: Provenance, runtime: Runtime
) -> list[Indexed]:
    scratch = runtime.workspace.scratch()
    urls = (f"{scratch}/{number}.index" for number in itertools.count())
    inputs = _store_inputs(provenance.inputs, next(urls)) if output.format.names_rows else None
    shared = output.format_name, output.dtype.name, bool(output.pack_length), inputs
    calls = [[(*shared, wanted, next(urls)) for wanted in _ranges(file)] for file in files]
    runtime.tracker.begin("index", sum(map(len, calls)), "tasks")
    parts = runtime.executor.call_groups("index", _write_part, calls, lambda *_: runtime.tracker.advance(1), heavy=True)
    tokenizer = provenance.recipe["tokenizer"]
    return [_contents(output, file, own, tokenizer) for file, own in zip(files, parts, strict=True)]


def _contents(output: OutputSpec, file: PlannedFile, parts: Sequence[IndexPart], tokenizer: str) -> Indexed:
    sections = list(zip(*(part.sections for part in parts), strict=True))
    block_sizes = [size for part in parts for size in part.block_sizes]
    by_ending = {
        origins.ENDING: origins.origins_file(block_sizes, [part.origins for part in parts]),
        **output.format.index_files(file.extent, output.dtype, sections, tokenizer),
    }
    if output.pack_length:
        by_ending[PACKS_ENDING] = [part.starts_pack for part in parts]
    contents = {file.stem + ending: content for ending, content in by_ending.items()}
    return Indexed(contents, sum(part.packs for part in parts) if output.pack_length else None)


def _ranges(file: PlannedFile) -> Iterator[IndexRange]:
    """Cut a file into ranges. They begin on whole blocks of documents, so their bytes do not depend on the shards."""
    starts = np.array([segment.start.documents for segment in file.segments])
    start, total = 0, file.extent.documents
    while start < total:
        first = int(np.searchsorted(starts, start, "right")) - 1
        reach = int(starts[first + MOST_SEGMENTS]) if first + MOST_SEGMENTS < len(starts) else total
        blocks = -(-min(reach - start, MOST_DOCUMENTS) // origins.BLOCK)
        stop = min(total, start + blocks * origins.BLOCK)
        yield IndexRange(start, stop, file.segments[first : int(np.searchsorted(starts, stop))])
        start = stop


def _store_inputs(inputs: Sequence[Input], url: str) -> Piece:
    """Write the list of input files to the store, as it may be too long to send with each task."""
    rows, lines = (
        running_total([getattr(input_file, what) for input_file in inputs]).tolist() for what in ("rows", "lines")
    )
    return store_for(url).write(
        url, [msgspec.json.encode(Inputs([input_file.source for input_file in inputs], rows, lines))]
    )


def _write_part(
    format_name: str, dtype: str, packed: bool, inputs: Piece | None, wanted: IndexRange, url: str
) -> IndexPart:
    with ThreadPool(8) as pool:
        starts, runs = zip(*pool.map(lambda segment: _in_range(segment, wanted), wanted.segments), strict=True)
    documents, column = joined(runs), wanted.segments[0].column
    entries = Entries(
        starts[0],
        documents[fields.lengths(column)],
        documents[fields.sequences(column)],
        documents[fields.ROW],
        documents[fields.LINE],
        documents[fields.ROW_ID].tolist() if fields.ROW_ID in documents.fields else None,
        msgspec.json.decode(read_piece(inputs), type=Inputs) if inputs else Inputs(),
    )
    blocks = origins.pack_blocks(entries)
    starts_pack = documents[fields.STARTS_PACK].tobytes() if packed else b""
    chunks = [*FORMATS[format_name].index_sections(entries, np.dtype(dtype)), b"".join(blocks), starts_pack]
    store_for(url).write(url, chunks)
    offsets = running_total([len(chunk) for chunk in chunks]).tolist()
    pieces = [Piece(url, at, len(chunk), crc32(chunk), whole=False) for at, chunk in zip(offsets, chunks, strict=False)]
    return IndexPart(tuple(pieces[:-2]), pieces[-2], tuple(map(len, blocks)), pieces[-1], starts_pack.count(1))


def _in_range(segment: Segment, wanted: IndexRange) -> tuple[Extent, Documents]:
    """The segment's documents that lie in the range, and where in the file they start."""
    table, skipped = segment.table(), segment.skipped
    before = max(0, wanted.start - segment.start.documents)
    start = skipped.documents + before
    stop = skipped.documents + min(segment.extent.documents, wanted.stop - segment.start.documents)
    sequences, tokens = (int(bounds[start]) for bounds in table.bounds(segment.column))
    place = segment.start + Extent(before, sequences - skipped.sequences, tokens - skipped.tokens)
    return place, table if stop - start == len(table) else table.pick(np.arange(start, stop))
