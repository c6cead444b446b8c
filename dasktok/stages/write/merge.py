"""The merge: each output file is joined from its pieces in parallel, under a temporary name.

This works in every store and format. On a disk, `mover.py` has already put the tokens in place, to save space.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from dasktok.clusters.tasks import checkpoint
from dasktok.formats import FORMATS, Content, RowFormat, Rows
from dasktok.formats.manifest import beside
from dasktok.formats.output import OutputSpec
from dasktok.stages.base import Runtime
from dasktok.stages.shards import Damaged, fields, read_piece
from dasktok.stages.write.index import PlannedFile, Segment
from dasktok.stores import Disk, Join, Part, Piece, Receipt, ThreadPool, crc32, intact, store_for
from dasktok.stores.access import in_parallel

SHARED_BYTES = 4 << 20
PIECE_BYTES = 32 << 20  # an encoding task holds no more of its file than this


def token_files(
    output: OutputSpec, files: Sequence[PlannedFile], grown: Mapping[str, list[Piece]], runtime: Runtime
) -> tuple[list[dict[str, Content]], Sequence[int | None]]:
    """Return each planned file's contents by name (its tokens and any mask), and its number of targets."""
    format, by_ending = output.format, dict[str, Sequence[Content]]()

    def pieces(field: Callable, width: int, endings: Sequence[str]) -> list[list[Piece]]:
        return [grown[file.stem + endings[0]] for file in files] if grown else _as_stored(files, field, width, runtime)

    if isinstance(format, RowFormat):
        by_ending[format.data_ending] = _encoded(output, files, runtime)
    else:
        ids = pieces(fields.ids, output.dtype.itemsize, [format.data_ending])
        heads = (filter(None, [format.header(file.extent, output.dtype)]) for file in files)
        by_ending[format.data_ending] = [[*head, *own] for head, own in zip(heads, ids, strict=True)]
    targets: Sequence[int | None] = [None] * len(files)
    if output.masked:
        masks = pieces(fields.mask, 1, format.mask_endings)
        by_ending |= dict.fromkeys(format.mask_endings, masks)
        calls = [[(piece,) for piece in own] for own in masks]
        targets = list(map(sum, runtime.executor.call_groups("targets", _count_ones, calls)))
    named = [{file.stem + ending: own[at] for ending, own in by_ending.items()} for at, file in enumerate(files)]
    return named, targets


def _as_stored(files: Sequence[PlannedFile], field: Callable, width: int, runtime: Runtime) -> list[list[Piece]]:
    """Return each file's pieces. A shard that is cut between files is read once, for the checksum of each part."""
    whole = {segment: segment.shard.piece(field(segment.column)) for file in files for segment in file.segments}
    shards: dict[Piece, list[Segment]] = {}
    for segment, piece in whole.items():
        if segment.extent.tokens * width < piece.length:
            shards.setdefault(piece, []).append(segment)
    calls = [(at, [(s.skipped.tokens * width, s.extent.tokens * width) for s in own]) for at, own in shards.items()]
    for own, found in zip(shards.values(), runtime.executor.call_groups("cut", _cut_piece, [calls])[0], strict=True):
        whole.update(zip(own, found, strict=True))
    return [[whole[segment] for segment in file.segments] for file in files]


def _cut_piece(piece: Piece, ranges: Sequence[tuple[int, int]]) -> list[Piece]:
    data = memoryview(read_piece(piece))
    return [Piece(piece.url, at, length, crc32(data[at : at + length]), whole=False) for at, length in ranges]


def _count_ones(mask: Piece) -> int:
    return int(np.count_nonzero(np.frombuffer(read_piece(mask), bool)))


def _encoded(output: OutputSpec, files: Sequence[PlannedFile], runtime: Runtime) -> list[Content]:
    scratch, shared = runtime.workspace.scratch(), (output.format_name, output.masked, bool(output.pack_length))
    calls = [(*shared, file, f"{scratch}/{number}.rows") for number, file in enumerate(files)]
    runtime.tracker.begin("encode", len(calls), "tasks")
    return runtime.executor.call_groups("encode", _encode, [calls], lambda *_: runtime.tracker.advance(1), heavy=True)[
        0
    ]


def _encode(format_name: str, masked: bool, packed: bool, file: PlannedFile, url: str) -> Content:
    format, store = FORMATS[format_name], store_for(url)
    assert isinstance(format, RowFormat)
    pieces: list[Piece] = []
    waiting = bytearray()

    def write(data: bytes, least: int = PIECE_BYTES) -> None:
        waiting.extend(data)
        if len(waiting) >= least:
            pieces.append(store.write(f"{url}-{len(pieces)}", [waiting]))
            waiting.clear()

    head = format.encode(_rows(file, masked, packed), write)
    write(b"", 1)
    return [store.write(url, [head]), *pieces] if head else pieces


def _rows(file: PlannedFile, masked: bool, packed: bool) -> Iterator[Rows]:
    for segment in file.segments:
        checkpoint()
        shard, column = segment.table(with_tokens=True), segment.column
        first, count = segment.skipped.documents, segment.extent.documents
        bounds = shard.bounds(column)[1][first : first + count + 1]
        tokens = slice(bounds[0], bounds[-1])
        yield Rows(
            shard[fields.ids(column)][tokens],
            shard[fields.mask(column)][tokens] if masked else None,
            bounds - bounds[0],
            np.append(np.flatnonzero(shard[fields.STARTS_PACK][first : first + count]), count) if packed else None,
        )


def merge(contents: Mapping[str, Content], runtime: Runtime, grown: Mapping[str, Sequence[Piece]]) -> list[Join]:
    """Join each file from its pieces. A file in `grown` already ends with those pieces, and lacks only its start."""
    store, folder, tracker = runtime.workspace.store, runtime.workspace.scratch(), runtime.tracker

    def begin(number: int, name: str) -> tuple[Join, list[Piece]]:
        target, scratch, there = beside(runtime.workspace.prefix, name), f"{folder}/{number}", grown.get(name, ())
        own = _stored(contents[name][: len(contents[name]) - len(there)], f"{scratch}.head")
        if there and isinstance(store, Disk):
            return store.adopt_join(target, _size(own) + _size(there), f"{scratch}.join", there[0].url), own
        return store.begin_join(target, _size(own), f"{scratch}.join"), own

    with ThreadPool(16) as pool:
        joins, pieces = zip(*pool.map(begin, itertools.count(), contents), strict=True)
    parts = list(map(store.cut_join, joins, pieces))
    calls = [(join, part) for join, own in zip(joins, parts, strict=True) for part in own]
    tracker.begin("merge", sum(map(_size, pieces)), "bytes")
    batches, done = _batches(calls), dict[int, list[Receipt]]()
    for at, done[at] in runtime.executor.stream(
        "merge", batches, runtime.graphs.merge, describe=lambda _: "a task of the merge"
    ):
        tracker.advance(sum(part.length for _, part in batches[at]))
    in_order = (receipt for at in range(len(done)) for receipt in done[at])
    receipts = [list(itertools.islice(in_order, len(own))) for own in parts]
    for name, sound in zip(contents, map(intact, pieces, parts, receipts), strict=True):
        if not sound:
            raise Damaged(f"A shard of {name} does not match its checksum.")
    with ThreadPool(16) as pool:
        return list(pool.map(store.seal_join, joins, receipts))


def join_part(join: Join, part: Part) -> Receipt:
    return store_for(join.target).join_part(join, part)


def join_parts(parts: Sequence[tuple[Join, Part]]) -> list[Receipt]:
    return in_parallel(lambda own: join_part(*own), parts)


def _batches(parts: Sequence[tuple[Join, Part]]) -> list[list[tuple[Join, Part]]]:
    """Give each part a task, except that small ones share one, since sending a task costs more than joining them."""
    batches: list[list[tuple[Join, Part]]] = []
    room = 0
    for join, part in parts:
        if (size := max(part.length, SHARED_BYTES // 8)) > room:
            batches.append([])
            room = SHARED_BYTES
        batches[-1].append((join, part))
        room -= size
    return batches


def _stored(content: Content, url: str) -> list[Piece]:
    """Turn content into pieces, by writing any bytes in it to the store."""
    pieces = (
        item if isinstance(item, Piece) else store_for(url).write(f"{url}-{number}", [item])
        for number, item in enumerate(content)
    )
    return [piece for piece in pieces if piece.length]


def _size(pieces: Iterable[Piece]) -> int:
    return sum(piece.length for piece in pieces)
