"""The values that describe a join: a file to be made from pieces of other objects, in parts that run in parallel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from isal.isal_zlib import crc32, crc32_combine

__all__ = ["Join", "Part", "Piece", "Receipt", "Slice", "combined_crc", "crc32", "cut_evenly", "intact", "numbered"]


@dataclass(frozen=True, slots=True)
class Piece:
    """A range of a stored object, and the CRC-32 of that range."""

    url: str
    offset: int
    length: int
    crc: int
    whole: bool = True  # the range is all of the object


@dataclass(frozen=True, slots=True)
class Slice:
    """What one part takes from the join's `piece`-th piece."""

    piece: int
    url: str
    offset: int
    length: int
    whole: bool = False  # the range is all of the object


@dataclass(frozen=True, slots=True)
class Part:
    """One task's share of a join: the bytes from `offset` in the joined file."""

    number: int
    offset: int
    slices: tuple[Slice, ...]

    @property
    def length(self) -> int:
        return sum(each.length for each in self.slices)


@dataclass(frozen=True, slots=True)
class Receipt:
    """A finished part: the CRC-32 of each slice, if its bytes passed through the worker, and the store's tag."""

    crcs: tuple[int, ...] | None
    tag: str = ""


@dataclass(frozen=True, slots=True)
class Join:
    """A file in the making, invisible under its final name until committed. `handle` is the store's own."""

    target: str
    handle: str
    size: int
    tags: tuple[str, ...] = ()
    streamed: bool = False  # one task writes all of it, from its start


def cut_evenly(pieces: Sequence[Piece], part_size: int) -> Iterator[Part]:
    """Parts of exactly `part_size` bytes, but for the last."""
    number, room = 0, part_size
    slices: list[Slice] = []
    for index, piece in enumerate(pieces):
        taken = 0
        while taken < piece.length:
            length = min(room, piece.length - taken)
            slices.append(Slice(index, piece.url, piece.offset + taken, length))
            taken, room = taken + length, room - length
            if not room:
                yield Part(number, number * part_size, tuple(slices))
                number, room, slices = number + 1, part_size, []
    if slices:
        yield Part(number, number * part_size, tuple(slices))


def numbered(groups: Iterable[Sequence[Slice]]) -> list[Part]:
    """One part for each group that is not empty, back to back."""
    parts: list[Part] = []
    for group in filter(None, groups):
        parts.append(Part(len(parts), parts[-1].offset + parts[-1].length if parts else 0, tuple(group)))
    return parts


def intact(pieces: Sequence[Piece], parts: Sequence[Part], receipts: Sequence[Receipt]) -> bool:
    """Whether every piece that was read in full had the checksum that it was written with."""
    seen: dict[int, list[tuple[int, int]]] = {}
    for part, receipt in zip(parts, receipts, strict=True):
        for each, crc in zip(part.slices, receipt.crcs or (), strict=False):
            seen.setdefault(each.piece, []).append((crc, each.length))
    return all(
        combined_crc(runs) == pieces[index].crc
        for index, runs in seen.items()
        if sum(length for _, length in runs) == pieces[index].length
    )


def combined_crc(runs: Iterable[tuple[int, int]]) -> int:
    """The CRC-32 of back-to-back runs of bytes, from each one's (CRC-32, length)."""
    total = 0
    for crc, length in runs:
        total = crc32_combine(total, crc, length)
    return total
