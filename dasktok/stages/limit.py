"""The length limits, where tokenizing does not apply them as it goes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dasktok.job import Job
from dasktok.ledger import Changes
from dasktok.row_steps import Limits, splits_late
from dasktok.shards import ShardSet
from dasktok.stages.base import Runtime
from dasktok.stages.mapping import map_shards


@dataclass(frozen=True)
class Limit:
    """Drops and truncates the documents of a merge."""

    name: ClassVar[str] = "limit"
    version: ClassVar[int] = 1
    limits: Limits

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(limits) if job.datasets and (limits := Limits.of(job.lengths)) else None

    @property
    def options(self) -> Mapping[str, Any]:
        return dataclasses.asdict(self.limits)

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        limits = self.limits.before_splitting
        return map_shards(self, limits.apply, shards, run) if limits != Limits() else (shards, Changes())


@dataclass(frozen=True)
class Cut:
    """Splits long documents, after the stages that compare whole ones. So the pieces of a text share its fate."""

    name: ClassVar[str] = "cut"
    version: ClassVar[int] = 1
    most: int

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(job.lengths.max_length) if job.lengths.max_length and splits_late(job) else None

    @property
    def options(self) -> Mapping[str, Any]:
        return {"most": self.most}

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        return map_shards(self, Limits(None, self.most, "split").apply, shards, run)
