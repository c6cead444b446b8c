"""A local or shared file system."""

import contextlib
import errno
import fcntl
import functools
import glob
import logging
import mmap
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import psutil
from fsspec.implementations.local import LocalFileSystem

from dasktok.errors import StoreError
from dasktok.stores.base import CHUNK, Bytes, Entry, Store, T, View, draft_of
from dasktok.stores.failures import Missing, cut_short, of_system
from dasktok.stores.pieces import Join, Part, Piece, Receipt, crc32, cut_evenly

log = logging.getLogger(__name__)

# Nodes write whole pages back, so parts begin on multiples of this to stay out of each other's pages and stripes.
ALIGNMENT = 1 << 20
LARGEST_PART = 1 << 30
SMALLEST_PART = 32 << 20
SYNCED_BELOW = 64 << 10
_NOT_OFFERED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL)
_LOCAL = LocalFileSystem()
BLOCK = 4096
BUFFER = 2 << 20
SETTLE_SECONDS = 65.0  # NFS keeps sizes and "no such file" answers for up to 60 s
_NETWORKED = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "glusterfs", "afs", "fuse.")
# A mounted bucket uploads a file whole when it is closed, so of several nodes that write into one, only the last
# would count. Its type may be no more than `fuse`, so every FUSE file system is taken for one, except these.
_POSIX_FUSE = ("glusterfs", "ceph", "ceph-fuse", "juicefs", "daos", "fuse-overlayfs", "mergerfs", "gocryptfs")


class Disk(Store):
    largest_request = 1 << 30  # a shard comes in one piece, which then needs no joining

    def _connect(self, signed: bool) -> Any:
        return _LOCAL

    def _try(self, action: str, url: str, call: Callable[[Any], T]) -> T:
        with self._explained(action, url):
            return call(_LOCAL)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        return of_system(what, error)

    def has_latency(self, url: str) -> bool:
        return is_networked(url)

    def stat(self, url: str) -> Entry | None:
        with self._explained("look up", url):
            try:
                status = os.stat(url)  # fsspec's time is a float, which loses nanoseconds
            except (FileNotFoundError, NotADirectoryError):
                return None
        return Entry(url, status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))

    def list(self, folder: str) -> Sequence[Entry]:
        return sorted(self._walk(folder, frozenset()), key=lambda entry: entry.url)

    def _walk(self, folder: str, above: frozenset[str]) -> Iterator[Entry]:
        # Unlike fsspec's walk, this follows links and reports a folder that it cannot read: either would hide rows.
        names, real = [], os.path.realpath(folder)
        with contextlib.suppress(Missing), self._explained("list", folder):
            names = [] if real in above else os.listdir(folder)
        for entry in self._entries(os.path.join(folder, name) for name in names):
            yield from self._walk(entry.url, above | {real}) if entry.is_folder else [entry]

    def _entries(self, paths: Iterable[str]) -> Iterator[Entry]:
        for path in paths:
            if entry := self.stat(path):
                yield entry
            elif os.path.islink(path):
                yield Entry(path, 0, "")  # a broken link is listed, so that reading it fails aloud

    def glob(self, pattern: str) -> Sequence[Entry]:
        return list(self._entries(sorted(glob.iglob(pattern, recursive=True, include_hidden=True))))

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        with self._explained("read", url):
            is_pipe = stat.S_ISFIFO(os.stat(url).st_mode)
        if is_pipe:  # opening one would wait for a writer
            raise StoreError(f"{url} is a pipe, and workers must read their input by ranges. Save it to a file first.")
        with self._explained("read", url), open(url, "rb", 0) as file:  # fsspec's takes longer than a small read
            file.seek(start)
            while data := file.read(min(chunk, CHUNK if stop is None else stop - start)):
                start += len(data)
                yield data

    def read_exactly(self, url: str, offset: int, length: int) -> bytes:
        await_size(url, offset + length)
        return super().read_exactly(url, offset, length)

    def holds(self, piece: Piece) -> bool:
        await_size(piece.url, piece.offset + piece.length)
        return super().holds(piece)

    def open(self, url: str, size: int) -> IO[bytes]:
        with self._explained("read", url):
            return _LOCAL.open(url, "rb")

    def view(self, url: str) -> View:
        import pyarrow  # Python's own mmap keeps its file open, and a dataset may have more files than a process can

        with self._explained("read", url), pyarrow.memory_map(os.fsencode(url)) as file:
            mapped = memoryview(file.read_buffer()).cast("B").toreadonly() if file.size() else memoryview(b"")

        def look(offset: int, length: int) -> Bytes:
            if not 0 <= offset <= offset + length <= len(mapped):
                raise cut_short(url, offset + length)
            return mapped[offset : offset + length]

        return look

    def write(self, url: str, chunks: Iterable[Bytes]) -> Piece:
        with self._drafted(url, chunks) as (draft, piece):
            _rename(draft, url)
        return piece

    def create(self, url: str, data: bytes) -> bool:
        with self._drafted(url, [data]) as (draft, _):
            try:
                os.link(draft, url)
            except FileExistsError:
                return os.stat(draft).st_nlink > 1  # NFS may repeat a request that succeeded
            except OSError as error:
                if error.errno not in _NOT_OFFERED:
                    raise
                # This file system has no hard links: the check and the rename are two steps.
                if os.path.exists(url):
                    return False
                _rename(draft, url)
        return True

    @contextlib.contextmanager
    def _drafted(self, url: str, chunks: Iterable[Bytes]) -> Iterator[tuple[str, Piece]]:
        """Write the data under a temporary name beside `url`, and remove that name when the block ends."""
        draft, crc, length = draft_of(url), 0, 0
        try:
            with self._explained("write", url):
                _LOCAL.makedirs(os.path.dirname(url), exist_ok=True)
                with _LOCAL.open(draft, "wb") as file:
                    for chunk in chunks:
                        crc, length = crc32(chunk, crc), length + file.write(chunk)
                    file.flush()
                    # A big file is work in progress with a checksum, and is usually deleted before the kernel writes
                    # it out. A file server, though, may report a full disk only here.
                    if length < SYNCED_BELOW or is_networked(url):
                        os.fsync(file.fileno())
                yield draft, Piece(url, 0, length, crc)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)

    def prune(self, folder: str) -> None:
        for path, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def probe(self, scratch: str) -> None:
        self.write(scratch, [])
        self._delete(scratch)
        if self.begin_join(scratch, 2, scratch).streamed:
            log.warning(
                "The output's file system may take no writes at an offset from several nodes, as with a mounted "
                "bucket, so each file is joined by one worker. A bucket's own address (s3://, gs://) is faster."
            )
        self._delete(scratch)

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        with self._explained("write", scratch):
            _LOCAL.makedirs(os.path.dirname(scratch), exist_ok=True)
            return Join(target, scratch, size, streamed=is_bucket(scratch) or not _made_for_ranges(scratch, size))

    def cut_join(self, join: Join, pieces: Sequence[Piece]) -> Sequence[Part]:
        share = join.size // 256 // ALIGNMENT * ALIGNMENT
        return list(cut_evenly(pieces, join.size if join.streamed else min(LARGEST_PART, max(SMALLEST_PART, share))))

    def join_part(self, join: Join, part: Part) -> Receipt:
        for each in part.slices:
            await_size(each.url, each.offset + each.length)
        if join.streamed:
            return super().join_part(join, part)
        crcs: list[int] = []
        with self._explained("write", join.handle):
            write_at(join.handle, part.offset, self._chunks(part.slices, crcs), direct=not is_networked(join.handle))
        return Receipt(tuple(crcs), join.handle)

    def seal_join(self, join: Join, receipts: Sequence[Receipt]) -> Join:
        return super().seal_join(join, receipts) if join.streamed else join

    def can_grow(self, scratch: str) -> bool:
        """Whether a file can be written before its size is known, and then get a second name to be published by.

        As in a run, that name is made in another folder and then moved to a third. BeeGFS, for one, refuses this.
        """
        beside = (f"{os.path.dirname(scratch)}/{secrets.token_hex(6)}" for _ in range(2))
        first, second, third = names = [f"{folder}/0.join" for folder in (scratch, *beside)]
        try:
            if self.begin_join(first, 2, first).streamed:
                return False
            self.adopt_join(third, 2, second, first)
            with self._explained("write", third):
                _LOCAL.makedirs(os.path.dirname(third), exist_ok=True)
                _rename(second, third)
        except StoreError:  # a fault of the disk itself will show again in the plain join
            return False
        finally:
            for name in names:
                self._delete(name)
        return True

    def open_growing(self, url: str) -> bool:
        """Create a file for `join_part` to write in, unless it exists. Returns False if it is already linked."""
        with self._explained("write", url):
            _LOCAL.makedirs(os.path.dirname(url), exist_ok=True)
            with open(url, "ab") as file:
                return os.fstat(file.fileno()).st_nlink == 1

    def adopt_join(self, target: str, size: int, scratch: str, grown: str) -> Join:
        """As `begin_join`, from a file that has grown. It keeps its name, so a kill in publishing loses nothing."""
        with self._explained("write", scratch):
            _LOCAL.makedirs(os.path.dirname(scratch), exist_ok=True)
            os.link(grown, scratch)
            if os.path.getsize(scratch) > size:
                os.truncate(scratch, size)
        return Join(target, scratch, size)

    def withdraw(self, url: str, join: Join) -> None:
        with contextlib.suppress(Missing), self._explained("remove", url):
            _rename(url, draft_of(join.handle))

    def commit_join(self, join: Join) -> None:
        with self._explained("publish", join.target):
            _LOCAL.makedirs(os.path.dirname(join.target), exist_ok=True)
            _rename(join.handle, join.target)


def _made_for_ranges(path: str, size: int) -> bool:
    """Make a file of this size, and say whether it can be opened again and written at an offset."""
    try:
        with open(path, "wb") as file:
            file.truncate(size)
        with open(path, "r+b") as file:
            file.seek(size // 2)
            file.write(b"\0"[:size])
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise
        return False
    return True


def _rename(draft: str, url: str) -> None:
    try:
        os.replace(draft, url)  # fsspec's move would fall back on a copy, which can be seen half done
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise
        raise StoreError(
            f"Cannot write {url}: its file system refuses to rename a file ({error.strerror}). If it is a mounted "
            "bucket, give --output-prefix the bucket's own address (s3://, gs://)."
        ) from None


def write_at(path: str, offset: int, chunks: Iterable[bytes], *, direct: bool) -> None:
    """Write into an existing file and sync it. With `direct`, whole blocks bypass the page cache, which is faster."""
    with open(path, "r+b", buffering=0) as file:
        file.seek(offset)
        for data in _buffered(chunks):
            while data:
                written = _write_directly(file.fileno(), data[: len(data) // BLOCK * BLOCK]) if direct else 0
                data = data[written or file.write(data) :]
        os.fsync(file.fileno())


def _buffered(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    buffer = memoryview(mmap.mmap(-1, BUFFER, mmap.MAP_PRIVATE))  # a mapping is aligned, as direct writes need
    filled = 0
    for whole in chunks:
        chunk = memoryview(whole)
        while chunk:
            taken = min(len(chunk), BUFFER - filled)
            buffer[filled : filled + taken], chunk, filled = chunk[:taken], chunk[taken:], filled + taken
            if filled == BUFFER:
                yield buffer
                filled = 0
    yield buffer[:filled]


def _write_directly(descriptor: int, data: memoryview) -> int:
    """Write past the page cache. Returns the bytes written, which is 0 where the system does not offer this."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | getattr(os, "O_DIRECT", 0))
        return os.write(descriptor, data)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)


def await_size(path: str, size: int) -> None:
    """Wait for a network file system to show a file at its recorded size. If it never does, the reader reports it."""
    if _has_size(path, size) or not is_networked(path):
        return
    log.warning("Waiting up to %.0f s for the network file system to show all of %s.", SETTLE_SECONDS, path)
    deadline, pause = time.monotonic() + SETTLE_SECONDS, 0.05
    while not _has_size(path, size) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 2.0)
        with contextlib.suppress(OSError), os.scandir(os.path.dirname(path)) as names:
            next(names, None)  # reading the folder makes the client ask the server about it again


def _has_size(path: str, size: int) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:  # opening asks the server, where a stat may not
            return os.fstat(file.fileno()).st_size >= size
    except FileNotFoundError:
        return False
    except OSError:
        return True  # waiting would not help


def is_networked(path: str) -> bool:
    return _kind(path).startswith(_NETWORKED) or is_bucket(path)


def is_bucket(path: str) -> bool:
    family, _, name = _kind(path).partition(".")
    return family == "fuse" and name not in _POSIX_FUSE


def _kind(path: str) -> str:
    real, kinds = os.path.realpath(path) + "/", _mounts()
    return kinds.get(max((mount for mount in kinds if real.startswith(mount)), key=len, default=""), "")


@functools.cache
def _mounts() -> dict[str, str]:
    return {mount.mountpoint.rstrip("/") + "/": mount.fstype for mount in psutil.disk_partitions(all=True)}
