"""Reading through fsspec, which serves any scheme, and the interface that a store adds to be written to."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import fsspec

from dasktok.errors import StoreError
from dasktok.stores.pieces import Join, Part, Piece, Receipt, crc32

Bytes = bytes | bytearray | memoryview
View = Callable[[int, int], Bytes]  # (offset, length)
CHUNK = 2 << 20


class Missing(StoreError):
    """An object is not there, or is shorter than it was recorded to be."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A file as listed. `version` changes whenever its content does."""

    url: str
    size: int
    version: str
    is_folder: bool = False


class Store:
    """A store that can be read. Every name is literal, never a pattern, except in `glob`."""

    def __init__(self, fs: fsspec.AbstractFileSystem, scheme: str) -> None:
        self.fs = fs
        self.scheme = scheme

    @classmethod
    def for_protocol(cls, scheme: str) -> "Store":
        try:
            return cls(fsspec.filesystem(scheme), scheme)
        except (ValueError, ImportError) as error:
            raise StoreError(f"Cannot open {scheme}:// addresses: {error}.") from None

    @contextlib.contextmanager
    def explained(self, action: str, url: str) -> Iterator[None]:
        """Turns the file system's errors into ones that name the file."""
        try:
            yield
        except FileNotFoundError:
            raise Missing(f"Cannot {action} {url}: it does not exist.") from None
        except OSError as error:
            raise StoreError(f"Cannot {action} {url}: {error.strerror or error}.{self.advice(error)}") from None

    def advice(self, error: OSError) -> str:
        return ""

    def entry(self, info: Mapping[str, Any]) -> Entry:
        version = next((info[key] for key in ("blob_id", "ETag", "mtime") if info.get(key)), "")
        url = self.fs.unstrip_protocol(info["name"])
        return Entry(url, info.get("size") or 0, str(version), info["type"] == "directory")

    def stat(self, url: str) -> Entry | None:
        with contextlib.suppress(Missing), self.explained("look up", url):
            return self.entry(self.fs.info(url))
        return None

    def list(self, folder: str) -> Sequence[Entry]:
        """Every file below `folder`, sorted; none if it does not exist."""
        with contextlib.suppress(Missing), self.explained("list", folder):
            return sorted(map(self.entry, self.fs.find(folder, detail=True).values()), key=lambda entry: entry.url)
        return []

    def glob(self, pattern: str) -> Sequence[Entry]:
        with self.explained("list", pattern):
            return sorted(map(self.entry, self.fs.glob(pattern, detail=True).values()), key=lambda entry: entry.url)

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        """A range of a file; less of it where the file ends sooner."""
        if stop is not None and stop <= start:
            return b""
        with self.explained("read", url):
            return self.fs.cat_file(url, start=start or None, end=stop)

    def read_exactly(self, url: str, offset: int, length: int) -> bytes:
        data = self.read(url, offset, offset + length)
        if len(data) != length:
            raise Missing(f"{url} ends before byte {offset + length:,}: it was cut short.")
        return data

    def stream(self, url: str, start: int = 0, stop: int | None = None, chunk: int = CHUNK) -> Iterator[bytes]:
        with self.explained("read", url), self.fs.open(url, "rb") as file:
            file.seek(start)
            while data := file.read(chunk if stop is None else max(0, min(chunk, stop - start))):
                start += len(data)
                yield data

    def open(self, url: str, size: int) -> IO[bytes]:
        with self.explained("read", url):
            return self.fs.open(url, "rb")

    def view(self, url: str, size: int) -> View:
        """Random access to a file of known size, at the cost of what is looked at."""
        return lambda offset, length: self.read_exactly(url, offset, length)

    def checksum(self, url: str, start: int = 0, stop: int | None = None) -> tuple[int, int]:
        """The CRC-32 and the length of what a range holds."""
        crc = length = 0
        for data in self.stream(url, start, stop):
            crc, length = crc32(data, crc), length + len(data)
        return crc, length

    def write(self, url: str, chunks: Iterable[Bytes]) -> Piece:
        """Store a file durably, whole or not at all."""
        raise self._read_only(url)

    def create(self, url: str, data: bytes) -> bool:
        """As `write`, but only if there is no such file; says whether this call made it."""
        raise self._read_only(url)

    def delete(self, urls: Iterable[str]) -> None:
        """Remove files; those already gone are no error."""
        raise self._read_only(next(iter(urls)))

    def prune(self, folder: str) -> None:
        """Remove `folder` and the folders below it, where they are empty and the store has folders at all."""

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        """Start a file of `size` bytes. Names that begin with `scratch` are this join's to use."""
        raise self._read_only(target)

    def cut_join(self, pieces: Sequence[Piece]) -> Sequence[Part]:
        raise NotImplementedError

    def join_part(self, join: Join, part: Part) -> Receipt:
        """Runs on a worker, in any order, and may run twice."""
        raise NotImplementedError

    def seal_join(self, join: Join, receipts: Sequence[Receipt]) -> Join:
        """Do all that is left short of showing the file."""
        return join

    def commit_join(self, join: Join) -> None:
        """Show the file under its final name, in one step."""
        raise NotImplementedError

    def _read_only(self, url: str) -> StoreError:
        return StoreError(f"Cannot write {url}: {self.scheme}:// can only be read. Choose another --output-prefix.")
