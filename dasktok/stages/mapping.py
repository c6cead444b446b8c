"""For a stage that works on one shard at a time: it gives a function, and gets tasks, records and resuming."""

from collections.abc import Callable, Sequence

from dasktok.ledger import Changes
from dasktok.shards import Documents, Pair, PlacedShard, Record, ShardSet, pairs, read_pair, recorded, write_shards
from dasktok.stages.base import Runtime, Stage

Change = Callable[[Documents], tuple[Documents, Changes]]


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
