"""The driver's side. Each side's documents are cut into windows by their place in the stream, never by their shards."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dasktok.errors import InputError
from dasktok.job import Job
from dasktok.ledger import Changes
from dasktok.shards import PlacedShard, ShardSet
from dasktok.stages.base import Runtime
from dasktok.stages.mapping import shards_of_tasks
from dasktok.stages.pack.windows import Packing, Windows, pack_windows
from dasktok.tokens import running_total


@dataclass(frozen=True)
class Pack:
    name: ClassVar[str] = "pack"
    version: ClassVar[int] = 1
    packing: Packing

    @classmethod
    def of(cls, job: Job) -> Self | None:
        how, length = job.lengths.pack, job.lengths.max_length
        return cls(Packing(length, job.selection.seed if how == "fit" else None)) if how and length else None

    @property
    def options(self) -> Mapping[str, Any]:
        return dataclasses.asdict(self.packing)

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        folder, changes, tasks = run.folder(self, shards), Changes(), list[Windows]()
        for held_out in (False, True):
            side = [each for each in shards.shards if each.shard.held_out == held_out and each.shard.extents[0].tokens]
            tokens = sum(each.shard.extents[0].tokens for each in side)
            if side and not self.packing.usable(tokens):
                what = "The validation side has" if held_out else "The documents have"
                raise InputError(
                    f"{what} {tokens:,} tokens, too few for one row of --max-length {self.packing.length:,}. "
                    f"{'Raise --validation' if held_out else 'Lower it'}, or use --pack fit."
                )
            tasks += self._tasks(side)
            remainder = tokens - self.packing.usable(tokens)
            changes += Changes({"remainder": _documents_within(side, remainder)}, notes={"remainder_tokens": remainder})
        calls = [(self.packing, windows, folder, number, run.id) for number, windows in enumerate(tasks)]
        packed, own = shards_of_tasks(self.name, pack_windows, calls, folder, run)
        empty = Changes({"empty": sum(each.shard.empty[0] for each in shards.shards)})
        return dataclasses.replace(shards, shards=packed), changes + own + empty

    def _tasks(self, side: Sequence[PlacedShard]) -> Iterator[Windows]:
        """A shard's task makes the windows that begin in it, and so reads on into the next shards."""
        packing = self.packing
        sizes = [
            packing.weight(own.extents[0].tokens, own.extents[0].documents - own.empty[0])
            for own in (each.shard for each in side)
        ]
        starts = running_total(sizes)
        end, firsts = packing.usable(int(starts[-1])), (-(-starts // packing.window) * packing.window).tolist()
        for at in range(len(side)):
            start, stop = firsts[at], min(firsts[at + 1], end)
            if start < stop:
                yield Windows(tuple(side[at : int(np.searchsorted(starts, stop))]), int(starts[at]), start, stop)


def _documents_within(side: Sequence[PlacedShard], tokens: int) -> int:
    """How many documents lie wholly within the last so many tokens."""
    count = 0
    for placed in reversed(side):
        if tokens <= 0:
            break
        bounds = placed.read(with_tokens=False).bounds(0)[1]
        count += int(((bounds[:-1] >= bounds[-1] - tokens) & (np.diff(bounds) > 0)).sum())
        tokens -= int(bounds[-1])
    return count
