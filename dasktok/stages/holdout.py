"""No document is on both sides: a training document whose ids equal those of a held-out one is held out too.

Equal texts of one run get the same side anyway. This finds the rest: texts that the tokenizer cannot tell apart or that
were truncated to the same start, and the datasets of a merge that held out different texts.
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dasktok.core.ledger import Changes
from dasktok.options import Job
from dasktok.stages.base import FirstStage, Runtime, changed_pairs
from dasktok.stages.dedup import Hashing, holding_out, keys_of, later_keys
from dasktok.stages.load.stage import Load
from dasktok.stages.references import Making, check_comparable, truncation_of
from dasktok.stages.shards import ShardSet, pairs


@dataclass(frozen=True)
class Holdout:
    name: ClassVar[str] = "holdout"
    version: ClassVar[int] = 1
    unlike: tuple[Making, ...] = ()  # the datasets of a merge, if they were not split in the same way

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """After `--dedup`, no two documents are equal."""
        selection = job.selection
        return cls() if selection.validation and not (selection.dedup or selection.dedup_against) else None

    @classmethod
    def of_merge(cls, load: Load) -> Self | None:
        """Pieces and packs of datasets that were split alike stay where the texts that they came from were put."""
        datasets = tuple(map(Making.of, load.survey.members))
        if not load.survey.is_split_alike:
            return cls(datasets)
        is_whole = not load.keeps_packs and not any(each.has_pieces for each in datasets)
        may_meet = datasets[1:] or truncation_of(load.job.recorded())
        return cls() if load.output.validation and is_whole and may_meet else None

    @property
    def options(self) -> Mapping[str, Any]:
        return {"unlike": True} if self.unlike else {}

    def check(self, first: FirstStage) -> None:
        if self.unlike:
            check_comparable(self.unlike, None, "this merge of datasets with different --validation")

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        folder, runs = run.folder(self, shards), pairs(shards.shards)
        hashing = Hashing.of(shards.provenance.recipe["vocab_size"], keeps_empty=False, columns=1)
        held_out = [[each] for each in shards.shards if each.shard.held_out]
        training = [at for at, pair in enumerate(runs) if not pair[0].shard.held_out]
        if not (held_out and training):
            return shards, Changes()
        keys = keys_of([*held_out, *(runs[at][:1] for at in training)], hashing, folder, run)
        theirs, own = keys[: len(held_out)], keys[len(held_out) :]
        later, _ = later_keys({"valid": theirs}, own, folder, run, within=False)
        work = [
            (functools.partial(holding_out, hashing, own[at], later[at]), runs[training[at]]) for at in sorted(later)
        ]
        placed, changes = changed_pairs(self.name, work, folder, run, renumber=False) if work else ([], Changes())
        for at, pair in zip(sorted(later), pairs(placed), strict=True):
            runs[training[at]] = pair
        return dataclasses.replace(shards, shards=[each for pair in runs for each in pair]), changes
