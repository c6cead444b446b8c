"""Writing past the page cache. A finished file must reach the disk anyway, and filling the cache first costs more."""

import errno
import fcntl
import mmap
import os
from collections.abc import Iterable, Iterator

BLOCK = 4096
BUFFER = 8 << 20


def write_at(path: str, offset: int, chunks: Iterable[bytes], *, direct: bool) -> None:
    """Durably, into a file that exists. What cannot go directly, such as part of a block, goes the usual way."""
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
    """How much was written: nothing where the system does not offer this."""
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
