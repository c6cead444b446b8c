"""The files of an input, and how they are cut into partitions, from their names and sizes alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Self

import msgspec

from dasktok.core.ledger import StageCounts
from dasktok.options.input_formats import INPUT_FORMATS
from dasktok.stores import Entry, redacted

COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
# Opening a file takes time however small it is, and every span travels with its task.
MAX_SPANS = 1000
FINER = 6
SMALLEST_FINE = 4_000_000


# An input may have a million files. Structs are several times as fast as dataclasses to make, compare and send.
class InputFile(msgspec.Struct, frozen=True, gc=False):
    url: str
    size: int
    version: str  # changes when the content does
    rows: tuple[int, int] | None = None  # the start and stop of a slice that takes only some of its rows
    options: tuple[tuple[str, str], ...] = ()  # fields of a `ReadOptions`, where its dataset decides them
    origin: str | None = None  # for a staged copy: the original's address. `version` is the original's too
    copy_version: str | None = None

    @property
    def first_row(self) -> int:
        return self.rows[0] if self.rows else 0

    @property
    def name(self) -> str:
        """The file's name in messages and in the manifest. It holds no secret."""
        return redacted(self.origin or self.url)

    @property
    def is_in_memory(self) -> bool:
        """Whether this file stands for a Python object."""
        return self.url.startswith("<")

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry.url, entry.size, entry.version)


@dataclass(frozen=True)
class DatasetOrigin:
    """The Hugging Face dataset that the files belong to. A folder has no commit."""

    name: str
    config: str | None
    split: str
    commit: str | None


@dataclass(frozen=True)
class Source:
    files: tuple[InputFile, ...]  # in reading order
    left_out: tuple[str, ...] = ()  # found in a folder or by a glob, but not taken for data
    dataset: DatasetOrigin | None = None
    in_memory: Any = None  # the driver's handle on an input that is a Python object
    listing: StageCounts | None = None  # of its folders and patterns: the files found, left out by reason, and taken

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def named_as_data(url: str) -> bool:
    return named_as_compressed(url) or format_named(url) is not None


def named_as_compressed(url: str) -> bool:
    return redacted(url).lower().endswith(COMPRESSED_ENDINGS)


def format_named(url: str) -> str | None:
    name = _plain_name(url)
    return next((format for format, facts in INPUT_FORMATS.items() if name.endswith(facts.endings)), None)


def named_as_json_lines(url: str) -> bool:
    return _plain_name(url).endswith((".jsonl", ".ndjson"))


def _plain_name(url: str) -> str:
    name = redacted(url).lower().rpartition("/")[2]
    return name.rpartition(".")[0] if name.endswith(COMPRESSED_ENDINGS) else name


class Span(msgspec.Struct, frozen=True, gc=False):
    """A range of a file's stored bytes. It owns the lines or row groups that start in it."""

    file_index: int
    file: InputFile
    start: int
    stop: int

    @classmethod
    def whole(cls, file: InputFile) -> Self:
        return cls(0, file, 0, file.size)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_whole(self) -> bool:
        return self.size == self.file.size

    @property
    def all_or_nothing(self) -> int:
        """The span's bytes of a file that cannot be cut: all for the first span, and none for the others."""
        return 0 if self.start else self.file.size

    def place(self, first: int, last: int) -> str:
        """Name some of the span's rows in a message. Only the driver knows how many rows come before the span."""
        rows = f"row {first:,}" if first == last else f"rows {first:,} to {last:,}"
        return f"{rows} (from 0){f' after byte {self.start:,}' if self.start else ''} of {self.file.name}"


@dataclass(frozen=True, slots=True)
class Partition:
    """What one task reads."""

    index: int
    spans: tuple[Span, ...]

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


def partition(source: Source, size: int, finer: int = 0) -> list[Partition]:
    """Cover the files, in order, with partitions of at most `size` bytes. A compressed or sliced file is never cut.

    The last `finer` of them are cut again, so that workers run out of work at nearly the same time.
    """
    groups = _grouped((Span(index, file, 0, file.size) for index, file in enumerate(source.files)), size)
    if finer and size // FINER >= SMALLEST_FINE:
        groups[-finer:] = _grouped(chain.from_iterable(groups[-finer:]), size // FINER)
    return [Partition(index, tuple(spans)) for index, spans in enumerate(groups)]


def _grouped(spans: Iterable[Span], size: int) -> list[list[Span]]:
    groups: list[list[Span]] = []
    room = 0
    for span in (part for whole in spans for part in _cut(whole, size)):
        if not groups or span.size > room or len(groups[-1]) == MAX_SPANS:
            groups.append([])
            room = size
        groups[-1].append(span)
        room = max(room - span.size, 0)
    return groups


def _cut(span: Span, size: int) -> Iterator[Span]:
    file = span.file
    count = 1 if span.size <= size or file.rows or named_as_compressed(file.name) else -(-span.size // size)
    for start, stop in pairwise(span.start + span.size * cut // count for cut in range(count + 1)):
        yield Span(span.file_index, file, start, stop)
