"""What S3 and GCS have in common: flat names that pass for folders, objects put in one request, public buckets."""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from fsspec.utils import glob_translate

from dasktok.errors import StoreError
from dasktok.stores.access import Settings
from dasktok.stores.base import Entry, Store, T
from dasktok.stores.failures import Denied, Missing, Taken, Unsupported
from dasktok.stores.pieces import Part, Slice
from dasktok.stores.threads import in_parallel
from dasktok.stores.urls import bucket_and_key

MARK = "dasktok-join"  # in an object's metadata: which join or exclusive write made it
_ESCAPED = re.compile(r"\[([*?\[])\]")
_LITERAL_START = re.compile(rf"(?:[^*?\[]|{_ESCAPED.pattern})*")
_STARS_WITHIN_A_NAME = re.compile(r"(?<=[^/*])\*{2,}|\*{2,}(?=[^/*])")


class Bucket(Store):
    largest_file: int | None = 5 << 40

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._has_account: bool | None = None
        self._signs_reads: dict[str, bool] = {}  # by bucket, where the first choice was denied
        self._unconditional: set[str] = set()  # buckets that the probe found to have no conditional put

    def _finds_account(self) -> bool:
        """Whether there are credentials short of asking a metadata service, which off the cloud takes seconds."""
        raise NotImplementedError

    def _head(self, url: str) -> tuple[Entry, str | None]:
        """The object of exactly this name and its mark, or `Missing`."""
        raise NotImplementedError

    def _objects(self, prefix: str, page: int = 1000) -> Iterator[Entry]:
        """The objects whose URLs begin with `prefix`. Unlike `find`, it repeats only the page that fails."""
        raise NotImplementedError

    def _store(self, url: str, data: bytes | bytearray, mark: str | None = None) -> None:
        """In one request, as an upload in parts would outlive a killed process. With a mark, it is exclusive."""
        raise NotImplementedError

    def _try(self, action: str, url: str, call: Callable[[Any], T]) -> T:
        """A read that is denied is tried the other way: anonymously, or with the machine's role."""
        bucket, is_read, denials = bucket_and_key(url)[0], action in ("read", "look up", "list"), {}
        if (has_account := self._has_account) is None:
            with self._lock, self._explained(action, url):
                has_account = self._has_account = self._finds_account()
            self._has_answered = False
        first = self._signs_reads.get(bucket, has_account) if is_read else True
        for signed in (first, not first) if is_read or not has_account else (True,):
            try:
                with self._explained(action, url):
                    return call(self._file_system(signed))
            except Denied as denial:
                denials[signed] = denial
                if is_read:
                    self._signs_reads[bucket] = not signed
        self._systems, self._has_account = {}, None  # so that a new login is picked up
        self._signs_reads.pop(bucket, None)
        raise denials[True]

    def stat(self, url: str) -> Entry | None:
        if bucket_and_key(url)[1] and not url.endswith("/"):
            with contextlib.suppress(Missing):
                return self._head(url)[0]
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

    def create(self, url: str, data: bytes) -> bool:
        if bucket_and_key(url)[0] in self._unconditional:
            return super().create(url, data)
        try:
            self._store(url, data, mark := secrets.token_hex(8))
        except Unsupported:
            return super().create(url, data)
        except Taken:
            with contextlib.suppress(Missing):
                return self._head(url)[1] == mark  # an earlier try got through, and its answer was lost
            return False
        return True

    def prune(self, folder: str) -> None:
        """A bucket has no folders."""

    def probe(self, scratch: str) -> None:
        with contextlib.suppress(Taken):
            with contextlib.suppress(Unsupported):
                for mark in ("first", "second"):
                    self._store(scratch, b"probe", mark)
            self._unconditional.add(bucket_and_key(scratch)[0])
        self.delete([scratch])

    def _gather(self, part: Part) -> tuple[bytearray, tuple[int, ...]]:
        """The part's bytes, and the CRC-32 of each slice."""
        data = bytearray(part.length)

        def fill(placed: tuple[Slice, int]) -> int:
            each, position = placed
            crcs: list[int] = []
            for chunk in self._chunks([each], crcs):
                data[position : position + len(chunk)] = chunk
                position += len(chunk)
            return crcs[0]

        positions = accumulate((each.length for each in part.slices), initial=0)
        return data, tuple(in_parallel(fill, zip(part.slices, positions, strict=False)))


def no_such_bucket(what: str, url: str) -> StoreError:
    return StoreError(
        f"Cannot {what}: there is no bucket named {bucket_and_key(url)[0]}. Check its name, or create it."
    )


def upload_seconds(data: bytes | bytearray) -> float:
    """aiohttp has no time-out for a peer that stops taking bytes, so an upload as a whole gets one."""
    return 150 + len(data) / 100e3
