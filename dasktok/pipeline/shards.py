"""Shards and records: a partition's tokens in the store, and the note that makes them count.

A shard is one file of bare ids for each column, which a merge can take as it is, and one table with the rest.
"""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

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
    row_ids: list[str] | None

    @property
    def size(self) -> int:
        """About the memory that they take."""
        return (
            sum(tokens.ids.nbytes for tokens in self.columns) + 48 * len(self.rows) + sum(map(len, self.row_ids or ()))
        )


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
class Spool:
    """Rows of a partition too big for one task, parsed and stored so that another task can tokenize them."""

    name: str
    blob: Blob
    stored_bytes: int  # of the input


@dataclass(frozen=True, slots=True)
class Counts:
    """What was read from one file. The tuples have an entry for each column."""

    file: int
    stored_bytes: int = 0
    rows: int = 0
    lines: int = 0
    repaired: int = 0
    skipped: int = 0
    filtered: int = 0
    present: tuple[int, ...] = ()  # batches in which some row had the column
    empty: tuple[int, ...] = ()
    text_bytes: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    unknown: tuple[int, ...] = ()  # these two stay empty where the engine cannot tell
    special: tuple[int, ...] = ()

    @classmethod
    def none(cls, file: int, columns: int) -> "Counts":
        zeros = (0,) * columns
        return cls(file, present=zeros, empty=zeros, text_bytes=zeros, tokens=zeros)

    @property
    def documents(self) -> int:
        return self.rows - self.skipped - self.filtered

    def __add__(self, other: "Counts") -> "Counts":
        pairs = ((getattr(self, name), getattr(other, name)) for name in self.__slots__[1:])
        sums: list[Any] = [
            a + b if isinstance(a, int) else tuple(map(sum, itertools.zip_longest(a, b, fillvalue=0))) for a, b in pairs
        ]
        return Counts(self.file, *sums)


@dataclass(frozen=True, slots=True)
class Record:
    """A finished share. It is written after its files are durable, and the first one written stands."""

    name: str
    run_id: str
    engine: str
    counts: tuple[Counts, ...] = ()
    shards: tuple[Shard, ...] = ()
    skipped: tuple[Blob, ...] = ()
    spools: tuple[Spool, ...] = ()  # if it was unpacked, and then all else is in the records of these

    @property
    def total(self) -> Counts:
        return sum(self.counts, Counts(-1))

    def with_spools(self, records: Sequence["Record"]) -> "Record":
        """As if one task had done it all."""
        counts = itertools.groupby((each for record in records for each in record.counts), lambda each: each.file)
        return Record(
            self.name,
            self.run_id,
            records[-1].engine,
            tuple(sum(own, Counts(file)) for file, own in counts),
            tuple(shard for record in records for shard in record.shards),
            tuple(blob for record in records for blob in record.skipped),
        )


class _Table(msgspec.Struct):
    rows: bytes
    lines: bytes
    lengths: list[bytes]
    sequences: list[bytes]
    row_ids: list[str] | None


@dataclass(frozen=True)
class Table:
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    lengths: list[NDArray[np.int32]]
    sequences: list[NDArray[np.int32]]
    row_ids: list[str] | None


def put_blob(folder: str, name: str, chunks: Sequence[bytes | memoryview]) -> Blob:
    piece = store_for(folder).write(f"{folder}/{name}", chunks)
    return Blob(name, piece.length, piece.crc)


def write_shard(folder: str, name: str, batches: Sequence[Rows]) -> Shard:
    def put(ending: str, chunks: Sequence[bytes | memoryview]) -> Blob:
        return put_blob(folder, f"{name}.{ending}", chunks)

    def packed(arrays: Sequence[NDArray[np.integer]], dtype: str) -> bytes:
        return np.concatenate(arrays).astype(dtype, copy=False).tobytes()

    columns = list(zip(*(batch.columns for batch in batches), strict=True))
    table = _Table(
        rows=packed([batch.rows for batch in batches], "<i8"),
        lines=packed([batch.lines for batch in batches], "<i8"),
        lengths=[packed([tokens.lengths for tokens in column], "<i4") for column in columns],
        sequences=[packed([tokens.sequences for tokens in column], "<i4") for column in columns],
        row_ids=[row_id for batch in batches for row_id in batch.row_ids or ()] or None,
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
        table.row_ids,
    )


def is_sound(folder: str, record: Record) -> bool:
    """Whether every file of the record's shards still holds what was written."""
    blobs = [*record.skipped, *(blob for shard in record.shards for blob in (shard.table, *shard.ids))]
    return all(store_for(folder).holds(blob.piece(folder)) for blob in blobs)
