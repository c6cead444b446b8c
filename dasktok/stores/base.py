"""A store on any file system of fsspec, and what S3 and GCS share. Subclasses replace what they can do better."""

import contextlib
import functools
import io
import logging
import operator
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import has_magic
from itertools import accumulate
from typing import IO, Any, TypeVar, cast

import fsspec

from dasktok.core.process import current_heartbeat
from dasktok.errors import DasktokError, StoreError
from dasktok.stores import failures
from dasktok.stores.access import THREADS, Settings, bucket_and_key, in_parallel, redacted, variable
from dasktok.stores.failures import (
    Backoff,
    Denied,
    Missing,
    PastTheEnd,
    Taken,
    Transient,
    Unsupported,
    cut_short,
    retrying,
)
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, crc32, cut_evenly

log = logging.getLogger(__name__)
T = TypeVar("T")
Bytes = bytes | bytearray | memoryview
View = Callable[[int, int], Bytes]  # (offset, length)
CHUNK = 2 << 20
LARGEST_REQUEST = 32 << 20
MKDIR_TRIES = 3
# The lease and the check for a changed input must see what other processes have just done.
UNCACHED = {"skip_instance_cache": True, "use_listings_cache": False}
Window = bytes | bytearray | memoryview
SMALLEST_WINDOW = 64 << 10
LARGEST_WINDOW = 16 << 20
WINDOWS = 6  # Parquet's columns are read side by side
MARK = "dasktok-join"  # in an object's metadata: which join or exclusive write made it
_STARS_WITHIN_A_NAME = re.compile(r"(?<=[^/*])\*{2,}|\*{2,}(?=[^/*])")


@dataclass(frozen=True, slots=True)
class Entry:
    """A file as listed. `version` changes whenever its content does. Fingerprints hold it, so its spelling is fixed."""

    url: str
    size: int
    version: str
    is_folder: bool = False


class Store:
    """Reads, writes and joins the files of one scheme. Every name is literal, except the pattern of `glob`."""

    largest_file: int | None = None
    largest_request = LARGEST_REQUEST
    _denial_advice = "Check its credentials in storage_options or in fsspec's configuration."

    def __init__(self, settings: Settings, host: str = "") -> None:
        self.scheme, self._settings, self._host = settings.scheme, settings, host
        self._systems: dict[tuple[int, bool], Any] = {}
        self._has_answered, self._lock = False, threading.RLock()

    def _file_system(self, signed: bool = True) -> Any:
        """Return fsspec's file system. Each process has its own, as a fork must not share connections."""
        with self._lock:
            if (key := (os.getpid(), signed)) not in self._systems:
                self._systems[key] = self._connect(signed)
            return self._systems[key]

    def _connect(self, signed: bool) -> Any:
        if ":" in self._host.rpartition("@")[0]:
            raise StoreError(f"A password in a {self.scheme}:// address would be saved. Give it in storage_options.")
        options = self._settings.options | {"skip_instance_cache": True}
        try:
            return fsspec.url_to_fs(f"{self.scheme}://{self._host}", **options)[0]
        except (ValueError, ImportError, TypeError) as error:
            advice = f"If that is an S3-compatible store, set {variable(self.scheme, 'ENDPOINT_URL')}."
            raise StoreError(f"Cannot open {self.scheme}:// addresses: {error}. {advice}") from None

    def _try(self, action: str, url: str, call: Callable[[Any], T]) -> T:
        """One try of `call` on the file system. Raises `Transient` if another may get further."""
        with self._explained(action, url):
            fs = self._file_system()
            with contextlib.nullcontext() if fs.async_impl else self._lock:  # SFTP's client is not for several threads
                fs.dircache.clear()  # an old listing hides other processes' files; SFTP refuses the option for that
                return call(fs)

    def _ask(self, action: str, url: str, call: Callable[[Any], T]) -> T:
        return retrying(f"{action} {redacted(url)}", lambda: self._try(action, url, call))

    @contextlib.contextmanager
    def _explained(self, action: str, url: str) -> Iterator[None]:
        try:
            # A request has a time limit of its own, and a disk has none.
            with contextlib.nullcontext() if self.scheme == "file" else current_heartbeat().waiting():
                yield
            self._has_answered = True
        except (DasktokError, Transient):
            raise
        except Exception as error:
            if failure := self._failure(f"{action} {redacted(url)}", url, error):
                if isinstance(failure, Denied) and (withheld := self._settings.withheld):
                    failure = Denied(
                        f"{failure} The driver's {', '.join(withheld)} did not reach this worker, because no secret is "
                        "sent to a cluster without TLS. Give the workers their own, or use a tls:// cluster."
                    )
                raise failure from None
            raise

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        if status := getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None):
            self._has_answered = True
            return failures.of_status(what, status, str(status), self._denial_advice)
        return failures.of_connection(what, error, self._has_answered) or failures.of_system(what, error)

    def pinned(self, url: str) -> str:
        """An address for what `url` holds now that will never hold anything else, where the store has such."""
        return url

    def has_latency(self, url: str) -> bool:
        """Whether each request waits for a network."""
        return True

    def stat(self, url: str) -> Entry | None:
        with contextlib.suppress(Missing):
            return self._listed("look up", url, lambda fs: {url: fs.info(url)})[0]
        return None

    def list(self, folder: str) -> Sequence[Entry]:
        """Every file below `folder`, sorted; none if it does not exist."""
        with contextlib.suppress(Missing):
            return self._listed("list", folder, lambda fs: fs.find(folder, detail=True))
        return []

    def glob(self, pattern: str) -> Sequence[Entry]:
        """The files and folders that match, sorted."""
        return self._listed("list", pattern, lambda fs: fs.glob(pattern, detail=True))

    def _listed(self, action: str, url: str, call: Callable[[Any], Mapping[str, Any]]) -> Sequence[Entry]:
        entries, found, fs = [], self._ask(action, url, call), self._file_system()
        root = url.rstrip("/").removesuffix(fs._strip_protocol(url).strip("/"))  # fsspec's names lack the host
        for info in found.values():
            name = root + info["name"].lstrip("/") if root.endswith("/") else fs.unstrip_protocol(info["name"])
            entries.append(Entry(name, info.get("size") or 0, self._version(info), info["type"] == "directory"))
        return sorted(entries, key=lambda entry: entry.url)

    def _version(self, info: Mapping[str, Any]) -> str:
        return str(next((info[key] for key in ("blob_id", "ETag", "mtime") if info.get(key)), ""))

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        """One try at a range that is not empty. Requests grow, so that a reader who stops early wastes little."""
        step = min(2 * chunk, LARGEST_REQUEST)
        with contextlib.suppress(PastTheEnd):
            while start != stop:
                end = start + step if stop is None else min(start + step, stop)
                data = self._try("read", url, operator.methodcaller("cat_file", url, start=start, end=end))
                yield from (data[offset : offset + chunk] for offset in range(0, len(data), chunk))
                if len(data) < end - start:
                    return
                start, step = end, min(2 * step, LARGEST_REQUEST)

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        """A range of a file; less of it where the file ends sooner."""
        if stop is not None and stop <= start:
            return b""
        # Each try starts afresh, so a file that is being replaced is never read half old and half new.
        return retrying(f"read {redacted(url)}", lambda: b"".join(self._fetch(url, start, stop, self.largest_request)))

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
                    current_heartbeat().beat()
                    yield data
                return
            except Transient as failure:
                backoff.pause(failure)

    def open(self, url: str, size: int) -> IO[bytes]:
        return cast(IO[bytes], RangeFile(functools.partial(self.read_exactly, url), size))

    def view(self, url: str) -> View:
        """Random access to a file, at the cost of what is looked at."""
        return functools.partial(self.read_exactly, url)

    def checksum(self, url: str, start: int = 0, stop: int | None = None) -> tuple[int, int]:
        """The CRC-32 and the length of what a range holds."""
        crc = length = 0
        for data in self.stream(url, start, stop):
            crc, length = crc32(data, crc), length + len(data)
        return crc, length

    def holds(self, piece: Piece) -> bool:
        """Whether the piece is there as it was written."""
        stop = None if piece.whole else piece.offset + piece.length
        with contextlib.suppress(Missing):
            return self.checksum(piece.url, piece.offset, stop) == (piece.crc, piece.length)
        return False

    def write(self, url: str, chunks: Iterable[Bytes]) -> Piece:
        """Store a file, whole or not at all."""
        data = b"".join(chunks)
        self._store(url, data)
        return Piece(url, 0, len(data), crc32(data))

    def _store(self, url: str, data: bytes | bytearray) -> None:
        draft = draft_of(url)
        self._ask("write", url, lambda fs: _fill(fs, draft, [data]))
        self._ask("write", url, lambda fs: _rename(fs, draft, url))

    def create(self, url: str, data: bytes) -> bool:
        """As `write`, but only if there is no such file; says whether this call made it."""
        with self._lock:
            if is_new := not self.stat(url):
                self._store(url, data)
        return is_new

    def delete(self, urls: Iterable[str]) -> None:
        """Remove files; those already gone are no error."""
        urls = list(urls)
        in_parallel(self._delete, urls, THREADS if urls[THREADS:] or any(map(self.has_latency, urls[:1])) else 1)

    def _delete(self, url: str) -> None:
        with contextlib.suppress(Missing):
            self._ask("delete", url, lambda fs: fs.rm_file(fs._strip_protocol(url)))  # SFTP takes no address

    def prune(self, folder: str) -> None:
        """Remove `folder` and the folders below it, where they are empty and the store has folders at all."""
        with contextlib.suppress(StoreError):
            for path, _, _ in self._ask("list", folder, lambda fs: list(fs.walk(folder, topdown=False))):
                with contextlib.suppress(StoreError):
                    self._ask("delete", path, lambda fs, path=path: fs.ls(path) or fs.rmdir(path))  # type: ignore[misc]

    def probe(self, scratch: str) -> None:
        """Try what a run needs of its output, and warn of what is lacking. It may use the name `scratch`."""
        self._store(scratch, b"probe")
        self._delete(scratch)
        log.warning("On %s://, each file is joined by one worker, which is slow for a big one.", self.scheme)

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        """Start a file of `size` bytes. Names that begin with `scratch` are this join's to use."""
        return Join(target, scratch, size, streamed=True)

    def cut_join(self, join: Join, pieces: Sequence[Piece]) -> Sequence[Part]:
        return list(cut_evenly(pieces, join.size))

    def join_part(self, join: Join, part: Part) -> Receipt:
        """Write one part of a join. Parts run on workers, in any order, and a part may run twice."""
        draft = draft_of(join.handle)

        def attempt() -> Receipt:
            crcs: list[int] = []
            with self._explained("write", join.target):  # on a connection of its own, as it is held for long
                _fill(self._connect(signed=True), draft, self._chunks(part.slices, crcs))
            return Receipt(tuple(crcs), draft)

        return retrying(f"write {join.target}", attempt)

    def _chunks(self, slices: Iterable[Slice], crcs: Any) -> Iterator[bytes]:
        """The bytes of the slices. The CRC-32 of each is appended to `crcs`."""
        for each in slices:
            crc = length = 0
            for data in self.stream(each.url, each.offset, each.offset + each.length):
                crc, length = crc32(data, crc), length + len(data)
                yield data
            if length != each.length:
                raise cut_short(each.url, each.offset + each.length)
            crcs.append(crc)

    def seal_join(self, join: Join, receipts: Sequence[Receipt]) -> Join:
        """Finish a join, but do not yet show the file under its final name."""
        if not receipts:
            self._store(join.handle, b"")
        return Join(join.target, receipts[0].tag if receipts else join.handle, join.size)

    def commit_join(self, join: Join) -> None:
        """Show the file under its final name, in one step."""
        self._ask("publish", join.target, lambda fs: _make_folder(fs, join.target))
        self._ask("publish", join.target, lambda fs: _rename(fs, join.handle, join.target))

    def withdraw(self, url: str, join: Join) -> None:
        """Remove a published file. On a disk, this does nothing once the work folder of `join` is gone."""
        self.delete([url])

    def abandon_join(self, scratch: str) -> None:
        """Release what an unfinished join holds besides its files. Call it before they are deleted."""


def draft_of(url: str) -> str:
    return f"{url}.{secrets.token_hex(4)}.tmp"


def _make_folder(fs: Any, url: str) -> None:
    for _ in range(MKDIR_TRIES):  # not every system lets two workers make one folder at once; opening has the last word
        with contextlib.suppress(OSError):
            fs.makedirs(fs._parent(url), exist_ok=True)
            break


def _fill(fs: Any, url: str, chunks: Iterable[Bytes]) -> None:
    _make_folder(fs, url)
    with fs.open(url, "wb") as file:
        for chunk in chunks:
            file.write(chunk)


def _rename(fs: Any, old: str, new: str) -> None:
    if type(fs).mv is fsspec.AbstractFileSystem.mv:  # which would take the names for patterns
        fs.cp_file(old, new)
        fs.rm_file(old)
    else:
        fs.mv(old, new)


class RangeFile(io.RawIOBase):
    """A remote file as a seekable one. It fetches little after a jump, and twice as much each time reading goes on.

    fsspec's `open` has one block size. With its default, one 20 MB column of a 60 MB Parquet file took 53 MB. With
    smaller blocks, long reads take many requests, and each lookup in a dataset still fetches a whole block.
    """

    def __init__(self, fetch: Callable[[int, int], Window], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._windows: dict[int, Window] = {}  # by their offsets, the oldest first

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._size, self._position + size)
        chunks = []
        while self._position < stop:
            start, window = self._window(stop - self._position)
            chunks.append(window[self._position - start : stop - start])
            self._position += len(chunks[-1])
        return b"".join(chunks)

    def _window(self, wanted: int) -> tuple[int, Window]:
        position, ahead = self._position, SMALLEST_WINDOW
        for start, window in self._windows.items():
            if start <= position < start + len(window):
                return start, window
        for start, window in list(self._windows.items()):
            if start + len(window) == position:
                ahead = min(LARGEST_WINDOW, 2 * len(self._windows.pop(start)))
        if len(self._windows) == WINDOWS:
            del self._windows[next(iter(self._windows))]
        self._windows[position] = self._fetch(position, min(max(wanted, ahead), self._size - position))
        return position, self._windows[position]


class Bucket(Store):
    """What S3 and GCS share: objects that are put in one request, conditional writes, and public buckets."""

    largest_file: int | None = 5 << 40

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._has_account: bool | None = None
        self._signs_reads: dict[str, bool] = {}  # by bucket, where the first choice was denied
        self._unconditional: set[str] = set()  # buckets that the probe found to have no conditional put

    def _finds_account(self) -> bool:
        """Whether credentials are set up. It asks no metadata service, which takes seconds outside the cloud."""
        raise NotImplementedError

    def _head(self, url: str) -> tuple[Entry, str | None]:
        """Look up the object of exactly this name. Returns its entry and its mark, or raises `Missing`."""
        raise NotImplementedError

    def _has_objects(self, prefix: str) -> bool:
        """Whether any object's address begins with `prefix`. It takes one request."""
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
        # Not `info`: in gcsfs it adds a listing to every lookup, and in s3fs it takes `a/` for the object `a`.
        if bucket_and_key(url)[1] and not url.endswith("/"):
            with contextlib.suppress(Missing):
                return self._head(url)[0]
        is_folder = self._has_objects(url.rstrip("/") + "/") or not bucket_and_key(url)[1]
        return Entry(url, 0, "", is_folder=True) if is_folder else None

    def list(self, folder: str) -> Sequence[Entry]:
        return [entry for entry in super().list(folder.rstrip("/")) if entry.url != folder.rstrip("/")]

    def glob(self, pattern: str) -> Sequence[Entry]:
        if has_magic(bucket_and_key(pattern)[0]):
            raise StoreError(f"Cannot list {pattern}: a bucket's name cannot be a pattern. Name the bucket in full.")
        return super().glob(_STARS_WITHIN_A_NAME.sub("*", pattern))  # as on a disk; fsspec refuses `a**`

    def _listed(self, action: str, url: str, call: Callable[[Any], Mapping[str, Any]]) -> Sequence[Entry]:
        # Web consoles mark a folder with an empty object whose name ends in a slash.
        return [entry for entry in super()._listed(action, url, call) if not entry.url.endswith("/")]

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
        """Download a part. Returns its bytes, and the CRC-32 of each slice."""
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
