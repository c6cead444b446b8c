"""The length limits as stages, for where tokenizing cannot apply them as it goes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dasktok.core.ledger import Changes
from dasktok.options import Job
from dasktok.stages.base import Runtime, map_shards
from dasktok.stages.lengths import Limits, splits_late
from dasktok.stages.shards import ShardSet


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

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        limits = self.limits.before_splitting
        return map_shards(self, limits.apply, shards, runtime) if limits != Limits() else (shards, Changes())


@dataclass(frozen=True)
class Cut:
    """Splits long documents after the stages that compare whole ones, so that a text's pieces stay on one side."""

    name: ClassVar[str] = "cut"
    version: ClassVar[int] = 1
    most: int

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """A mix splits its documents itself, once it has drawn them."""
        is_needed = splits_late(job) and not job.mix.is_asked
        return cls(job.lengths.max_length) if job.lengths.max_length and is_needed else None

    @property
    def options(self) -> Mapping[str, Any]:
        return {"most": self.most}

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        return map_shards(self, Limits(None, self.most, "split").apply, shards, runtime)
