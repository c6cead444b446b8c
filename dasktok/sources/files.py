"""What `--input` resolves to, and what a file's name suggests about its content."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from dasktok.stores import Entry, redacted

COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
DATA_ENDINGS = (*JSON_ENDINGS, ".parquet", ".pq", ".arrow", *COMPRESSED_ENDINGS)


@dataclass(frozen=True)
class InputFile:
    url: str
    size: int
    version: str  # changes when the content does

    @property
    def name(self) -> str:
        """What messages and the manifest call it."""
        return redacted(self.url)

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


def named_as_data(url: str) -> bool:
    return url.lower().endswith(DATA_ENDINGS)


def named_as_compressed(url: str) -> bool:
    return url.lower().endswith(COMPRESSED_ENDINGS)


def named_as_json(url: str) -> bool:
    name = PurePosixPath(url.lower())
    return (name.stem if named_as_compressed(url) else name.name).endswith(JSON_ENDINGS)
