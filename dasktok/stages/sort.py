"""An external sort of documents by their NUMBER field, in bounded memory. Every stage that reorders uses it.

A run holds documents in blocks, one for each range of keys. It is stored in several files, each with a band of
consecutive blocks, so that it can be deleted bit by bit. A file has:

blocks      each: uint64 for the number of its parts and for the size of each, then a table, then its per-token fields
directory   for each block: its start, its length and its CRC-32

The first pass sorts each source into a run. Each further pass narrows a run's range of keys by the fan, until all that
is left of a range fits one task, which finishes it. A pass reads and writes each byte once, and deletes what it has
read as it goes, so the runs together are never much bigger than the data.
"""

import collections
import contextlib
import functools
import itertools
import math
import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.stages.base import Runtime, subfolder
from dasktok.stages.shards import (
    Blob,
    Damaged,
    Documents,
    PlacedShard,
    Shard,
    Stored,
    TaskRecord,
    joined,
    read_piece,
    read_table,
    recorded,
    sound_record,
    write_shards,
    write_table,
)
from dasktok.stages.shards.fields import NUMBER
from dasktok.stages.shards.shard import Buffer, pack_table, pack_tokens, token_fields, unpack
from dasktok.stores import Piece, ThreadPool, crc32, store_for

ENTRY = struct.Struct("<QQI")
MOST_BANDS = 32
PICKED_AT_ONCE = 8 << 20


ReadDocuments = Callable[[], Documents]  # the documents are sorted by their NUMBER
T = TypeVar("T")
GROUP_BYTES = 56 << 20  # what one task holds, twice over
MOST_FAN = 64


@dataclass(frozen=True)
class SortOutput:
    """What one of a sort's last tasks has written."""

    shards: Sequence[Shard] = ()
    attachments: Sequence[Blob] = ()
    changes: Changes = field(default_factory=Changes)


Finish = Callable[[Documents, str, int], SortOutput]  # gets all of a range, in no order, and the folder and task number


@dataclass(frozen=True, slots=True)
class Band:
    """The files of several runs that hold the same blocks."""

    runs: tuple[str, ...]
    blocks: range

    @property
    def urls(self) -> list[str]:
        return [_band_url(run, self.blocks) for run in self.runs]


@dataclass(frozen=True, slots=True)
class Blocks:
    """The same block of several runs."""

    band: Band
    number: int

    def __call__(self) -> Documents:
        with ThreadPool(8) as pool:
            return joined(list(pool.map(lambda url: _read_block(url, self), self.band.urls)))


def bands(blocks: int) -> list[range]:
    step = math.ceil(blocks / MOST_BANDS)
    return [range(blocks)[start : start + step] for start in range(0, blocks, step)]


def _band_url(run: str, blocks: range) -> str:
    return f"{run}-{blocks.start}.run"


def read_shards(shards: Sequence[PlacedShard], keyed: Callable[[Documents], Documents]) -> Documents:
    with ThreadPool(8) as pool:
        return keyed(joined(list(pool.map(PlacedShard.read, shards))))


def write_run(source: ReadDocuments, bounds: Sequence[int], name: str) -> None:
    """Sort the source's documents into a run, whose blocks are divided at the keys in `bounds`."""
    documents = source()
    by_key = np.argsort(documents[NUMBER])
    places = np.split(by_key, np.searchsorted(documents[NUMBER][by_key], bounds))

    def chunks(blocks: range) -> Iterator[Buffer]:
        directory, offset = b"", 0
        for block in blocks:
            parts = _packed(documents.pick(places[block]))
            length, crc = sum(map(len, parts)), functools.reduce(lambda crc, part: crc32(part, crc), parts, 0)
            directory, offset = directory + ENTRY.pack(offset, length, crc), offset + length
            yield from parts
        yield directory

    with ThreadPool(4) as pool:
        list(
            pool.map(lambda blocks: store_for(name).write(_band_url(name, blocks), chunks(blocks)), bands(len(places)))
        )


def _packed(block: Documents) -> list[Buffer]:
    parts: list[Buffer] = [pack_table([block]), *(pack_tokens([block], each)[0] for each in token_fields(block))]
    return [np.array([len(parts), *map(len, parts)], "<u8").tobytes(), *parts]


def finish_range(source: ReadDocuments, finish: Finish, folder: str, number: int, run_id: str) -> TaskRecord[Changes]:
    def make() -> TaskRecord[Changes]:
        output = finish(source(), folder, number)
        return TaskRecord(name, run_id, output.changes, tuple(output.shards), tuple(output.attachments))

    return recorded(folder, name := f"{number:06}", TaskRecord[Changes], make)


def write_in_order(renumber: bool, documents: Documents, folder: str, number: int) -> SortOutput:
    parts = np.array_split(np.argsort(documents[NUMBER]), documents.size // PICKED_AT_ONCE + 1)
    return SortOutput(write_shards(folder, number, list(map(documents.pick, parts)), renumber))


def _read_block(url: str, blocks: Blocks) -> Documents:
    store, held = store_for(url), blocks.band.blocks
    if not (entry := store.stat(url)) or entry.size < ENTRY.size * len(held):
        raise Damaged(f"{url} is missing or cut short.")
    at = entry.size - ENTRY.size * (held.stop - blocks.number)
    offset, length, crc = ENTRY.unpack(store.read_exactly(url, at, ENTRY.size))
    if not 0 < length <= entry.size - offset:
        raise Damaged(f"{url} does not match its own directory.")
    data = memoryview(read_piece(Piece(url, offset, length, crc, whole=False)))
    start = 8 * (1 + int.from_bytes(data[:8], "little"))
    bounds = running_total(np.frombuffer(data[8:start], "<u8"), start).tolist()
    table, *tokens = (data[low:high] for low, high in itertools.pairwise(bounds))
    return unpack(table, tokens)


def sorted_shards(
    name: str,
    shards: Sequence[PlacedShard],
    keyed: Callable[[Documents], Documents],
    marks: Sequence[int],
    folder: str,
    runtime: Runtime,
    renumber: bool = False,
) -> list[PlacedShard]:
    """Sort documents by the NUMBER that `keyed` gives them. Each new shard is emitted as soon as it is ready."""
    sizes = [2 * placed.shard.table.size + sum(blob.size for blob in placed.shard.tokens) for placed in shards]
    sources = [functools.partial(read_shards, group, keyed) for group in groups(shards, sizes)]
    placed: list[PlacedShard] = []
    for record in external_sort(name, sources, marks, functools.partial(write_in_order, renumber), folder, runtime):
        placed += (own := [PlacedShard(shard, folder) for shard in record.shards])
        runtime.emit_shards(own)
    return placed


def dealt(
    name: str, tables: Sequence[Piece], starts: Sequence[int], folder: str, runtime: Runtime
) -> dict[int, list[Piece]]:
    """Deal the tables' rows to the ranges of NUMBER between `starts`. There, NUMBER counts from the range's start."""
    folder, found = subfolder(folder, "deal"), collections.defaultdict[int, list[Piece]](list)
    sources = [functools.partial(read_tables, own) for own in groups(tables, [3 * table.length for table in tables])]
    write = functools.partial(_write_dealt, Stored.of(list(starts), list[int], folder))
    for record in external_sort(name, sources, range(starts[0], starts[-1] + 1), write, folder, runtime):
        for blob in record.attachments:
            found[blob.task].append(blob.piece(folder))
    return found


def read_tables(pieces: Sequence[Piece]) -> Documents:
    with ThreadPool(8) as pool:
        return joined(list(pool.map(read_table, pieces)))


def _write_dealt(starts: Stored[list[int]], table: Documents, folder: str, task: int) -> SortOutput:
    firsts, order, blobs = starts.loaded(), np.argsort(table[NUMBER]), []
    ranges, cuts = np.unique(np.searchsorted(firsts, table[NUMBER][order], "right") - 1, return_index=True)
    for number, places in zip(ranges.tolist(), np.split(order, cuts[1:]), strict=False):
        checkpoint()
        own = table.pick(places)
        blobs.append(write_table(folder, number, own | {NUMBER: own[NUMBER] - firsts[number]}))
    return SortOutput(attachments=blobs)


def groups(items: Sequence[T], sizes: Sequence[int]) -> Iterator[list[T]]:
    """Group consecutive items, as many as one task can hold in memory."""
    group: list[T] = []
    room = 0
    for item, size in zip(items, sizes, strict=True):
        if group and size > room:
            yield group
            group = []
        room = (room if group else GROUP_BYTES) - size
        group.append(item)
    yield group


class _Write(NamedTuple):
    """The arguments of `write_run`."""

    source: ReadDocuments
    bounds: Sequence[int]
    name: str


def external_sort(
    name: str, sources: Sequence[ReadDocuments], marks: Sequence[int], finish: Finish, folder: str, runtime: Runtime
) -> Iterator[TaskRecord[Changes]]:
    """Sort, and yield the records of `finish` by ascending keys. `marks` are keys that divide the data evenly."""
    store, (passes, last) = runtime.workspace.store, _plan_passes(marks, sources, folder)
    checks = [(folder, f"{number:06}", TaskRecord[Changes]) for number in range(len(last))]
    (records,) = runtime.executor.call_groups(name, sound_record, [checks if store.list(f"{folder}/records") else []])
    done = {number: record for number, record in enumerate(records) if record}
    finals = [(source, finish, folder, number, runtime.id) for number, source in enumerate(last) if number not in done]

    # From the last pass back: a run is written if a task that is left to do reads a file of it that is not there.
    there, left = {entry.url for entry in store.list(f"{folder}/runs")}, list[list[_Write]]()
    readers = collections.Counter[Band]()
    for writes in reversed(passes):
        after: Sequence[tuple] = left[0] if left else finals
        wanted = collections.Counter(call[0].band for call in after)
        readers += wanted
        lacking = {own for band in wanted for own, url in zip(band.runs, band.urls, strict=True) if url not in there}
        left.insert(0, [write for write in writes if write.name in lacking])

    def results(function: Any, calls: Sequence[tuple]) -> Generator[tuple[int, Any], None, None]:
        for position, result in runtime.executor.calls(name, function, calls):
            if isinstance(source := calls[position][0], Blocks):
                readers[source.band] -= 1
                store.delete(() if readers[source.band] else source.band.urls)
            runtime.tracker.advance(1)
            yield position, result

    runtime.tracker.begin(name, sum(map(len, left)) + len(finals), "tasks")
    for writes in left:
        collections.deque(results(write_run, writes), maxlen=0)
    with contextlib.closing(results(finish_range, finals)) as finished:
        for number in range(len(last)):
            while number not in done:
                position, record = next(finished)
                done[finals[position][3]] = record
            yield done.pop(number)


@dataclass(frozen=True)
class _Range:
    """The keys between its first mark and its last, and for each task of a pass, what it reads of them."""

    marks: Sequence[int]
    sources: Sequence[ReadDocuments]

    def parts(self, fan: int) -> list[Sequence[int]]:
        cuts = [(len(self.marks) - 1) * number // fan for number in range(fan + 1)]
        return [self.marks[start : stop + 1] for start, stop in itertools.pairwise(cuts)]


def _plan_passes(
    marks: Sequence[int], sources: Sequence[ReadDocuments], folder: str
) -> tuple[list[list[_Write]], list[ReadDocuments]]:
    """Each pass's calls of `write_run`, and what each of the last tasks reads."""
    count = next(count for count in itertools.count() if MOST_FAN**count >= len(sources))
    fan = next(fan for fan in itertools.count(1) if fan**count >= len(sources))
    if count == 1:  # the data is a few tasks' worth, so what they have in hand would be a large share of the space
        fan = min(MOST_FAN, 3 * fan)
    passes, ranges = [], [_Range(marks, sources)]
    for number in range(count):
        calls, ranges = _next_pass(ranges, fan, f"{folder}/runs/{number}")
        passes.append(calls)
    return passes, [key_range.sources[0] for key_range in ranges]


def _next_pass(ranges: Sequence[_Range], fan: int, name: str) -> tuple[list[_Write], list[_Range]]:
    """The calls that write a pass's runs, and the narrower ranges that those runs serve."""
    calls: list[_Write] = []
    narrower = []
    for key_range in ranges:
        parts = key_range.parts(fan)
        bounds = [part[0] for part in parts[1:]]
        runs = [f"{name}-{len(calls) + number}" for number in range(len(key_range.sources))]
        calls += [_Write(source, bounds, own) for source, own in zip(key_range.sources, runs, strict=True)]
        count = math.ceil(len(runs) / fan)
        bundles = [tuple(runs[number::count]) for number in range(count)]
        for blocks in bands(fan):
            narrower += [_Range(parts[at], [Blocks(Band(own, blocks), at) for own in bundles]) for at in blocks]
    return calls, narrower
