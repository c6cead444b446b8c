"""Finds each document's earliest twin: the first document that shares a band with it.

Documents are ranked through all files of signatures, and a key is one band of one document. Keys with equal hashes meet
in an external sort. A file sends only the first of its equal keys there, so a million copies weigh no more than a few.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.stages.base import Runtime, subfolder
from dasktok.stages.hashing import MARKS, firsts
from dasktok.stages.near.minhash import MinHash
from dasktok.stages.shards import Blob, Documents, joined, read_piece, read_table, write_blob, write_table
from dasktok.stages.shards.fields import NUMBER, ROW, Field
from dasktok.stages.sort import SortOutput, dealt, external_sort, groups
from dasktok.stores import Piece

KEY = Field("key", "document")  # the document's rank times the number of bands, plus the band's number
TWIN = Field("twin", "document")  # a rank
WORKING_SPACE = 6  # times the size of the signatures


def write_signatures(
    minhash: MinHash, rows: NDArray[np.int64], bands: NDArray[np.void], folder: str, task: int
) -> list[Blob]:
    signatures = np.empty(len(rows), minhash.signature)
    signatures["row"], signatures["bands"] = rows, bands.view("<i8").reshape(-1, minhash.bands)
    starts = range(0, len(rows), minhash.in_a_file)
    return [write_blob(folder, task, ".minhash", [signatures[at : at + starts.step].tobytes()]) for at in starts]


@dataclass(frozen=True, slots=True)
class Signatures:
    """A file of signatures."""

    minhash: MinHash
    piece: Piece
    first: int  # the rank of its first document
    rows_before: int  # the source rows of the references count on after those of the job

    def __len__(self) -> int:
        return self.piece.length // self.minhash.signature.itemsize

    def _read(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.intp]]:
        """Each document's source row, each key's hash, and for each key, the file's first key with that hash."""
        checkpoint()
        signatures = np.frombuffer(read_piece(self.piece), self.minhash.signature)
        hashes = signatures["bands"].ravel()
        places = np.arange(len(hashes))
        return signatures["row"] + self.rows_before, hashes, np.where(hashes, firsts(hashes, hashes, places), places)

    def keys(self) -> Documents:
        (rows, hashes, equal), bands = self._read(), self.minhash.bands
        own = np.flatnonzero((equal == np.arange(len(equal))) & (hashes != 0))
        return Documents({NUMBER: hashes[own], KEY: self.first * bands + own, ROW: rows[own // bands]})

    def twins(self, earlier: Sequence[Piece]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rank and the source row of each document's earliest twin, which may be the document itself.

        `earlier` is what `compared` found for this file.
        """
        (rows, _, equal), bands = self._read(), self.minhash.bands
        ranks, rows = np.repeat(self.first + np.arange(len(rows)), bands), np.repeat(rows, bands)
        for table in map(read_table, earlier):
            ranks[table[NUMBER]], rows[table[NUMBER]] = table[TWIN], table[ROW]
        earliest = equal[np.arange(0, len(equal), bands) + ranks[equal].reshape(-1, bands).argmin(axis=1)]
        return ranks[earliest], rows[earliest]


def compared(
    before: Sequence[Signatures], own: Sequence[Signatures], folder: str, runtime: Runtime
) -> dict[int, list[Piece]]:
    """For each file in `own`, by its first rank, list those of its keys whose hash an earlier file has."""
    files, bands, folder = [*before, *own], own[0].minhash.bands, subfolder(folder, "compare")
    sizes = [WORKING_SPACE * file.piece.length for file in files]
    sources = [functools.partial(_keys, group) for group in groups(files, sizes)]
    starts = [bands * rank for rank in (*(file.first for file in own), own[-1].first + len(own[-1]))]
    records = external_sort(
        "compare", sources, MARKS, functools.partial(_write_later, bands, starts[0]), folder, runtime
    )
    found = dealt("compare", [record.attachments[0].piece(folder) for record in records], starts, folder, runtime)
    return {file.first: found[at] for at, file in enumerate(own)}


def _keys(files: Sequence[Signatures]) -> Documents:
    return joined([file.keys() for file in files])


def _write_later(bands: int, first_own: int, keys: Documents, folder: str, task: int) -> SortOutput:
    earliest = firsts(keys[NUMBER], keys[NUMBER], keys[KEY])
    later = np.flatnonzero((earliest != np.arange(len(keys))) & (keys[KEY] >= first_own))
    twins = earliest[later]
    table = Documents({NUMBER: keys[KEY][later], TWIN: keys[KEY][twins] // bands, ROW: keys[ROW][twins]})
    return SortOutput(attachments=[write_table(folder, task, table)])
