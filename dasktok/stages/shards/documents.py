"""Documents in memory, as flat arrays. Picking and joining work alike for any fields."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Tokens, running_total
from dasktok.formats import Extent
from dasktok.stages.shards.fields import HELD_OUT, ROW, Field, ids, lengths, sequences

JOINED_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Documents:
    """`documents[ids(0)]` is a field's array, and `documents | {field: array}` adds or replaces one."""

    fields: Mapping[Field, NDArray]

    @classmethod
    def of(cls, columns: Sequence[Tokens], others: Mapping[Field, NDArray]) -> Self:
        fields = dict(others)
        for column, own in enumerate(columns):
            fields |= {ids(column): own.ids, lengths(column): own.lengths, sequences(column): own.sequences}
        return cls(fields)

    def __getitem__(self, field: Field) -> NDArray:
        return self.fields[field]

    def __or__(self, more: Mapping[Field, NDArray]) -> "Documents":
        return Documents({**self.fields, **more})

    def __len__(self) -> int:
        return len(self[ROW])

    @property
    def columns(self) -> range:
        return range(sum(field == sequences(field.column) for field in self.fields))

    @property
    def size(self) -> int:
        """About how many bytes of memory the documents take."""
        strings = (values for values in self.fields.values() if values.dtype == object)
        return sum(values.nbytes for values in self.fields.values()) + sum(sum(map(len, own)) for own in strings)

    def extent(self, column: int) -> Extent:
        return Extent(len(self), len(self[lengths(column)]), len(self[ids(column)]))

    def bounds(self, column: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The sequence and the token at which each document begins, and then those at which the last ends."""
        first_sequences = running_total(self[sequences(column)])
        return first_sequences, running_total(self[lengths(column)])[first_sequences]

    def pick(self, places: NDArray[np.integer]) -> "Documents":
        """The documents at these places, in that order."""
        bounds = [self.bounds(column) for column in self.columns]

        def picked(field: Field, values: NDArray) -> NDArray:
            if field.per == "document" or field.column is None:
                return values[places]
            if not len(values):  # such as the tokens of a table that was read without them
                return values
            own = bounds[field.column][field.per == "token"]
            return (_long_runs if field.per == "token" else _short_runs)(values, own[places], own[places + 1])

        return Documents({field: picked(field, values) for field, values in self.fields.items()})

    def pieces(self, places: NDArray[np.integer], starts: NDArray, stops: NDArray) -> "Documents":
        """Cut a piece, from a start to a stop, out of the document at each place. It needs a single column."""
        edges, begins = running_total(self[lengths(0)]), self.bounds(0)[1][places]
        starts, stops = begins + starts, begins + stops
        first = np.searchsorted(edges, starts, "right") - 1
        counts = np.where(stops > starts, np.searchsorted(edges, stops) - first, 0)
        own = _short_runs(np.arange(len(edges)), first, first + counts)
        sizes = np.minimum(edges[own + 1], np.repeat(stops, counts)) - np.maximum(edges[own], np.repeat(starts, counts))

        def cut(field: Field, values: NDArray) -> NDArray:
            if field.per == "token":
                return _long_runs(values, starts, stops)
            return values[own if field.per == "sequence" else places]

        pieces = Documents({field: cut(field, values) for field, values in self.fields.items()})
        return pieces | {lengths(0): sizes.astype(np.int32), sequences(0): counts.astype(np.int32)}

    def sides(self) -> dict[bool, "Documents"]:
        """Separate the held-out documents from the others. A side with no document is left out."""
        present = np.unique(self[HELD_OUT]).tolist()
        return {side: self.pick(np.flatnonzero(self[HELD_OUT] == side)) if present[1:] else self for side in present}


def _short_runs(values: NDArray, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray:
    shifts = np.repeat(starts - running_total(stops - starts)[:-1], stops - starts)
    return values[np.arange(len(shifts)) + shifts]


def _long_runs(values: NDArray, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray:
    """Copies each run whole. An index for every token would take four times the tokens' own memory."""
    breaks = starts[1:] != stops[:-1]  # neighbours are copied as one run
    starts, stops = np.append(starts[:1], starts[1:][breaks]), np.append(stops[:-1][breaks], stops[-1:])
    return np.frombuffer(concatenated(views(values, starts, stops)), values.dtype)


def views(values: NDArray, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Iterator[memoryview]:
    """Yield a view of each range, lazily."""
    return map(np.ascontiguousarray(values).data.__getitem__, map(slice, starts.data, stops.data))


def concatenated(parts: Iterator[bytes | memoryview]) -> bytes:
    """Join bytes in blocks. `join` holds all its parts at once, at some 300 bytes each, which is much for tiny ones."""
    blocks = iter(lambda: list(itertools.islice(parts, JOINED_AT_ONCE)), [])
    return b"".join(map(b"".join, blocks))


def joined(parts: Sequence[Documents]) -> Documents:
    """Concatenate documents, keeping the fields that all have. Those of a finished dataset lack some."""
    if len(parts) == 1:
        return parts[0]
    shared = (field for field in parts[0].fields if all(field in part.fields for part in parts))
    return Documents({field: np.concatenate([part[field] for part in parts]) for field in shared})
