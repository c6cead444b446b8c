"""`--pack`: rows of at most `--max-length` tokens. Documents are packed a window at a time."""

import bisect
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.core.order import Order
from dasktok.errors import InputError
from dasktok.options import Job
from dasktok.stages.base import Runtime, shards_of
from dasktok.stages.shards import (
    Documents,
    PlacedShard,
    Shard,
    ShardSet,
    TaskRecord,
    fields,
    joined,
    recorded,
    write_shards,
)

# These decide the output, so they change only with the stage's version.
WINDOW_TOKENS = 1 << 22
WINDOW_PACKS = 256  # the last pack of a window is half empty, so a window of long packs grows
MOST_WINDOW_TOKENS = 1 << 24
DOCUMENT_WEIGHT = 16  # in tokens: about what its other fields take in memory


@dataclass(frozen=True)
class Packing:
    length: int
    seed: int | None  # shuffles each window's packs; None cuts the stream in its order

    @property
    def window(self) -> int:
        wanted = min(max(WINDOW_TOKENS, WINDOW_PACKS * self.length), MOST_WINDOW_TOKENS)
        return max(1, wanted // self.length) * self.length

    def weight(self, tokens: Any, documents: Any) -> Any:
        """Weigh documents that are not empty. A position in the stream is the weight of everything before it."""
        return tokens if self.seed is None else tokens + DOCUMENT_WEIGHT * documents

    def usable(self, weight: int) -> int:
        return weight - weight % self.length if self.seed is None else weight


@dataclass(frozen=True)
class Windows:
    """One task's windows, from `start` to `stop` in the stream, and the shards that they lie in."""

    shards: tuple[PlacedShard, ...]
    shards_start: int
    start: int
    stop: int


def pack_windows(packing: Packing, windows: Windows, folder: str, number: int, run_id: str) -> TaskRecord[Changes]:
    def make() -> TaskRecord[Changes]:
        stream, shards, pieces = _Stream(packing, windows), list[Shard](), 0
        for start in range(windows.start, windows.stop, packing.window):
            checkpoint()
            stop = min(start + packing.window, windows.stop)
            documents, places = stream.take(start, stop)
            if packing.seed is None:
                packed = _cut(documents, places - start, stop - start, packing.length)
                pieces += len(packed) - int((places >= start).sum())
            else:
                packed = _fitted(documents, packing.length, packing.seed + start // packing.window)
            shards += write_shards(folder, number, [_without_first_targets(packed)])
        return TaskRecord(name, run_id, Changes(added={"pieces": pieces}), tuple(shards))

    return recorded(folder, name := f"{number:06}", TaskRecord[Changes], make)


class _Stream:
    """Reads the documents of consecutive windows, holding one shard at a time."""

    def __init__(self, packing: Packing, windows: Windows) -> None:
        self._packing, self._shards = packing, iter(windows.shards)
        self._read(windows.shards_start)

    def _read(self, start: int) -> None:
        self._documents = next(self._shards).read()
        sizes = np.diff(self._documents.bounds(0)[1])
        self._filled = np.flatnonzero(sizes)
        self._places = running_total(self._packing.weight(sizes[self._filled], 1), start)

    def take(self, start: int, stop: int) -> tuple[Documents, NDArray[np.int64]]:
        """The documents that begin in the window, with their places. If they will be cut, also one that ends in it."""
        parts, places = [], []
        while True:
            begins, ends = self._places[:-1], self._places[1:]
            own = (ends > start if self._packing.seed is None else begins >= start) & (begins < stop)
            parts.append(self._documents.pick(self._filled[own]))
            places.append(begins[own])
            if ends[-1] >= stop:
                return joined(parts), np.concatenate(places)
            self._read(int(ends[-1]))


def _cut(documents: Documents, begins: NDArray[np.int64], size: int, length: int) -> Documents:
    """Cut a window into rows. `begins` counts from the window's start, and only the first can be negative."""
    edges = np.union1d(np.arange(0, size + 1, length), begins[1:])
    owners = np.searchsorted(begins, edges[:-1], "right") - 1
    pieces = documents.pieces(owners, edges[:-1] - begins[owners], edges[1:] - begins[owners])
    return pieces | {fields.STARTS_PACK: edges[:-1] % length == 0}


def _fitted(documents: Documents, length: int, seed: int) -> Documents:
    """Pack whole documents, then shuffle the packs, which best fit leaves sorted by their longest document."""
    sizes = np.diff(documents.bounds(0)[1])
    longest_first = np.argsort(-sizes, kind="stable")
    packs = np.array(best_fit(sizes[longest_first].tolist(), length), np.int64)
    positions = Order(seed, int(packs.max(initial=0)) + 1).positions(packs)
    order = np.argsort(positions, kind="stable")
    return documents.pick(longest_first[order]) | {fields.STARTS_PACK: np.diff(positions[order], prepend=-1) > 0}


def best_fit(sizes: Sequence[int], length: int) -> list[int]:
    """Assign each size to the pack with the least room that fits it. A tie goes to the oldest pack."""
    rooms: list[tuple[int, int]] = []  # sorted pairs of the room left and the pack
    packs, count = [], 0
    for size in sizes:
        if (at := bisect.bisect_left(rooms, (size, 0))) < len(rooms):
            room, pack = rooms.pop(at)
        else:
            room, pack, count = length, count, count + 1
        if room - size >= sizes[-1]:
            bisect.insort(rooms, (room - size, pack))
        packs.append(pack)
    return packs


def _without_first_targets(packed: Documents) -> Documents:
    """Mask each document's first token, which in a pack would be predicted from the document before it."""
    if fields.mask(0) not in packed.fields:
        return packed
    mask = packed[fields.mask(0)].copy()
    mask[packed.bounds(0)[1][:-1]] = False
    return packed | {fields.mask(0): mask}


@dataclass(frozen=True)
class Pack:
    name: ClassVar[str] = "pack"
    version: ClassVar[int] = 1
    packing: Packing

    @classmethod
    def of(cls, job: Job) -> Self | None:
        how, length = job.lengths.pack, job.lengths.max_length
        return cls(Packing(length, job.selection.seed if how == "fit" else None)) if how and length else None

    @property
    def options(self) -> Mapping[str, Any]:
        return dataclasses.asdict(self.packing)

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        folder, changes, tasks = runtime.folder(self, shards), Changes(), list[Windows]()
        for held_out in (False, True):
            side = [
                placed
                for placed in shards.shards
                if placed.shard.held_out == held_out and placed.shard.extents[0].tokens
            ]
            tokens = sum(placed.shard.extents[0].tokens for placed in side)
            if side and not self.packing.usable(tokens):
                what = "The validation side has" if held_out else "The documents have"
                raise InputError(
                    f"{what} {tokens:,} tokens, too few for one row of --max-length {self.packing.length:,}. "
                    f"{'Raise --validation' if held_out else 'Lower it'}, or use --pack fit."
                )
            tasks += self._tasks(side)
            remainder = tokens - self.packing.usable(tokens)
            changes += Changes({"remainder": _documents_within(side, remainder)}, notes={"remainder_tokens": remainder})
        calls = [(self.packing, windows, folder, number, runtime.id) for number, windows in enumerate(tasks)]
        packed, own = shards_of(runtime.map(self.name, pack_windows, calls), folder)
        empty = Changes({"empty": sum(placed.shard.empty[0] for placed in shards.shards)})
        return dataclasses.replace(shards, shards=packed), changes + own + empty

    def _tasks(self, side: Sequence[PlacedShard]) -> Iterator[Windows]:
        """Make a task for the windows that begin in each shard. It may read on into the next shards."""
        packing = self.packing
        sizes = [
            packing.weight(own.extents[0].tokens, own.extents[0].documents - own.empty[0])
            for own in (placed.shard for placed in side)
        ]
        starts = running_total(sizes)
        end, firsts = packing.usable(int(starts[-1])), (-(-starts // packing.window) * packing.window).tolist()
        for at in range(len(side)):
            start, stop = firsts[at], min(firsts[at + 1], end)
            if start < stop:
                yield Windows(tuple(side[at : int(np.searchsorted(starts, stop))]), int(starts[at]), start, stop)


def _documents_within(side: Sequence[PlacedShard], tokens: int) -> int:
    """How many documents lie wholly within the last so many tokens."""
    count = 0
    for placed in reversed(side):
        if tokens <= 0:
            break
        bounds = placed.read(with_tokens=False).bounds(0)[1]
        count += int(((bounds[:-1] >= bounds[-1] - tokens) & (np.diff(bounds) > 0)).sum())
        tokens -= int(bounds[-1])
    return count
