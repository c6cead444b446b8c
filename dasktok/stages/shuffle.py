"""`--shuffle`: a sort of the documents by their place in a pseudo-random order."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dasktok.core.ledger import Changes
from dasktok.core.order import Order
from dasktok.options import Job
from dasktok.stages.base import Runtime
from dasktok.stages.shards import Documents, ShardSet
from dasktok.stages.shards.fields import NUMBER
from dasktok.stages.sort import sorted_shards


@dataclass(frozen=True)
class Shuffle:
    name: ClassVar[str] = "shuffle"
    version: ClassVar[int] = 1
    seed: int

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(job.selection.seed) if job.selection.shuffle and not job.mix.is_asked else None  # a mix does its own

    @property
    def options(self) -> Mapping[str, Any]:
        return {"seed": self.seed}

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        order = Order(self.seed, shards.numbered)
        marks = range((shards.drawn or order.total) + 1)
        placed = sorted_shards(
            self.name, shards.shards, _Positions(order), marks, runtime.folder(self, shards), runtime
        )
        return dataclasses.replace(shards, shards=placed), Changes()


@dataclass(frozen=True)
class _Positions:
    order: Order

    def __call__(self, documents: Documents) -> Documents:
        return documents | {NUMBER: self.order.positions(documents[NUMBER])}
