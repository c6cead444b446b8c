"""Dropping documents by name: each gets a line in `P.dropped.jsonl`, and `--append` goes on knowing its hash."""

import bisect
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.formats.manifest import DROPPED_ENDING, HASHES_ENDING, Input
from dasktok.stages.base import shards_of
from dasktok.stages.hashing import Hashing
from dasktok.stages.lengths import keeping
from dasktok.stages.shards import (
    Blob,
    Documents,
    Shard,
    ShardSet,
    Stored,
    TaskRecord,
    blob_ending,
    fields,
    pieces_named,
    write_blob,
    write_shards,
)


@dataclass(frozen=True)
class SourceRows:
    """Turns a row's number, which counts through a list of input files, into its file and its row there."""

    files: list[tuple[str, int]]  # each one's name, and the first row that was read of it
    starts: list[int]

    @classmethod
    def of(cls, inputs: Sequence[Input]) -> Self:
        starts = running_total([file.rows for file in inputs]).tolist()
        return cls([(file.source, file.first_row) for file in inputs], starts)

    def __getitem__(self, row: int) -> tuple[str, int]:
        at = bisect.bisect_right(self.starts, row) - 1
        name, first = self.files[at]
        return name, first + row - self.starts[at]


@dataclass(frozen=True)
class Dropping:
    """What a task needs in order to drop documents for one reason."""

    reason: str
    sources: Stored[SourceRows]
    hashing: Hashing | None  # if a later `--append` must drop the copies of these documents too

    def write(
        self,
        documents: Documents,
        places: NDArray[np.intp],
        details: Iterable[Mapping[str, Any]],
        folder: str,
        task: int,
        is_copy: NDArray[np.bool_] | None = None,
    ) -> tuple[tuple[Shard, ...], tuple[Blob, ...], Changes]:
        """Write the other documents as shards, and a list of those at `places`, each with its item of `details`.

        The documents that `is_copy` flags are left out too, as duplicates.
        """
        is_copy = np.zeros(len(documents), bool) if is_copy is None else is_copy
        kept, _ = keeping(documents, ~is_copy & ~np.isin(np.arange(len(documents)), places), self.reason)
        changes = Changes() + Changes({"duplicate": int(is_copy.sum()), self.reason: len(places)})
        shards = tuple(write_shards(folder, task, [kept], renumber=True))
        if not len(places):
            return shards, (), changes
        dropped = documents.pick(places)
        ids = dropped.fields.get(fields.ROW_ID, [""] * len(dropped))
        sources = map(self.sources.loaded().__getitem__, dropped[fields.ROW].tolist())
        entries = (
            {"file": file, "row": row, **({"id": row_id} if row_id else {}), "reason": self.reason, **more}
            for (file, row), row_id, more in zip(sources, ids, details, strict=False)
        )
        contents = {DROPPED_ENDING: msgspec.json.Encoder().encode_lines(entries)}
        if self.hashing:
            contents[HASHES_ENDING] = self.hashing.lasting_keys(dropped)
        blobs = tuple(write_blob(folder, task, blob_ending(name), [data]) for name, data in contents.items() if data)
        return shards, blobs, changes


def after_dropping(
    shards: ShardSet, sources: Sequence[int], records: Sequence[TaskRecord[Changes]], folder: str
) -> tuple[ShardSet, Changes]:
    """The set that the tasks' records describe. `sources` has the dataset that each task's documents came from."""
    kept, changes = shards_of(records, folder, sources)
    lists = {
        ending: [*shards.lists.get(ending, ()), *pieces_named(ending, records, folder)]
        for ending in (DROPPED_ENDING, HASHES_ENDING)
    }
    after = dataclasses.replace(shards.changed(kept), lists={**shards.lists, **lists})
    return after, changes
