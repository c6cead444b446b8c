"""What every store offers, and all of reading that follows from fetching one range once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, cast

from dasktok.errors import StoreError
from dasktok.stores.pieces import Join, Part, Piece, Receipt, crc32
from dasktok.stores.ranges import RangeFile
from dasktok.stores.retries import Backoff, Transient, retrying
from dasktok.stores.urls import redacted

Bytes = bytes | bytearray | memoryview
View = Callable[[int, int], Bytes]  # (offset, length)
CHUNK = 2 << 20


class Missing(StoreError):
    """An object is not there, or is shorter than it was recorded to be."""


class Denied(StoreError):
    """The store does not accept the credentials, or they do not allow the request."""


def cut_short(url: str, size: int) -> Missing:
    return Missing(f"{redacted(url)} ends before byte {size:,}: it was cut short.")


@dataclass(frozen=True, slots=True)
class Entry:
    """A file as listed. `version` changes whenever its content does."""

    url: str
    size: int
    version: str
    is_folder: bool = False


class Store:
    """Every name is literal, never a pattern, except in `glob`. A store that is only read leaves out the rest."""

    largest_file: int | None = None

    def __init__(self, scheme: str) -> None:
        self.scheme = scheme

    def pinned(self, url: str) -> str:
        """An address for what `url` holds now that will never hold anything else, where the store has such."""
        return url

    def has_latency(self, url: str) -> bool:
        """Whether each request waits for a network."""
        return True

    def stat(self, url: str) -> Entry | None:
        raise NotImplementedError

    def list(self, folder: str) -> Sequence[Entry]:
        """Every file below `folder`, sorted; none if it does not exist."""
        raise NotImplementedError

    def glob(self, pattern: str) -> Sequence[Entry]:
        """The files and folders that match, sorted."""
        raise NotImplementedError

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        """One try at a range that is not empty. Raises `Transient` if another try may get further."""
        raise NotImplementedError

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        """A range of a file; less of it where the file ends sooner."""
        if stop is not None and stop <= start:
            return b""
        # Each try starts afresh, so a file that is being replaced is never read half old and half new.
        return retrying(f"read {redacted(url)}", lambda: b"".join(self._fetch(url, start, stop, CHUNK)))

    def read_exactly(self, url: str, offset: int, length: int) -> bytes:
        data = self.read(url, offset, offset + length)
        if len(data) != length:
            raise cut_short(url, offset + length)
        return data

    def stream(self, url: str, start: int = 0, stop: int | None = None, chunk: int = CHUNK) -> Iterator[bytes]:
        """As `read`, but fetched as it is used. After a fault it goes on from where it was."""
        backoff = Backoff(f"read {redacted(url)}")
        while stop is None or start < stop:
            try:
                for data in self._fetch(url, start, stop, chunk):
                    start += len(data)
                    backoff.reset()
                    yield data
                return
            except Transient as failure:
                backoff.pause(failure)

    def open(self, url: str, size: int) -> IO[bytes]:
        return cast(IO[bytes], RangeFile(lambda offset, length: self.read_exactly(url, offset, length), size))

    def view(self, url: str, size: int) -> View:
        """Random access to a file of known size, at the cost of what is looked at."""
        return lambda offset, length: self.read_exactly(url, offset, length)

    def checksum(self, url: str, start: int = 0, stop: int | None = None) -> tuple[int, int]:
        """The CRC-32 and the length of what a range holds."""
        crc = length = 0
        for data in self.stream(url, start, stop):
            crc, length = crc32(data, crc), length + len(data)
        return crc, length

    def holds(self, piece: Piece) -> bool:
        """Whether the piece is there as it was written."""
        stop = None if piece.whole else piece.offset + piece.length
        try:
            return self.checksum(piece.url, piece.offset, stop) == (piece.crc, piece.length)
        except Missing:
            return False

    def write(self, url: str, chunks: Iterable[Bytes]) -> Piece:
        """Store a file, whole or not at all."""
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

    def abandon_join(self, scratch: str) -> None:
        """Release what an unfinished join holds besides its files. Call it before they are deleted."""

    def _read_only(self, url: str) -> StoreError:
        return StoreError(
            f"Cannot write {redacted(url)}: {self.scheme}:// can only be read. Choose another --output-prefix."
        )
