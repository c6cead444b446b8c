"""Tokenized rows in memory: picking, joining, and their form in the store."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.tokens import Tokens, running_total


class _Packed(msgspec.Struct):
    rows: bytes
    lines: bytes
    numbers: bytes
    held_out: bytes
    lengths: list[bytes]
    sequences: list[bytes]
    row_ids: list[str] | None


@dataclass(frozen=True)
class Rows:
    """Tokens for each column, and where each row came from, counted from the start of its partition."""

    columns: tuple[Tokens, ...]
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    numbers: NDArray[np.int64]  # among the documents, which leave out skipped and filtered rows
    held_out: NDArray[np.bool_]  # for validation
    row_ids: list[str] | None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        """About the memory that they take."""
        return sum(tokens.ids.nbytes for tokens in self.columns) + 64 * len(self) + sum(map(len, self.row_ids or ()))

    def pick(self, places: NDArray[np.integer]) -> "Rows":
        columns = tuple(_picked(tokens, places) for tokens in self.columns)
        row_ids = self.row_ids and [self.row_ids[at] for at in places.tolist()]
        return Rows(
            columns, self.rows[places], self.lines[places], self.numbers[places], self.held_out[places], row_ids
        )

    def sides(self) -> dict[bool, "Rows"]:
        """The rows that are held out and those that are not, where there are any."""
        if not self.held_out.any():
            return {False: self} if len(self) else {}
        return {side: self.pick(np.flatnonzero(self.held_out == side)) for side in np.unique(self.held_out).tolist()}


def _picked(tokens: Tokens, places: NDArray[np.integer]) -> Tokens:
    sequence_bounds = running_total(tokens.sequences)
    token_bounds = running_total(tokens.lengths)[sequence_bounds]
    sequences = tokens.sequences[places]
    shifts = np.repeat(sequence_bounds[places] - running_total(sequences)[:-1], sequences)
    ids = np.ascontiguousarray(tokens.ids).data
    runs = map(slice, token_bounds[places].tolist(), token_bounds[places + 1].tolist())
    picked = np.frombuffer(b"".join(map(ids.__getitem__, runs)), tokens.ids.dtype)
    return Tokens(picked, tokens.lengths[np.arange(len(shifts)) + shifts], sequences)


def pack_table(parts: Sequence[Rows]) -> bytes:
    """All but the ids, of the parts back to back."""

    def packed(arrays: Sequence[NDArray], dtype: str) -> bytes:
        return np.concatenate(arrays).astype(dtype, copy=False).tobytes()

    columns = list(zip(*(part.columns for part in parts), strict=True))
    table = _Packed(
        rows=packed([part.rows for part in parts], "<i8"),
        lines=packed([part.lines for part in parts], "<i8"),
        numbers=packed([part.numbers for part in parts], "<i8"),
        held_out=packed([part.held_out for part in parts], "?"),
        lengths=[packed([tokens.lengths for tokens in column], "<i4") for column in columns],
        sequences=[packed([tokens.sequences for tokens in column], "<i4") for column in columns],
        row_ids=[row_id for part in parts for row_id in part.row_ids or ()] or None,
    )
    return msgspec.msgpack.encode(table)


def unpack_table(data: bytes | memoryview, ids: Sequence[NDArray[np.integer]] | None = None) -> Rows:
    """The rows of a packed table; with no ids unless they are given."""
    table = msgspec.msgpack.decode(data, type=_Packed)
    columns = tuple(
        Tokens(own, np.frombuffer(lengths, "<i4"), np.frombuffer(sequences, "<i4"))
        for own, lengths, sequences in zip(
            ids or [np.empty(0, np.uint8)] * len(table.lengths), table.lengths, table.sequences, strict=True
        )
    )
    rows, lines, numbers = (np.frombuffer(each, "<i8") for each in (table.rows, table.lines, table.numbers))
    return Rows(columns, rows, lines, numbers, np.frombuffer(table.held_out, "?"), table.row_ids)


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    columns = zip(*(part.columns for part in parts), strict=True)
    return unpack_table(pack_table(parts), [np.concatenate([tokens.ids for tokens in column]) for column in columns])
