"""On a disk, each token file grows while the shards are still being made, and what is in it is deleted from them.

A shard's place is known once those before it are recorded. So the merge is over when the last shard is, and the ids
never lie there twice. A bucket cannot do this, as the parts of an unfinished upload cannot be read back.
`merge.py` could join these files too, but would need twice the output's space at the peak, where this needs 1.2 times.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from dasktok.core.stored import fingerprint
from dasktok.formats import Extent, RowFormat
from dasktok.formats.output import OutputSpec
from dasktok.stages.base import Runtime
from dasktok.stages.shards import Damaged, PlacedShard, fields
from dasktok.stages.shards.shard import current_locations, note_move
from dasktok.stages.write.index import MOST_FILES, FileAssigner, Segment
from dasktok.stages.write.merge import join_part
from dasktok.stores import Disk, Join, Part, Piece, Receipt, Slice, ThreadPool, combined_crc
from dasktok.stores.disk import ALIGNMENT, LARGEST_PART, SMALLEST_PART


@dataclass(slots=True)
class _Move:
    """One file of a shard, on its way to one or more token files."""

    source: Piece
    bytes_left: int
    ranges: list["_Range"] = field(default_factory=list)


@dataclass(slots=True)
class _Range:
    """What one token file gets of a move."""

    move: _Move
    file: "_File"
    number: int  # among the file's pieces
    runs: list[tuple[int, int, int]] = field(default_factory=list)  # the offset, CRC-32 and length of what is written


@dataclass
class _File:
    url: str
    cut: int  # where the next part begins
    size: int
    pieces: list[Piece] = field(default_factory=list)
    waiting: collections.deque[tuple[Slice, _Range | None]] = field(default_factory=collections.deque)  # None: in place
    is_open: bool = False


@contextlib.contextmanager
def moving(output: OutputSpec, key: str, runtime: Runtime) -> Iterator["Mover | None"]:
    """Yield a mover, or None if the format or store cannot use one. Runs with one `key` place shards alike."""
    store = runtime.workspace.store
    if (
        isinstance(output.format, RowFormat)
        or not isinstance(store, Disk)
        or not store.can_grow(runtime.workspace.scratch())
    ):
        yield None
        return
    with ThreadPool(8) as pool, contextlib.closing(Mover(output, key, runtime, store, pool)) as mover:
        yield mover


class Mover:
    def __init__(self, output: OutputSpec, key: str, runtime: Runtime, store: Disk, pool: ThreadPool) -> None:
        self._output, self._key, self._runtime, self._store, self._pool = output, key, runtime, store, pool
        self._assigners = [
            FileAssigner(output, *each) for each in itertools.product(output.splits, range(len(output.columns)))
        ]
        self._fields = [(fields.ids, output.format.data_ending, output.dtype.itemsize)]
        self._fields += [(fields.mask, ending, 1) for ending in output.format.mask_endings if output.masked]
        self._files: dict[str, _File] = {}
        self._tasks = runtime.executor.in_background("merge", join_part)
        self._notes: collections.deque[Future[None]] = collections.deque()
        self._added: list[str] = []
        self._bytes_cut = self._bytes_in_flight = 0
        self._is_shown = False

    def add(self, shards: Iterable[PlacedShard]) -> None:
        """Start to move the next shards of the output."""
        for shard in shards:
            if self._assigners[0].tokens > (self._output.tokens_per_file or float("inf")) * MOST_FILES // 2:
                return  # the layout will refuse so many files, and only then is the total known
            self._added.append(shard.shard.table.name)
            for assigner in self._assigners:
                assigned = [(stem, segment) for stem, segment in assigner.assign(shard) if segment.extent.tokens]
                for kind, ending, width in self._fields if assigned else ():
                    shares = [(self._file(stem, ending), segment) for stem, segment in assigned]
                    self._place(shard.piece(kind(assigner.column)), shares, width)

    def finish(self, shards: Sequence[PlacedShard]) -> dict[str, list[Piece]]:
        """Move the remaining shards. Returns the pieces of each token file, by its name."""
        assert self._added == [placed.shard.table.name for placed in shards[: len(self._added)]]
        rest, self._is_shown = shards[len(self._added) :], True
        left = sum(blob.size for placed in rest for blob in placed.shard.tokens) + self._bytes_in_flight
        self._runtime.tracker.begin("merge", left + sum(file.size - file.cut for file in self._files.values()), "bytes")
        for shard in rest:
            self.add([shard])
            self._tasks.wait(most_left=self._tasks.most_in_flight)
        for file in self._files.values():
            self._cut(file, file.size)
        self._tasks.wait()
        while self._notes:
            self._notes.popleft().result()
        return {name: file.pieces for name, file in self._files.items()}

    def close(self) -> None:
        self._tasks.close()

    def _file(self, stem: str, ending: str) -> _File:
        if (name := stem + ending) not in self._files:
            format = self._output.format
            start = len(format.header(Extent(), self._output.dtype)) if ending == format.data_ending else 0
            self._files[name] = _File(self._runtime.workspace.growing(fingerprint(self._key, name)), start, start)
        return self._files[name]

    def _place(self, source: Piece, shares: Sequence[tuple[_File, Segment]], width: int) -> None:
        found, move = current_locations(source), _Move(source, source.length)
        wanted = [(file.url, file.size, segment.extent.tokens * width) for file, segment in shares]
        in_place = [(each.url, each.offset, each.length) for each in found] == wanted
        for number, ((file, segment), place) in enumerate(zip(shares, wanted, strict=True)):
            if not in_place and any(each.url == file.url for each in found):
                raise self._given_up(file, "A shard was made again with other tokens.")
            own = None if in_place else _Range(move, file, len(file.pieces))
            move.ranges += [own] if own else []
            file.pieces.append(found[number] if in_place else Piece(*place, 0, whole=False))
            file.waiting += ((each, own) for each in _slices(found, segment.skipped.tokens * width, place[2]))
            file.size += place[2]
        # Bigger parts keep the scheduler ahead, and those in flight must stay a small share of the output.
        least = min(LARGEST_PART, max(SMALLEST_PART, self._bytes_cut // (16 * self._tasks.most_in_flight)))
        for file, _ in shares[:-1]:
            self._cut(file, file.size)
        if (file := shares[-1][0]).size - file.cut >= least:
            self._cut(file, file.size // ALIGNMENT * ALIGNMENT)
        if in_place:
            self._notes.append(self._pool.submit(self._store.delete, [source.url]))  # a kill may have left it

    def _cut(self, file: _File, stop: int) -> None:
        """Start a task that writes everything waiting before the offset `stop`."""
        start, taken = file.cut, []
        while file.cut < stop:
            each, own = file.waiting.popleft()
            if (room := stop - file.cut) < each.length:
                file.waiting.appendleft((Slice(0, each.url, each.offset + room, each.length - room), own))
                each = Slice(0, each.url, each.offset, room)
            taken.append((each, own))
            file.cut += each.length
        self._bytes_cut += stop - start
        if not any(own for _, own in taken):
            self._advance(stop - start)
            return
        if not file.is_open and not self._store.open_growing(file.url):
            raise self._given_up(file, "A token file must change after it was shown.")
        file.is_open, part = True, Part(0, start, tuple(each for each, _ in taken))
        self._bytes_in_flight += part.length
        ranges = [own for _, own in taken]
        self._tasks.add((Join(file.url, file.url, stop), part), lambda receipt: self._written(part, ranges, receipt))

    def _written(self, part: Part, ranges: Sequence[_Range | None], receipt: Receipt) -> None:
        self._bytes_in_flight -= part.length
        self._advance(part.length)
        offsets = itertools.accumulate((slice_.length for slice_ in part.slices), initial=part.offset)
        for each, own, crc, offset in zip(part.slices, ranges, receipt.crcs or (), offsets, strict=False):
            if own:
                own.runs.append((offset, crc, each.length))
                own.move.bytes_left -= each.length
                if not own.move.bytes_left:
                    self._arrived(own.move)
        while self._notes and self._notes[0].done():
            self._notes.popleft().result()

    def _arrived(self, move: _Move) -> None:
        places = []
        for own in move.ranges:
            piece, crc = own.file.pieces[own.number], combined_crc(run[1:] for run in sorted(own.runs))
            places.append(Piece(piece.url, piece.offset, piece.length, crc, whole=False))
            own.file.pieces[own.number] = places[-1]
        move.ranges.clear()
        if combined_crc((place.crc, place.length) for place in places) != move.source.crc:
            raise Damaged(f"{move.source.url} does not match its checksum.")
        self._notes.append(self._pool.submit(note_move, move.source, places))

    def _advance(self, length: int) -> None:
        if self._is_shown:
            self._runtime.tracker.advance(length)

    def _given_up(self, file: _File, why: str) -> Damaged:
        """Delete a file that cannot be written without spoiling a shard or a published file. Its shards are redone."""
        self._store.delete([file.url])
        return Damaged(why)


def _slices(pieces: Sequence[Piece], start: int, length: int) -> Iterator[Slice]:
    """Yield the slices for a range of bytes, counted through the pieces."""
    for piece in pieces:
        if (taken := min(length, piece.length - start)) > 0:
            yield Slice(0, piece.url, piece.offset + start, taken)
            length -= taken
        start = max(0, start - piece.length)
