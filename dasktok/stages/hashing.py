"""Hashes of documents' ids, and finding the equal ones among hashes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.stages.shards import Blob, Documents, fields, write_blob
from dasktok.stages.shards.documents import concatenated, views

KEY = np.dtype([("high", "<i8"), ("low", "<i8"), ("place", "<u4"), ("copies", "<u4")])
MARKS = range(-(1 << 63), 1 << 63, 1 << 24)  # which divide hashes evenly, for a sort


@dataclass(frozen=True)
class Hashing:
    dtype: str  # so that a hash does not depend on the format
    keeps_empty: bool  # if not, a row with no tokens is no document, and so no copy of one
    most: int | None = None  # how many tokens of a document are hashed, if the job truncates
    columns: int | None = None  # how many of the first columns are hashed

    @classmethod
    def of(cls, vocab_size: int, keeps_empty: bool, most: int | None = None, columns: int | None = None) -> Self:
        return cls("<u2" if 0 < vocab_size <= 1 << 16 else "<u4", keeps_empty, most, columns)

    def counted(self, documents: Documents) -> NDArray[np.bool_]:
        filled = np.any([documents[fields.sequences(column)] for column in documents.columns[: self.columns]], axis=0)
        return filled | self.keeps_empty

    def write_keys(self, documents: Documents, folder: str, task: int) -> list[Blob]:
        places = np.flatnonzero(self.counted(documents))
        high, low = self.hashes(documents)[places].T
        copies = np.bincount(firsts(high, low, places))
        own = np.flatnonzero(copies)
        keys = np.rec.fromarrays([high[own], low[own], places[own], copies[own]], dtype=KEY)
        return [write_blob(folder, task, ".keys", [keys.tobytes()])]

    def lasting_keys(self, documents: Documents) -> bytes:
        """The keys as a dataset keeps them, with nothing that depends on how the work was cut."""
        high, low = self.hashes(documents)[self.counted(documents)].T
        return np.rec.fromarrays([high, low, 0 * low, 0 * low], dtype=KEY).tobytes()

    def hashes(self, documents: Documents) -> NDArray[np.int64]:
        """The high and the low half of each document's hash."""
        columns = []
        for column in documents.columns[: self.columns]:
            ids, bounds = documents[fields.ids(column)].astype(self.dtype, copy=False), documents.bounds(column)[1]
            stops = np.minimum(bounds[1:], bounds[:-1] + self.most) if self.most else bounds[1:]
            columns.append(map(xxhash.xxh3_128_digest, views(ids, bounds[:-1], stops)))
        rows = map(xxhash.xxh3_128_digest, map(b"".join, zip(*columns, strict=True))) if columns[1:] else columns[0]
        return np.frombuffer(concatenated(rows), "<i8").reshape(-1, 2)


def firsts(high: NDArray[np.int64], low: NDArray[np.int64], ranks: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return, for each hash, the index of the equal hash that has the lowest rank."""
    order = np.argsort(high)
    ties = np.flatnonzero(np.diff(high[order]) == 0)
    tied = order[np.union1d(ties, ties + 1)]
    tied = tied[np.lexsort((ranks[tied], low[tied], high[tied]))]
    is_first = np.append(True, np.diff(high[tied]) | np.diff(low[tied]))[: len(tied)] != 0
    found = np.arange(len(high))
    found[tied] = tied[is_first][np.cumsum(is_first) - 1]
    return found
