"""The files of an input, and the formats that their endings name."""

from dataclasses import dataclass
from typing import Any, Self

from dasktok.core.ledger import StageCounts
from dasktok.stores import Entry, redacted

COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
FORMAT_ENDINGS = {
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather"),
    "csv": (".csv", ".tsv"),
    "text": (".txt", ".text", ".md"),
}


@dataclass(frozen=True, slots=True)
class InputFile:
    url: str
    size: int
    version: str  # changes when the content does
    rows: tuple[int, int] | None = None  # the start and stop of a slice that takes only some of its rows
    options: tuple[tuple[str, str], ...] = ()  # fields of a `Reading`, where its dataset decides them
    origin: str | None = None  # for a staged copy: the original's address. `version` is the original's too
    copy_version: str | None = None

    @property
    def first_row(self) -> int:
        return self.rows[0] if self.rows else 0

    @property
    def name(self) -> str:
        """What messages and the manifest call it."""
        return redacted(self.origin or self.url)

    @property
    def is_in_memory(self) -> bool:
        """Whether it stands for a Python object."""
        return self.url.startswith("<")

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
    return next((format for format, endings in FORMAT_ENDINGS.items() if name.endswith(endings)), None)


def named_as_json_lines(url: str) -> bool:
    return _plain_name(url).endswith((".jsonl", ".ndjson"))


def _plain_name(url: str) -> str:
    name = redacted(url).lower().rpartition("/")[2]
    return name.rpartition(".")[0] if named_as_compressed(url) else name
