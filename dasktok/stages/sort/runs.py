"""The workers' side of the sort. A run holds documents in order of key, in blocks that can be read one by one.

It lies in several files, each with a band of its blocks, so that it can be deleted bit by bit. A file has:

blocks      each: uint64 for the number of its parts and for the size of each, then a table, then its per-token fields
directory   for each block: its start, its length and its CRC-32
"""

import functools
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dasktok.ledger import Changes
from dasktok.shards import (
    Blob,
    Damaged,
    Documents,
    PlacedShard,
    Record,
    Shard,
    joined,
    read_piece,
    recorded,
    write_shards,
)
from dasktok.shards.fields import NUMBER
from dasktok.shards.tables import Buffer, pack_table, pack_tokens, token_fields, unpack
from dasktok.stores import Piece, ThreadPool, crc32, store_for
from dasktok.tokens import running_total

ENTRY = struct.Struct("<QQI")
MOST_BANDS = 32
PICKED_AT_ONCE = 8 << 20


Source = Callable[[], Documents]  # whose NUMBER is what they are sorted by


@dataclass(frozen=True)
class Sorted:
    """What one of a sort's last tasks has written."""

    shards: Sequence[Shard] = ()
    attachments: Sequence[Blob] = ()
    changes: Changes = field(default_factory=Changes)


Finish = Callable[[Documents, str, int], Sorted]  # gets all of a range, in no order, and the folder and task number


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


def write_run(source: Source, bounds: Sequence[int], name: str) -> None:
    """The blocks part at these keys."""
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


def finish_range(source: Source, finish: Finish, folder: str, number: int, run_id: str) -> Record[Changes]:
    def make() -> Record[Changes]:
        made = finish(source(), folder, number)
        return Record(name, run_id, made.changes, tuple(made.shards), tuple(made.attachments))

    return recorded(folder, name := f"{number:06}", Record[Changes], make)


def write_in_order(renumber: bool, documents: Documents, folder: str, number: int) -> Sorted:
    parts = np.array_split(np.argsort(documents[NUMBER]), documents.size // PICKED_AT_ONCE + 1)
    return Sorted(write_shards(folder, number, list(map(documents.pick, parts)), renumber))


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
