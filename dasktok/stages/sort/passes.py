"""The driver's side of the sort, whose fan-in is bounded.

The first pass sorts each source into a run. Each further pass narrows a run's range of keys by the fan, until all that
is left of a range fits one task, which finishes it. A pass reads and writes each byte once, and deletes what it has
read as it goes, so the runs together are never much bigger than the data.
"""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from dasktok.ledger import Changes
from dasktok.shards import Documents, PlacedShard, Record, sound_record
from dasktok.stages.base import Runtime
from dasktok.stages.sort.runs import (
    Band,
    Blocks,
    Finish,
    Source,
    bands,
    finish_range,
    read_shards,
    write_in_order,
    write_run,
)

T = TypeVar("T")
GROUP_BYTES = 56 << 20  # what one task holds, twice over
MOST_FAN = 64


def sorted_shards(
    name: str,
    shards: Sequence[PlacedShard],
    keyed: Callable[[Documents], Documents],
    marks: Sequence[int],
    folder: str,
    run: Runtime,
    renumber: bool = False,
) -> list[PlacedShard]:
    """In the order of the NUMBER that `keyed` gives each document. They are handed on as they come."""
    sizes = [2 * each.shard.table.size + sum(blob.size for blob in each.shard.tokens) for each in shards]
    sources = [functools.partial(read_shards, group, keyed) for group in groups(shards, sizes)]
    placed: list[PlacedShard] = []
    for record in external_sort(name, sources, marks, functools.partial(write_in_order, renumber), folder, run):
        placed += (own := [PlacedShard(shard, folder) for shard in record.shards])
        run.hand_on(own)
    return placed


def groups(items: Sequence[T], sizes: Sequence[int]) -> Iterator[list[T]]:
    """As many neighbours as one task can hold."""
    group: list[T] = []
    room = 0
    for item, size in zip(items, sizes, strict=True):
        if group and size > room:
            yield group
            group = []
        room = (room if group else GROUP_BYTES) - size
        group.append(item)
    yield group


class _Write(NamedTuple):
    """The arguments of `write_run`."""

    source: Source
    bounds: Sequence[int]
    name: str


def external_sort(
    name: str, sources: Sequence[Source], marks: Sequence[int], finish: Finish, folder: str, run: Runtime
) -> Iterator[Record[Changes]]:
    """The records of `finish`, by ascending keys. `marks` are keys with about as much data between each two."""
    store, (passes, last) = run.workspace.store, _plan_passes(marks, sources, folder)
    checks = [(folder, f"{number:06}", Record[Changes]) for number in range(len(last))]
    (records,) = run.executor.call_groups(name, sound_record, [checks if store.list(f"{folder}/records") else []])
    done = {number: record for number, record in enumerate(records) if record}
    finals = [(source, finish, folder, number, run.id) for number, source in enumerate(last) if number not in done]

    # From the last pass back: a run is written if a task that is left to do reads a file of it that is not there.
    there, left = {entry.url for entry in store.list(f"{folder}/runs")}, list[list[_Write]]()
    readers = collections.Counter[Band]()
    for writes in reversed(passes):
        after: Sequence[tuple] = left[0] if left else finals
        wanted = collections.Counter(call[0].band for call in after)
        readers += wanted
        lacking = {own for band in wanted for own, url in zip(band.runs, band.urls, strict=True) if url not in there}
        left.insert(0, [each for each in writes if each.name in lacking])

    def results(function: Any, calls: Sequence[tuple]) -> Generator[tuple[int, Any], None, None]:
        for position, result in run.executor.calls(name, function, calls):
            if isinstance(source := calls[position][0], Blocks):
                readers[source.band] -= 1
                store.delete(() if readers[source.band] else source.band.urls)
            run.tracker.advance(1)
            yield position, result

    run.tracker.begin(name, sum(map(len, left)) + len(finals), "tasks")
    for writes in left:
        collections.deque(results(write_run, writes), maxlen=0)
    with contextlib.closing(results(finish_range, finals)) as finished:
        for number in range(len(last)):
            while number not in done:
                position, record = next(finished)
                done[finals[position][3]] = record
            yield done.pop(number)


@dataclass(frozen=True)
class _Range:
    """The keys between its first mark and its last, and for each task of a pass, what it reads of them."""

    marks: Sequence[int]
    sources: Sequence[Source]

    def parts(self, fan: int) -> list[Sequence[int]]:
        cuts = [(len(self.marks) - 1) * number // fan for number in range(fan + 1)]
        return [self.marks[start : stop + 1] for start, stop in itertools.pairwise(cuts)]


def _plan_passes(
    marks: Sequence[int], sources: Sequence[Source], folder: str
) -> tuple[list[list[_Write]], list[Source]]:
    """Each pass's calls of `write_run`, and what each of the last tasks reads."""
    count = next(count for count in itertools.count() if MOST_FAN**count >= len(sources))
    fan = next(fan for fan in itertools.count(1) if fan**count >= len(sources))
    if count == 1:  # the data is a few tasks' worth, so what they have in hand would be a large share of the space
        fan = min(MOST_FAN, 3 * fan)
    passes, ranges = [], [_Range(marks, sources)]
    for number in range(count):
        calls, ranges = _next_pass(ranges, fan, f"{folder}/runs/{number}")
        passes.append(calls)
    return passes, [each.sources[0] for each in ranges]


def _next_pass(ranges: Sequence[_Range], fan: int, name: str) -> tuple[list[_Write], list[_Range]]:
    """The calls that write a pass's runs, and the narrower ranges that those runs serve."""
    calls: list[_Write] = []
    narrower = []
    for each in ranges:
        parts = each.parts(fan)
        bounds = [part[0] for part in parts[1:]]
        runs = [f"{name}-{len(calls) + number}" for number in range(len(each.sources))]
        calls += [_Write(source, bounds, own) for source, own in zip(each.sources, runs, strict=True)]
        count = math.ceil(len(runs) / fan)
        bundles = [tuple(runs[number::count]) for number in range(count)]
        for blocks in bands(fan):
            narrower += [_Range(parts[at], [Blocks(Band(own, blocks), at) for own in bundles]) for at in blocks]
    return calls, narrower
