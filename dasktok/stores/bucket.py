"""What S3 and GCS have in common: flat names that pass for folders, and objects that are put in one request."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from fsspec.utils import glob_translate

from dasktok.errors import StoreError
from dasktok.stores.base import Bytes, Entry, Missing, Store, cut_short
from dasktok.stores.pieces import Part, Piece, Slice, crc32
from dasktok.stores.retries import retrying
from dasktok.stores.threads import in_parallel
from dasktok.stores.urls import bucket_and_key

_ESCAPED = re.compile(r"\[([*?\[])\]")
_LITERAL_START = re.compile(rf"(?:[^*?\[]|{_ESCAPED.pattern})*")
_STARS_WITHIN_A_NAME = re.compile(r"(?<=[^/*])\*{2,}|\*{2,}(?=[^/*])")


class Taken(StoreError):
    """An exclusive write found an object under its name."""


class Bucket(Store):
    def _head(self, url: str) -> Entry:
        """The object of exactly this name, or `Missing`."""
        raise NotImplementedError

    def _objects(self, prefix: str, page: int = 1000) -> Iterator[Entry]:
        """The objects whose URLs begin with `prefix`, fetched a page at a time."""
        raise NotImplementedError

    def _put(self, url: str, data: bytes | bytearray, exclusive: bool) -> None:
        """One try."""
        raise NotImplementedError

    def stat(self, url: str) -> Entry | None:
        if bucket_and_key(url)[1] and not url.endswith("/"):
            with contextlib.suppress(Missing):
                return self._head(url)
        is_folder = any(self._objects(url.rstrip("/") + "/", page=1)) or not bucket_and_key(url)[1]
        return Entry(url, 0, "", is_folder=True) if is_folder else None

    def list(self, folder: str) -> Sequence[Entry]:
        # Web consoles mark a folder with an empty object whose name ends in a slash.
        files = (entry for entry in self._objects(folder.rstrip("/") + "/") if not entry.url.endswith("/"))
        return sorted(files, key=lambda entry: entry.url)

    def glob(self, pattern: str) -> Sequence[Entry]:
        literal = _LITERAL_START.match(pattern)
        prefix = _ESCAPED.sub(r"\1", literal[0] if literal else "")
        if prefix.count("/") < 3:
            raise StoreError(f"Cannot list {pattern}: a bucket's name cannot be a pattern. Name the bucket in full.")
        wanted = re.compile(glob_translate(_STARS_WITHIN_A_NAME.sub("*", pattern.rstrip("/"))))
        found: dict[str, Entry] = {}
        for entry in self._objects(prefix):
            if not entry.url.endswith("/") and not pattern.endswith("/"):
                found[entry.url] = entry
            folder = entry.url
            while len(folder := folder.rpartition("/")[0]) >= len(prefix) and folder not in found:
                found[folder] = Entry(folder, 0, "", is_folder=True)
        return [found[url] for url in sorted(found) if wanted.match(url)]

    def write(self, url: str, chunks: Iterable[Bytes]) -> Piece:
        # One request, because an upload in parts would stay open if this process were killed.
        data = bytearray()
        for chunk in chunks:
            data += memoryview(chunk)
        self._store(url, data)
        return Piece(url, 0, len(data), crc32(data))

    def _store(self, url: str, data: bytes | bytearray) -> None:
        retrying(f"write {url}", lambda: self._put(url, data, exclusive=False))

    def create(self, url: str, data: bytes) -> bool:
        tries = 0

        def attempt() -> None:
            nonlocal tries
            tries += 1
            self._put(url, data, exclusive=True)

        with contextlib.suppress(Taken):
            retrying(f"write {url}", attempt)
            return True
        with contextlib.suppress(Missing):
            return tries > 1 and self.read(url) == data  # an earlier try got through, and its answer was lost
        return False

    def _gather(self, part: Part) -> tuple[bytearray, tuple[int, ...]]:
        """The part's bytes, and the CRC-32 of each slice."""
        data = bytearray(part.length)

        def fill(placed: tuple[Slice, int]) -> int:
            (each, position), crc = placed, 0
            stop = position + each.length
            for chunk in self.stream(each.url, each.offset, each.offset + each.length):
                data[position : position + len(chunk)] = chunk
                position, crc = position + len(chunk), crc32(chunk, crc)
            if position != stop:
                raise cut_short(each.url, each.offset + each.length)
            return crc

        positions = accumulate((each.length for each in part.slices), initial=0)
        return data, tuple(in_parallel(fill, zip(part.slices, positions, strict=False)))


def no_such_bucket(what: str, url: str) -> StoreError:
    return StoreError(
        f"Cannot {what}: there is no bucket named {bucket_and_key(url)[0]}. Check its name, or create it."
    )


def upload_checksum(data: bytes | bytearray) -> str:
    """MD5 is the one that every provider checks."""
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
