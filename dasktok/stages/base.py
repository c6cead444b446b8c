"""What a stage is and what it runs with, and a helper for stages that work on one shard at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from dask.delayed import Delayed

from dasktok.clusters.executor import Executor
from dasktok.core.ledger import Changes
from dasktok.core.stored import fingerprint
from dasktok.display.tracker import Tracker
from dasktok.formats.output import OutputSpec
from dasktok.sources import InputFile
from dasktok.stages.shards import (
    Documents,
    Pair,
    PlacedShard,
    Record,
    ShardSet,
    pairs,
    read_pair,
    recorded,
    write_shards,
)
from dasktok.tokenizers import Recipe
from dasktok.workspace import Identity, Plan, Workspace
from dasktok.workspace.folder import FORMAT_VERSION

T = TypeVar("T")
Change = Callable[[Documents], tuple[Documents, Changes]]


class Graphs(NamedTuple):
    """The functions that build the Dask graphs of the first and the last stage. `pipeline.py` defines them."""

    tokenize: Callable[..., list[Delayed]]
    merge: Callable[..., list[Delayed]]


@dataclass(frozen=True)
class Runtime:
    """What a stage runs with."""

    workspace: Workspace
    executor: Executor
    tracker: Tracker
    graphs: Graphs
    # A stage may hand on the shards that it will return, from the very first and in order, as they are recorded.
    # If writing comes next, it then goes on meanwhile.
    hand_on: Callable[[Iterable[PlacedShard]], None] = lambda _: None

    @property
    def id(self) -> str:
        return self.tracker.run_id

    def each(self, name: str, task: Callable[..., T], calls: Sequence[tuple]) -> list[T]:
        """The task's result for each tuple of arguments, shown as a stage of that name."""
        self.tracker.begin(name, len(calls), "tasks")
        return self.executor.call_groups(name, task, [calls], lambda *_: self.tracker.advance(1))[0]

    def folder(self, stage: "Stage", shards: ShardSet) -> str:
        """Where a stage keeps what it makes of these shards. A rerun with the same of both finds its records there."""
        return self.workspace.stage(chained(f"{FORMAT_VERSION} {shards.fingerprint}", stage))


class Stage(Protocol):
    name: ClassVar[str]
    version: ClassVar[int]  # raise it when the same options begin to give other results

    @property
    def options(self) -> Mapping[str, Any]:
        """All that decides its result, besides the shards that it is given."""


def chained(previous: str, stage: Stage) -> str:
    """The fingerprint of what `stage` makes from what has the fingerprint `previous`."""
    return fingerprint(previous, stage.name, stage.version, stage.options)


class MiddleStage(Stage, Protocol):
    """From shards to shards. Its class also has `of(job)`, which gives None for a job that does not ask for it."""

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        """The new shards, and what was dropped or added, as counted where that was done."""


class FirstStage(Stage, Protocol):
    """It makes the first shards: from text by tokenizing, or from finished datasets."""

    @property
    def files(self) -> tuple[InputFile, ...]:
        """Those that its tasks read."""

    @property
    def output(self) -> OutputSpec: ...

    @property
    def tokenizer(self) -> tuple[Recipe, bytes]:
        """How its ids come about: the recipe, and the tokenizer's spec."""

    @property
    def identity(self) -> Identity:
        """Of its shards. It leaves out the options that only choose among them."""

    @property
    def recorded_options(self) -> dict[str, Any]:
        """The job's options, as its manifest will have them."""

    @property
    def reads_its_output(self) -> bool:
        """Whether the output replaces some of its input, so that doing the job twice would give something else."""

    def check_size(self) -> None:
        """Refuse now a token file that the store would refuse after all the work."""

    def plan(self, workers: int) -> Plan: ...

    def adopts(self, plan: Plan) -> bool:
        """Whether it can go on with this plan of an earlier run, which another version may have saved."""

    def most_tasks(self, plan: Plan) -> int: ...

    def run(self, plan: Plan, run: Runtime) -> ShardSet: ...

    def check_unchanged(self) -> None:
        """Raise if its input is no longer what it was at the start."""


def map_shards(stage: Stage, change: Change, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
    """New shards with `change` applied, which reports what it drops or adds. The documents are numbered anew."""
    work = [(change, pair) for pair in pairs(shards.shards)]
    placed, changes = changed_pairs(stage.name, work, run.folder(stage, shards), run)
    return shards.changed(placed), changes


def changed_pairs(
    name: str, work: Sequence[tuple[Change, Pair]], folder: str, run: Runtime, renumber: bool = True
) -> tuple[list[PlacedShard], Changes]:
    calls = [(change, pair, renumber, folder, number, run.id) for number, (change, pair) in enumerate(work)]
    return shards_of_tasks(name, _map_task, calls, folder, run, [pair[0].source for _, pair in work])


def shards_of_tasks(
    name: str,
    task: Callable[..., Record[Changes]],
    calls: Sequence[tuple],
    folder: str,
    run: Runtime,
    sources: Sequence[int] = (),
) -> tuple[list[PlacedShard], Changes]:
    records = run.each(name, task, calls)
    shards = [
        PlacedShard(shard, folder, source=source)
        for record, source in zip(records, sources or [0] * len(records), strict=True)
        for shard in record.shards
    ]
    return shards, sum((record.stats for record in records), Changes())


def _map_task(change: Change, pair: Pair, renumber: bool, folder: str, number: int, run_id: str) -> Record[Changes]:
    def make() -> Record[Changes]:
        documents, changes = change(read_pair(pair))
        return Record(name, run_id, changes, tuple(write_shards(folder, number, [documents], renumber)))

    return recorded(folder, name := f"{number:06}", Record[Changes], make)
