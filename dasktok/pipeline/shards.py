"""Shards and records: a partition's tokens in the store, and the note that makes them count.

A shard is one file of bare ids for each column, which a merge can take as it is, and one table with the rest.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.formats import Extent
from dasktok.stores import Missing, Piece, crc32, store_for
from dasktok.tokens import Tokens


class Damaged(Missing):
    """A shard is not as it was written."""


@dataclass(frozen=True)
class Rows:
    """Tokenized rows: Tokens for each column, and each row's place, counted from the start of its partition."""

    columns: tuple[Tokens, ...]
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Blob:
    """One of a shard's files."""

    name: str
    size: int
    crc: int

    def piece(self, folder: str) -> Piece:
        return Piece(f"{folder}/{self.name}", 0, self.size, self.crc)


@dataclass(frozen=True, slots=True)
class Shard:
    table: Blob
    ids: tuple[Blob, ...]  # this and `extents`: one for each column
    extents: tuple[Extent, ...]


@dataclass(frozen=True, slots=True)
class Counts:
    """What was read from one file; tuples have an entry for each column."""

    file: int
    rows: int
    lines: int
    repaired: int
    has_column: tuple[bool, ...]
    empty: tuple[int, ...]
    tokens: tuple[int, ...]

    @classmethod
    def none(cls, file: int, columns: int) -> "Counts":
        return cls(file, 0, 0, 0, (False,) * columns, (0,) * columns, (0,) * columns)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.file,
            self.rows + other.rows,
            self.lines + other.lines,
            self.repaired + other.repaired,
            tuple(map(bool.__or__, self.has_column, other.has_column)),
            tuple(map(int.__add__, self.empty, other.empty)),
            tuple(map(int.__add__, self.tokens, other.tokens)),
        )


@dataclass(frozen=True, slots=True)
class Record:
    """A finished partition. It is written after its shards are durable, and the first one written stands."""

    partition: int
    run_id: str
    engine: str
    counts: tuple[Counts, ...]
    shards: tuple[Shard, ...]


class _Table(msgspec.Struct):
    rows: bytes
    lines: bytes
    lengths: list[bytes]
    sequences: list[bytes]


@dataclass(frozen=True)
class Table:
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    lengths: list[NDArray[np.int32]]
    sequences: list[NDArray[np.int32]]


def write_shard(folder: str, name: str, batches: Sequence[Rows]) -> Shard:
    def put(ending: str, chunks: Sequence[bytes | memoryview]) -> Blob:
        piece = store_for(folder).write(f"{folder}/{name}.{ending}", chunks)
        return Blob(f"{name}.{ending}", piece.length, piece.crc)

    def packed(arrays: Sequence[NDArray[np.integer]], dtype: str) -> bytes:
        return np.concatenate(arrays).astype(dtype, copy=False).tobytes()

    columns = list(zip(*(batch.columns for batch in batches), strict=True))
    table = _Table(
        rows=packed([batch.rows for batch in batches], "<i8"),
        lines=packed([batch.lines for batch in batches], "<i8"),
        lengths=[packed([tokens.lengths for tokens in column], "<i4") for column in columns],
        sequences=[packed([tokens.sequences for tokens in column], "<i4") for column in columns],
    )
    with ThreadPoolExecutor(4) as pool:  # each write mostly waits for the store
        ids = pool.map(
            put,
            [f"{number}.ids" for number in range(len(columns))],
            [[tokens.ids.view(np.uint8).data for tokens in column] for column in columns],
        )
        stored_table = put("table", [msgspec.msgpack.encode(table)])
        return Shard(stored_table, tuple(ids), tuple(sum(map(_extent, column), Extent()) for column in columns))


def _extent(tokens: Tokens) -> Extent:
    return Extent(len(tokens.sequences), len(tokens.lengths), len(tokens.ids))


def read_piece(piece: Piece) -> bytes:
    data = store_for(piece.url).read_exactly(piece.url, piece.offset, piece.length)
    if crc32(data) != piece.crc:
        raise Damaged(f"{piece.url} does not match its checksum.")
    return data


def cut_piece(piece: Piece, ranges: Sequence[tuple[int, int]]) -> list[Piece]:
    """A piece for each (offset, length) of a whole one."""
    data = memoryview(read_piece(piece))
    return [Piece(piece.url, at, length, crc32(data[at : at + length]), whole=False) for at, length in ranges]


def read_table(piece: Piece) -> Table:
    table = msgspec.msgpack.decode(read_piece(piece), type=_Table)
    return Table(
        np.frombuffer(table.rows, "<i8"),
        np.frombuffer(table.lines, "<i8"),
        [np.frombuffer(each, "<i4") for each in table.lengths],
        [np.frombuffer(each, "<i4") for each in table.sequences],
    )


def is_sound(folder: str, record: Record) -> bool:
    """Whether every file of the record's shards still holds what was written."""
    blobs = (blob for shard in record.shards for blob in (shard.table, *shard.ids))
    return all(store_for(folder).holds(blob.piece(folder)) for blob in blobs)
