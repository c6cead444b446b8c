"""The driver's side. A whole epoch of a dataset is its own shards again under other numbers, so it costs no copy."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.formats.manifest import Merged
from dasktok.job import Job, MixOptions
from dasktok.ledger import Changes
from dasktok.shards import Documents, PlacedShard, ShardSet, numbered_through, pairs, size_of
from dasktok.stages.base import Runtime
from dasktok.stages.mapping import changed_pairs
from dasktok.stages.mix.draws import Draw, find_draw
from dasktok.stages.mix.quotas import quotas
from dasktok.stages.shuffle import Shuffle
from dasktok.tokens import running_total


@dataclass(frozen=True)
class Mix:
    """Loading makes the draw of a dataset that gives less than an epoch, where it can, to copy only what is drawn."""

    name: ClassVar[str] = "mix"
    version: ClassVar[int] = 1
    mix: MixOptions
    seed: int
    names: tuple[str, ...]

    @classmethod
    def of(cls, job: Job) -> Self | None:
        if not (job.datasets and job.mix.is_asked):
            return None
        return cls(job.mix, job.selection.seed, tuple(name.rpartition("/")[2] for name in job.datasets.names))

    @property
    def options(self) -> Mapping[str, Any]:
        return dataclasses.asdict(self)

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        sources = shards.provenance.merged
        sides = [self._training(own, shards, run) for own in shards.by_source()]
        sizes = [shards.before_draw.get(at) or size_of(own) for at, own in enumerate(sides)]
        wanted = quotas(self.mix, [each.dataset for each in sources], [size.tokens for size in sizes])
        copies, shares, changes = list[PlacedShard](), [], Changes()
        for at, (source, own, size, quota) in enumerate(zip(sources, sides, sizes, wanted, strict=True)):
            if at not in shards.before_draw:
                epochs, rest = divmod(quota, max(1, size.tokens))
                folder = run.folder(self, dataclasses.replace(shards, shards=own))
                part, drawn = self._part_of_epoch(source.dataset, own, rest, folder, run) if rest else ([], 0)
                own, more = own * epochs + part, (epochs - 1) * size.documents + drawn
                changes += Changes(added={"repeats": more}) if more > 0 else Changes({"mix": -more})
            got = size_of(own)
            copies += own
            shares.append(
                Merged(source.dataset, source.size, got.documents, got.tokens, quota, got.tokens / (size.tokens or 1))
            )
        listed, total = numbered_through(copies)
        mixed, _ = Shuffle(self.seed).run(dataclasses.replace(shards, shards=listed, numbered=total), run)
        joined = [*mixed.shards, *(each for each in shards.shards if each.shard.held_out)]
        provenance = dataclasses.replace(shards.provenance, merged=tuple(shares))
        return dataclasses.replace(mixed, shards=joined, provenance=provenance), changes

    def _training(self, source: Sequence[PlacedShard], shards: ShardSet, run: Runtime) -> list[PlacedShard]:
        """A source's training shards, each numbered from 0. One that is half of a pair has gaps, and is rewritten."""
        own = [pair for pair in pairs(source) if not pair[0].shard.held_out]
        work = [(_unchanged, pair[:1]) for pair in own if pair[1:]]
        folder = run.folder(self, dataclasses.replace(shards, shards=[pair[0] for _, pair in work], numbered=-1))
        rewritten = iter(changed_pairs(self.name, work, folder, run)[0] if work else ())
        return [next(rewritten) if pair[1:] else pair[0] for pair in own]

    def _part_of_epoch(
        self, dataset: str, shards: Sequence[PlacedShard], tokens: int, folder: str, run: Runtime
    ) -> tuple[list[PlacedShard], int]:
        """The shards, and the number of documents that the draw was to give."""
        parts = [(each.shard.extents[0].documents, functools.partial(_lengths, each)) for each in shards]
        draw = find_draw(self.seed, dataset, parts, tokens, run)
        firsts = running_total([count for count, _ in parts]).tolist()
        work = [(functools.partial(_drawn, draw, first), [each]) for first, each in zip(firsts, shards, strict=False)]
        return changed_pairs(self.name, work, folder, run)[0], draw.stop


def _unchanged(documents: Documents) -> tuple[Documents, Changes]:
    return documents, Changes()


def _lengths(shard: PlacedShard) -> NDArray[np.int64]:
    table = shard.read(with_tokens=False)
    return np.sum([np.diff(table.bounds(column)[1]) for column in table.columns], axis=0)


def _drawn(draw: Draw, first: int, documents: Documents) -> tuple[Documents, Changes]:
    return draw.of(documents, first), Changes()
