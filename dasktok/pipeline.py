"""The flow of a job.

    SLURMCluster -> workers
    input -> bag of partitions -map_partitions-> tokens -to_delayed-> shards -stages-> shards -delayed merge-> files

`clusters/` starts the workers. The two functions below build the Dask graphs, and `Pipeline` runs the stages in order.
Each stage turns one set of shards in the store into another.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.bag as db
from dask.delayed import Delayed

from dasktok.clusters.tasks import delayed_task
from dasktok.formats.manifest import Provenance
from dasktok.options import Job
from dasktok.stages.append import Append
from dasktok.stages.base import FirstStage, Graphs, MiddleStage, Runtime, Stage, chained
from dasktok.stages.count import Count
from dasktok.stages.dedup import Dedup, Holdout
from dasktok.stages.drop_ids import DropIds, MatchIds
from dasktok.stages.limit import Cut, Limit
from dasktok.stages.load.stage import Load
from dasktok.stages.mix import Mix
from dasktok.stages.near.stage import NearDedup
from dasktok.stages.pack import Pack
from dasktok.stages.shards import ShardSet
from dasktok.stages.shuffle import Shuffle
from dasktok.stages.split import Split
from dasktok.stages.tokenize.chunks import Chunk, TokenizeConfig
from dasktok.stages.tokenize.prepare import Loading, Prepared
from dasktok.stages.tokenize.stage import Tokenize
from dasktok.stages.tokenize.task import encode_chunks, store_chunk
from dasktok.stages.write.merge import join_parts
from dasktok.stages.write.mover import moving
from dasktok.stages.write.stage import Write, Written
from dasktok.stores import Join, Part
from dasktok.workspace import Identity, Plan

MIDDLE_STAGES = (MatchIds, Limit, Dedup, NearDedup, DropIds, Split, Holdout, Cut, Mix, Shuffle, Count, Pack)


def tokenize_graph(config: TokenizeConfig, chunks: Sequence[Chunk], *in_memory: db.Bag) -> list[Delayed]:
    """One task for each partition: it reads the rows, encodes them to numpy, and writes shards through fsspec."""
    partitions = db.from_sequence(chunks, partition_size=1)
    tokens = partitions.map_partitions(functools.partial(encode_chunks, config), *in_memory)
    delayed_tokens = tokens.to_delayed(optimize_graph=False)
    return [delayed_task(store_chunk, config, chunk)(own) for chunk, own in zip(chunks, delayed_tokens, strict=True)]


def merge_graph(batches: Sequence[Sequence[tuple[Join, Part]]]) -> list[Delayed]:
    """Each delayed task makes a part of an output file, or a few small ones, from pieces of shards or of the index."""
    return [delayed_task(join_parts, parts)() for parts in batches]


GRAPHS = Graphs(tokenize_graph, merge_graph)


@dataclass(frozen=True)
class Pipeline:
    first: FirstStage
    middle: Sequence[MiddleStage]
    # A build adds to the manifest what it will need to know later.
    annotate: Callable[[Provenance, Runtime], Provenance] = lambda provenance, _: provenance

    @classmethod
    def after(cls, first: Tokenize, job: Job | None = None) -> Self:
        return cls(first, _middle(job or first.prepared.job))

    @property
    def last(self) -> Write:
        return Write(self.first.output)

    @property
    def stages(self) -> list[Stage]:
        return [self.first, *self.middle, self.last]

    @property
    def identity(self) -> Identity:
        """Identify the output. Each stage's fingerprint hashes the previous one, its options and its version."""
        description = dataclasses.replace(self.first.identity.description, options=self.first.recorded_options)
        deciding = [stage for stage in self.stages if stage.options]
        return Identity(functools.reduce(chained, deciding, ""), description, is_in_place=self.first.reads_its_output)

    def check(self) -> None:
        """Refuse now what would fail after all the work."""
        self.first.check_size()
        for stage in self.middle:
            if check := getattr(stage, "check", None):
                check(self.first)

    def _names_after(self, stage: Stage) -> list[str]:
        later = self.stages[self.stages.index(stage) + 1 :]
        return [each.name for each in later if not isinstance(each, Split)]  # which is done while tokenizing

    def run(self, plan: Plan, runtime: Runtime, fingerprint: str) -> tuple[ShardSet, Written]:
        middle = [stage for stage in self.middle if stage != Split(plan.validation)]  # tokenizing has already split
        with moving(self.first.output, f"{plan.id} {fingerprint}", runtime) as mover:
            before_writing = dataclasses.replace(runtime, emit_shards=mover.add) if mover else runtime
            runtime.tracker.ahead = self._names_after(self.first)
            shards = self.first.run(plan, runtime if middle else before_writing)
            for stage in middle:
                runtime.tracker.ahead = self._names_after(stage)
                after, changes = stage.run(shards, before_writing if stage is middle[-1] else runtime)
                if not isinstance(stage, Split):  # only Split may move documents between the sides
                    after.check_sides(stage.name, shards)
                shards = after.with_ledger_entry(stage.name, shards, changes)
            runtime.tracker.ahead = ()
            shards = dataclasses.replace(shards, provenance=self.annotate(shards.provenance, runtime))
            return shards, self.last.run(shards, runtime, fingerprint, mover)


def pipeline_of(job: Job, python_input: Any = None, loading: Loading | None = None) -> Pipeline:
    if not job.datasets:
        return Pipeline.after(Append.of(job, python_input, loading) or Tokenize(Prepared(job, python_input, loading)))
    load = Load(job, job.datasets, next(iter(_middle(job.replace(too_long="drop"))), None))
    load.announce()
    middle = _middle(load.job)
    if holdout := Holdout.of_merge(load):  # before --dedup, so that of two equal documents the held-out one stays
        middle.insert(sum(isinstance(stage, MatchIds | Limit) for stage in middle), holdout)
    return Pipeline(load, middle)


def _middle(job: Job) -> list[MiddleStage]:
    return [stage for kind in MIDDLE_STAGES if (stage := kind.of(job))]
