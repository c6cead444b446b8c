"""Cutting a source into tasks, from the files' names and sizes alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from dasktok.sources.files import InputFile, Source, named_as_compressed

# Opening a file takes time however small it is, and every span travels with its task.
MAX_SPANS = 1000


@dataclass(frozen=True, slots=True)
class Span:
    """A range of a file's stored bytes. It owns the lines or row groups that start in it."""

    file_index: int
    file: InputFile
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_whole(self) -> bool:
        return self.size == self.file.size

    @property
    def all_or_nothing(self) -> int:
        """The bytes that it owns of a file that can only be read from its start."""
        return 0 if self.start else self.file.size


@dataclass(frozen=True, slots=True)
class Partition:
    """What one task reads."""

    index: int
    spans: tuple[Span, ...]

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


def partition(source: Source, size: int) -> list[Partition]:
    """Cover the files, in order, with partitions of at most `size` bytes. A compressed or sliced file is never cut."""
    groups: list[list[Span]] = []
    room = 0
    for file_index, file in enumerate(source.files):
        for span in _cut(file_index, file, size):
            if not groups or span.size > room or len(groups[-1]) == MAX_SPANS:
                groups.append([])
                room = size
            groups[-1].append(span)
            room = max(room - span.size, 0)
    return [Partition(index, tuple(spans)) for index, spans in enumerate(groups)]


def _cut(file_index: int, file: InputFile, size: int) -> Iterator[Span]:
    count = 1 if file.size <= size or file.rows or named_as_compressed(file.name) else -(-file.size // size)
    for start, stop in pairwise(file.size * cut // count for cut in range(count + 1)):
        yield Span(file_index, file, start, stop)
