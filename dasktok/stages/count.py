"""`--count` as a stage, for jobs in which only tokenizing tells how many documents a row gives.

Other jobs pick their rows beforehand, in `tokenize/chunks.py`, so that they encode no more than they keep.
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dasktok.core.ledger import Changes
from dasktok.formats import FORMATS
from dasktok.options import Job
from dasktok.stages.base import Runtime, changed_pairs
from dasktok.stages.lengths import keeping
from dasktok.stages.shards import Documents, PlacedShard, ShardSet, fields, pairs, size_of
from dasktok.stages.tokenize.row_steps import keeps_rows


@dataclass(frozen=True)
class Count:
    name: ClassVar[str] = "count"
    version: ClassVar[int] = 1
    count: int
    keeps_empty: bool

    @classmethod
    def of(cls, job: Job) -> Self | None:
        count, keeps_empty = job.selection.count, FORMATS[job.output.format].keeps_empty and not job.lengths.pack
        return cls(count, keeps_empty) if count and not keeps_rows(job) else None

    @property
    def options(self) -> Mapping[str, Any]:
        return {"count": self.count}

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        """Only the pair in which the count ends is written again."""
        kept, changes, room = list[PlacedShard](), Changes(), self.count
        for pair in pairs(shards.shards):
            size = sum(
                placed.shard.extents[0].documents - (not self.keeps_empty) * placed.shard.empty[0] for placed in pair
            )
            if size <= room:
                kept += pair
            elif room > 0:
                work = [(functools.partial(self._first, room), pair)]
                first, changes = changed_pairs(self.name, work, runtime.folder(self, shards), runtime, renumber=False)
                kept += first
            else:
                changes += Changes({"count": size_of(pair).documents})
            room -= size
        return dataclasses.replace(shards, shards=kept), changes

    def _first(self, count: int, documents: Documents) -> tuple[Documents, Changes]:
        counted = np.flatnonzero(self.keeps_empty | (documents[fields.sequences(0)] > 0))
        return keeping(documents, np.arange(len(documents)) <= counted[count - 1], "count")
