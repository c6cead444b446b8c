"""A local or shared file system."""

import contextlib
import errno
import glob
import mmap
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from dasktok.errors import StoreError
from dasktok.stores.base import Bytes, Entry, Missing, Store, View, cut_short
from dasktok.stores.direct import write_at
from dasktok.stores.mounts import await_size, is_networked
from dasktok.stores.pieces import Join, Part, Piece, Receipt, crc32, cut_evenly
from dasktok.stores.threads import in_parallel

# Nodes write whole pages back, so parts begin on multiples of this to stay out of each other's pages and stripes.
ALIGNMENT = 1 << 20
LARGEST_PART = 1 << 30
SMALLEST_PART = 32 << 20
SYNCED_BELOW = 64 << 10


class Disk(Store):
    def __init__(self) -> None:
        super().__init__("file")

    @contextlib.contextmanager
    def explained(self, action: str, url: str) -> Iterator[None]:
        """Turns the file system's errors into ones that name the file."""
        try:
            yield
        except FileNotFoundError:
            raise Missing(f"Cannot {action} {url}: it does not exist.") from None
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            advice = " Free some space and run the same command again: finished work is kept." if full else ""
            raise StoreError(f"Cannot {action} {url}: {error.strerror or error}.{advice}") from None

    def has_latency(self, url: str) -> bool:
        return is_networked(url)

    def stat(self, url: str) -> Entry | None:
        with self.explained("look up", url):
            try:
                status = os.stat(url)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return Entry(url, status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))

    def list(self, folder: str) -> Sequence[Entry]:
        return sorted(self._walk(folder, frozenset()), key=lambda entry: entry.url)

    def _walk(self, folder: str, above: frozenset[str]) -> Iterator[Entry]:
        # Unlike fsspec's walk, this follows links and reports a folder that it cannot read: either would hide rows.
        names, real = [], os.path.realpath(folder)
        with contextlib.suppress(Missing), self.explained("list", folder):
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
        if os.path.exists(url) and Path(url).is_fifo():  # opening one would wait for a writer
            raise StoreError(f"{url} is a pipe, and workers must read their input by ranges. Save it to a file first.")
        with self.explained("read", url), open(url, "rb") as file:
            file.seek(start)
            while data := file.read(chunk if stop is None else min(chunk, stop - start)):
                start += len(data)
                yield data

    def read_exactly(self, url: str, offset: int, length: int) -> bytes:
        await_size(url, offset + length)
        return super().read_exactly(url, offset, length)

    def holds(self, piece: Piece) -> bool:
        await_size(piece.url, piece.offset + piece.length)
        return super().holds(piece)

    def open(self, url: str, size: int) -> IO[bytes]:
        with self.explained("read", url):
            return open(url, "rb")

    def view(self, url: str, size: int) -> View:
        with self.explained("read", url), open(url, "rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b"")

        def look(offset: int, length: int) -> Bytes:
            if not 0 <= offset <= offset + length <= len(mapped):
                raise cut_short(url, offset + length)
            return mapped[offset : offset + length]

        return look

    def write(self, url: str, chunks: Iterable[Bytes]) -> Piece:
        with self._drafted(url, chunks) as (draft, piece):
            os.replace(draft, url)
        return piece

    def create(self, url: str, data: bytes) -> bool:
        with self._drafted(url, [data]) as (draft, _):
            try:
                os.link(draft, url)
            except FileExistsError:
                return os.stat(draft).st_nlink > 1  # NFS may repeat a request that succeeded
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                # This file system has no hard links: the check and the rename are two steps.
                if os.path.exists(url):
                    return False
                os.replace(draft, url)
        return True

    @contextlib.contextmanager
    def _drafted(self, url: str, chunks: Iterable[Bytes]) -> Iterator[tuple[str, Piece]]:
        """The data, under a temporary name beside `url`."""
        draft, crc, length = f"{url}.{secrets.token_hex(4)}.tmp", 0, 0
        try:
            with self.explained("write", url):
                os.makedirs(os.path.dirname(url), exist_ok=True)
                with open(draft, "wb") as file:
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

    def delete(self, urls: Iterable[str]) -> None:
        in_parallel(self._unlink, urls)

    def _unlink(self, url: str) -> None:
        with contextlib.suppress(Missing), self.explained("delete", url):
            os.unlink(url)

    def prune(self, folder: str) -> None:
        for path, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        with self.explained("write", scratch):
            os.makedirs(os.path.dirname(scratch), exist_ok=True)
            with open(scratch, "wb") as file:
                file.truncate(size)
        return Join(target, scratch, size)

    def cut_join(self, pieces: Sequence[Piece]) -> Sequence[Part]:
        share = sum(piece.length for piece in pieces) // 256 // ALIGNMENT * ALIGNMENT
        return list(cut_evenly(pieces, min(LARGEST_PART, max(SMALLEST_PART, share))))

    def join_part(self, join: Join, part: Part) -> Receipt:
        crcs = []

        def chunks() -> Iterator[bytes]:
            for each in part.slices:
                await_size(each.url, each.offset + each.length)
                crc = length = 0
                for data in self.stream(each.url, each.offset, each.offset + each.length):
                    crc, length = crc32(data, crc), length + len(data)
                    yield data
                if length != each.length:
                    raise Missing(f"{each.url} is shorter than when it was written.")
                crcs.append(crc)

        with self.explained("write", join.handle):
            write_at(join.handle, part.offset, chunks(), direct=not is_networked(join.handle))
        return Receipt(tuple(crcs))

    def commit_join(self, join: Join) -> None:
        with self.explained("publish", join.target):
            os.replace(join.handle, join.target)
