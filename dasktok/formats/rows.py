"""What several formats share: an index of where each document ends, and files that are made of rows."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.errors import DatasetError
from dasktok.formats.base import Content, Entries, Extent, Format, Vocabulary, existing
from dasktok.stores import Entry, View, store_for

ENDING = ".ends"
CHECKED_AT_ONCE = 1 << 20
INT32 = np.dtype("<i4")


def unsigned_type(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 65_536 else "<u4")


def bounds_of(entries: Entries) -> NDArray[np.int64]:
    return running_total(entries.lengths, entries.start.tokens)[running_total(entries.sequences)]


def packed_ends(entries: Entries) -> bytes:
    return bounds_of(entries)[1:].astype("<u8").tobytes()


class EndsIndex:
    """An index that holds only the token at which each document ends.

    Nothing here states the width of an id. `data` is their type, or a file of bare ids whose size tells it.
    """

    def __init__(self, url: str, view: View, size: int, data: Entry | np.dtype) -> None:
        self.url, self._view = url, view
        if not size or size % 8:
            raise DatasetError(f"{url} is cut short, or lists no document.")
        tokens = int.from_bytes(view(size - 8, 8), "little")
        if isinstance(data, Entry) and (not tokens or data.size not in (2 * tokens, 4 * tokens)):
            raise DatasetError(
                f"{data.url} has {data.size:,} bytes, and {url} calls for {tokens:,} ids of 2 or 4 bytes."
            )
        self.dtype = np.dtype(f"<u{data.size // tokens}") if isinstance(data, Entry) else data
        self.extent = Extent(size // 8, size // 8, tokens)

    @classmethod
    def stored(cls, entry: Entry, data: Entry | np.dtype) -> "EndsIndex":
        return cls(entry.url, store_for(entry.url).view(entry.url), entry.size, data)

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        first = max(0, start - 1)
        ends = np.frombuffer(self._view(8 * first, 8 * (stop - first)), "<i8")
        bounds = ends if start else np.append(0, ends)
        if bounds[0] < 0 or bounds[-1] > self.extent.tokens or (bounds[1:] < bounds[:-1]).any():
            raise DatasetError(f"{self.url}: the ends of documents {start:,} to {stop:,} are out of order.")
        return bounds

    def structure(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        lengths = np.diff(self.bounds(start, stop))
        return lengths[lengths > 0], (lengths > 0).astype(np.int64)

    def checks(self) -> Iterator[Callable[[], None]]:
        for start in range(0, self.extent.documents, CHECKED_AT_ONCE):
            yield functools.partial(self._check, start, min(self.extent.documents, start + CHECKED_AT_ONCE))

    def _check(self, start: int, stop: int) -> None:
        self.bounds(start, stop)


class EndsFormat(Format):
    """A format whose own files do not tell where each document lies, or only when read whole. dasktok adds `.ends`.

    A subclass sets `name` and `data_ending`, and defines `defaults`, `dtype`, `stored_dtype` and `trainer_lines`.
    """

    index_endings = (ENDING,)

    @abc.abstractmethod
    def stored_dtype(self, stem: str) -> np.dtype:
        """Return the type of the ids in a finished file, for reading it back. `dtype` chooses it for writing."""

    def index_sections(self, entries: Entries, dtype: np.dtype) -> Sequence[bytes]:
        return (packed_ends(entries),)

    def index_files(
        self, extent: Extent, dtype: np.dtype, sections: Sequence[Content], tokenizer: str = ""
    ) -> Mapping[str, Content]:
        return {ENDING: sections[0]}

    def open_index(self, stem: str, vocabulary: Vocabulary | None = None) -> EndsIndex:
        return EndsIndex.stored(existing(stem + ENDING), self.stored_dtype(stem))


@dataclass(frozen=True)
class Rows:
    """A run of whole rows."""

    ids: NDArray[np.integer]
    mask: NDArray[np.bool_] | None
    bounds: NDArray[np.int64]  # the token at which each document begins, from 0, then the one at which the last ends
    packs: NDArray[np.int64] | None  # likewise, the document at which each pack begins

    @property
    def row_bounds(self) -> NDArray[np.int64]:
        return self.bounds if self.packs is None else self.bounds[self.packs]


class RowFormat(EndsFormat):
    """A format whose files hold rows.

    They cannot be joined from the shards as they are, so one task encodes each file.
    """

    is_bare = False

    def dtype(self, vocab_size: int) -> np.dtype:
        return INT32

    def stored_dtype(self, stem: str) -> np.dtype:
        return INT32

    @abc.abstractmethod
    def encode(self, runs: Iterable[Rows], write: Callable[[bytes], None]) -> bytes:
        """Write a file, and return what must go before that. The bytes never depend on how the runs are cut."""


def offsets_header(sizes: NDArray[np.int64], gap: int = 0) -> bytes:
    """Return the header of a file of rows.

    MDS and litdata begin alike: uint32 N, then N + 1 uint32, where each row starts and the last ends.
    """
    offsets = 4 * (len(sizes) + 2) + gap + np.cumsum(np.append(0, sizes))
    return np.append(len(sizes), offsets).astype("<u4").tobytes()


def read_offsets(view: View, url: str) -> NDArray[np.int64]:
    count = int.from_bytes(view(0, 4), "little")
    offsets = np.frombuffer(view(4, 4 * (count + 1)), "<u4").astype(np.int64)
    if not count or offsets[0] < 4 * (count + 2) or (np.diff(offsets) <= 0).any():
        raise DatasetError(f"{url} is damaged: the offsets at its start are out of order.")
    return offsets
