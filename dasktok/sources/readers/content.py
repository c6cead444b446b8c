"""A file's bytes, with compression taken off and text turned into UTF-8. Its first bytes decide, never its name."""

import codecs
import copy
import math
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from typing import IO, TypeVar

import numpy as np

from dasktok.errors import InputError
from dasktok.sources.files import InputFile
from dasktok.sources.readers.compression import compression_of, inflate
from dasktok.stores import store_for

# A file up to this size takes a single request.
HEAD_BYTES = 64 << 10
SNIFFED_BYTES = 64 << 10

# UTF-32 goes first, as its little-endian mark begins with UTF-16's.
_WIDE_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_NEEDS_NO_DECODING = (codecs.BOM_UTF8, b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff")

# What an encoding lacks becomes a byte that is not UTF-8 either, so that the reader can name its row.
codecs.register_error("dasktok.stray", lambda error: ("\udcff", getattr(error, "end", 0)))


T = TypeVar("T")

# Parsing takes several times a row's size, and the driver may be on a login node. Bigger rows are left to the run.
DRIVER_LIMIT = 24 << 20


class OverLimit(Exception):
    """The next batch needs more bytes than the caller allowed."""


class Content:
    """An open input file: its first bytes, its stored bytes by range, or all of its decoded content."""

    def __init__(self, file: InputFile, encoding: str | None = None, limit: float = math.inf) -> None:
        self.file = file
        self._limit, self._spent = limit, 0
        self.position = 0  # how far into the stored bytes the reader has come
        self.lines: int | None = None  # those that begin in what was read, once that has been read to its end
        self._store = store_for(file.url)
        # Asked of an empty file too: a broken link is listed as one, and so is a file that is about to be filled.
        self._stored_head = self._store.read(file.url, 0, HEAD_BYTES)
        if len(self._stored_head) != min(file.size, HEAD_BYTES):
            raise self._changed()
        self._compression = compression_of(self._stored_head)
        inflated_head = _head(self._inflated())
        given = None if encoding in ("utf-8", "utf-8-sig") or inflated_head.startswith(_NEEDS_NO_DECODING) else encoding
        self._encoding = next((name for name, bom in _WIDE_ENCODINGS.items() if inflated_head.startswith(bom)), given)
        self.head = _head(self.whole()) if self._encoding else inflated_head.removeprefix(codecs.BOM_UTF8)

    @property
    def is_plain(self) -> bool:
        """Whether the stored bytes are the content, so that a reader can begin anywhere."""
        return not (self._compression or self._encoding)

    def whole(self) -> Iterator[bytes]:
        chunks = self._inflated()
        return self.counting(
            without_mark(_as_utf8(chunks, self._encoding, self.file.name) if self._encoding else chunks)
        )

    def again(self) -> "Content":
        """For a second reader, which leaves this one's place and counts alone."""
        return copy.copy(self)

    def counting(self, chunks: Iterable[bytes], at_line_start: bool = True) -> Iterator[bytes]:
        """The same chunks. Their lines are counted here, apart from the reader that cuts them into rows."""
        lines = 0
        for chunk in filter(None, chunks):
            lines += at_line_start + int(np.count_nonzero(np.frombuffer(chunk, np.uint8)[:-1] == ord("\n")))
            at_line_start = chunk.endswith(b"\n")
            yield chunk
        self.lines = lines

    def stored(self, start: int, stop: int) -> Iterator[bytes]:
        stop = min(stop, self.file.size)
        known = self._stored_head[start:stop]
        self.position = start
        for chunk in chain([known] if known else [], self._fetch(start + len(known), stop)):
            self.position += len(chunk)
            self.spend(len(chunk))
            yield chunk

    def open(self) -> IO[bytes]:
        if self.file.size <= HEAD_BYTES:
            return BytesIO(self._stored_head)
        return self._store.open(self.file.url, self.file.size)

    def spend(self, size: int) -> None:
        """Count bytes towards the limit. A reader that uses `open` calls this before it reads them."""
        self._spent += size
        if self._spent > self._limit:
            raise OverLimit

    def limiting_each(self, batches: Iterable[T]) -> Iterator[T]:
        for batch in batches:
            self._spent = 0
            yield batch

    def _inflated(self) -> Iterator[bytes]:
        chunks = self.stored(0, self.file.size)
        for chunk in inflate(chunks, self._compression, self.file.name) if self._compression else chunks:
            self.spend(len(chunk) if self._compression else 0)
            yield chunk

    def _fetch(self, start: int, stop: int) -> Iterator[bytes]:
        if start >= stop:
            return
        for chunk in self._store.stream(self.file.url, start, stop):
            start += len(chunk)
            yield chunk
        if start != stop:
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(
            f"{self.file.name} changed during the run: it no longer has {self.file.size:,} bytes. "
            "Run again once nothing writes to it."
        )


def _head(chunks: Iterable[bytes]) -> bytes:
    head = b""
    for chunk in chunks:
        head += chunk[: SNIFFED_BYTES - len(head)]
        if len(head) >= SNIFFED_BYTES:
            break
    return head


def without_mark(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest, start = iter(chunks), b""
    for chunk in rest:
        if len(start := start + chunk) >= len(codecs.BOM_UTF8):
            break
    yield start.removeprefix(codecs.BOM_UTF8)
    yield from rest


def _as_utf8(chunks: Iterable[bytes], encoding: str, name: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding, "dasktok.stray"):
            yield text.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise InputError(f"{name} cannot be read as {encoding.upper()} ({error}). Check --encoding.") from None
