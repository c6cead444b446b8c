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
    Blob,
    Documents,
    Pair,
    PlacedShard,
    ShardSet,
    TaskRecord,
    pairs,
    read_pair,
    recorded,
    write_shards,
)
from dasktok.stores import Piece
from dasktok.tokenizers import Recipe
from dasktok.workspace import Identity, Plan, Workspace
from dasktok.workspace.folder import FORMAT_VERSION

T = TypeVar("T")
Change = Callable[[Documents], tuple[Documents, Changes]]
WriteFiles = Callable[[Documents, str, int], Sequence[Blob]]  # it is also given a folder, and its task's number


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
    # A stage may pass its output shards to this function as they are recorded, in order and from the first.
    # If the next stage is the write, it can then start on them at once.
    emit_shards: Callable[[Iterable[PlacedShard]], None] = lambda _: None

    @property
    def id(self) -> str:
        return self.tracker.run_id

    def map(self, name: str, task: Callable[..., T], calls: Sequence[tuple], output: str | None = None) -> list[T]:
        """Call `task` on the cluster with each tuple of arguments, showing progress under `name`.

        If the results are records whose shards are the stage's whole output, `output` is their folder, and they are
        emitted as they come.
        """
        self.tracker.begin(name, len(calls), "tasks")
        results, early = list[Any](), dict[int, T]()
        for at, result in self.executor.calls(name, task, calls):
            early[at] = result
            self.tracker.advance(1)
            while len(results) in early:
                results.append(early.pop(len(results)))
                if output:
                    self.emit_shards(PlacedShard(shard, output) for shard in results[-1].shards)
        return results

    def folder(self, stage: "Stage", shards: ShardSet) -> str:
        """Name the folder for a stage's work on these shards. A rerun with the same of both finds its records there."""
        return self.workspace.stage(chained(f"{FORMAT_VERSION} {shards.fingerprint}", stage))


class Stage(Protocol):
    name: ClassVar[str]
    version: ClassVar[int]  # raise it when the same options begin to give other results

    @property
    def options(self) -> Mapping[str, Any]:
        """Everything that decides the stage's result, besides the shards that it is given.

        If this is empty, the output's fingerprint leaves the stage out, and a rerun cannot tell whether it ran.
        """


def chained(previous: str, stage: Stage) -> str:
    """The fingerprint of what `stage` makes from what has the fingerprint `previous`."""
    return fingerprint(previous, stage.name, stage.version, stage.options)


def subfolder(folder: str, step: object) -> str:
    """Name a folder beside a stage's, for one of its steps."""
    parent, _, name = folder.rpartition("/")
    return f"{parent}/{fingerprint(name, step)[:12]}"


class MiddleStage(Stage, Protocol):
    """A stage from shards to shards. Its class also has `of(job)`, which returns None if the job does not need it.

    It may have `check(first)`, to refuse before any work what it could not do with that first stage's shards.
    """

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        """Return the new shards, and the counts of the documents that were dropped or added."""


class FirstStage(Stage, Protocol):
    """The stage that makes the first shards, by tokenizing text or by loading finished datasets."""

    @property
    def files(self) -> tuple[InputFile, ...]:
        """The files that the stage's tasks read."""

    @property
    def output(self) -> OutputSpec: ...

    @property
    def tokenizer(self) -> tuple[Recipe, bytes]:
        """The recipe and the tokenizer's spec that make the ids."""

    @property
    def identity(self) -> Identity:
        """The identity of the stage's shards. It leaves out the options that only choose among them."""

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

    def run(self, plan: Plan, runtime: Runtime) -> ShardSet: ...

    def check_unchanged(self) -> None:
        """Raise if its input is no longer what it was at the start."""


def map_shards(stage: Stage, change: Change, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
    """Apply `change` to every shard, and number the documents anew. `change` reports what it drops or adds."""
    work = [(change, pair) for pair in pairs(shards.shards)]
    placed, changes = changed_pairs(stage.name, work, runtime.folder(stage, shards), runtime)
    return shards.changed(placed), changes


def changed_pairs(
    name: str,
    work: Sequence[tuple[Change, Pair]],
    folder: str,
    runtime: Runtime,
    renumber: bool = True,
    is_output: bool = False,
) -> tuple[list[PlacedShard], Changes]:
    """Apply to each pair its change. With `is_output`, the new shards are the stage's whole output."""
    calls = [(change, pair, renumber, folder, number, runtime.id) for number, (change, pair) in enumerate(work)]
    records = runtime.map(name, _map_task, calls, folder if is_output else None)
    return shards_of(records, folder, [pair[0].source for _, pair in work])


def shards_of(
    records: Sequence[TaskRecord[Changes]], folder: str, sources: Sequence[int] = ()
) -> tuple[list[PlacedShard], Changes]:
    """The records' shards, and their counts. `sources` has the dataset that each one's documents came from."""
    shards = [
        PlacedShard(shard, folder, source=source)
        for record, source in zip(records, sources or [0] * len(records), strict=True)
        for shard in record.shards
    ]
    return shards, sum((record.stats for record in records), Changes())


def _map_task(change: Change, pair: Pair, renumber: bool, folder: str, number: int, run_id: str) -> TaskRecord[Changes]:
    def make() -> TaskRecord[Changes]:
        documents, changes = change(read_pair(pair))
        return TaskRecord(name, run_id, changes, tuple(write_shards(folder, number, [documents], renumber)))

    return recorded(folder, name := f"{number:06}", TaskRecord[Changes], make)


def files_of_pairs(
    name: str, write: WriteFiles, runs: Sequence[Pair], folder: str, runtime: Runtime, with_tokens: bool = True
) -> list[list[Piece]]:
    """Call `write` on the documents of each pair of shards, and return the files that it wrote for each."""
    calls = [(write, pair, with_tokens, folder, number, runtime.id) for number, pair in enumerate(runs)]
    return [[blob.piece(folder) for blob in record.attachments] for record in runtime.map(name, _files_task, calls)]


def _files_task(
    write: WriteFiles, pair: Pair, with_tokens: bool, folder: str, number: int, run_id: str
) -> TaskRecord[None]:
    def make() -> TaskRecord[None]:
        return TaskRecord(name, run_id, None, attachments=tuple(write(read_pair(pair, with_tokens), folder, number)))

    return recorded(folder, name := f"{number:06}", TaskRecord[None], make)
