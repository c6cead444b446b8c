"""A file's bytes: decompressed, turned into UTF-8, and cut into the lines that a span owns."""

import bz2
import codecs
import copy
import lzma
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import chain
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
import zstandard
from isal import isal_zlib

from dasktok.core.arrays import SLACK
from dasktok.core.units import readable_size
from dasktok.errors import InputError
from dasktok.sources.batches import BATCH_BYTES, MAX_ROW_BYTES
from dasktok.sources.files import InputFile, Span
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
_DAMAGE: tuple[Any, ...] = (isal_zlib.error, zstandard.ZstdError, lzma.LZMAError, OSError)
_OUTPUT_BYTES = 1 << 20
_BZIP2_STARTS = tuple(b"BZh%d%b" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90"))
_SKIPPABLE_FRAMES = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))
# Stands in for a line that is too big to hold. It is told by its identity.
OVERSIZED = b"(an oversized line)"
_PADDING = b"\n" * SLACK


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
        """Copy this object for a second reader, which then leaves the first one's position and counts alone."""
        return copy.copy(self)

    def counting(self, chunks: Iterable[bytes], at_line_start: bool = True) -> Iterator[bytes]:
        """Pass chunks through and count their lines. The count is later compared with the reader's own."""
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


@dataclass(frozen=True)
class Compression:
    name: str
    magic: tuple[bytes, ...]
    # Gives a maker of one-frame decompressors; those that span frames cannot tell a whole stream from a cut one.
    start: Callable[[], Callable[[], Any]]
    # The output of gzip and zstd has no limit but the size of what they are fed.
    feed: int
    padding: bytes = b""


def _start_gzip() -> Callable[[], Any]:
    return lambda: isal_zlib.decompressobj(wbits=31)


def _start_zstd() -> Callable[[], Any]:
    return zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj


def _new_xz() -> Any:
    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


COMPRESSIONS = (
    Compression("gzip", (b"\x1f\x8b",), _start_gzip, feed=64 << 10, padding=b"\0"),
    Compression("zstd", (b"\x28\xb5\x2f\xfd", *_SKIPPABLE_FRAMES), _start_zstd, feed=4 << 10),
    Compression("bzip2", _BZIP2_STARTS, lambda: bz2.BZ2Decompressor, feed=64 << 10, padding=b"\0"),
    Compression("xz", (b"\xfd7zXZ\0",), lambda: _new_xz, feed=64 << 10, padding=b"\0"),
)


def compression_of(head: bytes) -> Compression | None:
    return next((compression for compression in COMPRESSIONS if head.startswith(compression.magic)), None)


def inflate(chunks: Iterable[bytes], compression: Compression, url: str) -> Iterator[bytes]:
    new_frame, frame = compression.start(), None
    for piece in _pieces(chunks, compression.feed):
        while piece := piece if frame else piece.lstrip(compression.padding):
            if not frame:
                _require_room(piece, url)
                frame = new_frame()
            try:
                yield from filter(None, _drain(frame, piece))
            except _DAMAGE as error:
                raise InputError(f"{url} is damaged {compression.name} data ({error}). Fetch it again.") from None
            piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise InputError(f"{url} is truncated: its {compression.name} data ends midway. Fetch it again.")


def _drain(frame: Any, piece: bytes) -> Iterator[bytes]:
    if not isinstance(frame, bz2.BZ2Decompressor | lzma.LZMADecompressor):
        yield frame.decompress(piece)
        return
    yield frame.decompress(piece, _OUTPUT_BYTES)
    while not (frame.eof or frame.needs_input):
        yield frame.decompress(b"", _OUTPUT_BYTES)


def _require_room(start: bytes, url: str) -> None:
    """Refuse a zstd frame that a worker cannot hold. It takes its window, and the tokenizer as much again."""
    with suppress(zstandard.ZstdError):  # not zstd, or damage that inflating will report
        frame = zstandard.get_frame_parameters(start)
        window = min(frame.window_size, frame.content_size)
        if window > _OUTPUT_BYTES and (limit := worker_memory_limit()) and 2 * window > limit:
            raise InputError(
                f"{url} was compressed with a window of {readable_size(window)}, so a worker needs "
                f"{readable_size(2 * window)} of memory and has {readable_size(limit)}. "
                "Use fewer workers on each machine, ask for more memory, or compress it again without --long."
            )


def worker_memory_limit() -> int | None:
    # Readers run on threads of their own, where get_worker() finds nothing.
    workers = sys.modules["distributed.worker"].Worker._instances if "distributed.worker" in sys.modules else ()
    return min(filter(None, (worker.memory_manager.memory_limit for worker in workers)), default=None)


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]


class Block(NamedTuple):
    """Whole lines, followed by line ends that are no part of them, so that the compiled loops can read ahead."""

    padded: bytes

    @property
    def size(self) -> int:
        return len(self.padded) - SLACK

    def lines(self, cr_ends_lines: bool = False) -> list[bytes]:
        """Split the block into lines, which keep their line ends."""
        if self.padded is OVERSIZED:
            return [OVERSIZED]
        data = self.padded[:-SLACK]
        # BytesIO finds line ends with memchr, several times faster than bytes.split.
        return data.splitlines(keepends=True) if cr_ends_lines and b"\r" in data else BytesIO(data).readlines()


def owned_blocks(content: Content, span: Span, cr_ends_lines: bool = False) -> Iterator[Block]:
    """The lines that start in the span, a batch at a time."""
    if content.is_plain:
        chunks = _owned_bytes(content, span)
        yield from _blocks(chunks if span.start else without_mark(chunks), cr_ends_lines)
    elif span.start == 0:
        yield from _blocks(content.whole(), cr_ends_lines)


def _owned_bytes(content: Content, span: Span) -> Iterator[bytes]:
    # The byte before the span tells whether a line starts right on the cut.
    in_earlier_line = span.start > 0
    in_own_line = False
    stored = content.stored(max(span.start - 1, 0), span.stop)
    for chunk in content.counting(stored, not span.start):
        if in_earlier_line:
            _, newline, chunk = chunk.partition(b"\n")
            in_earlier_line = not newline
        if chunk:
            in_own_line = not chunk.endswith(b"\n")
            yield chunk
    # Only the owner follows a line past its span, so a huge line is read twice at most.
    if in_own_line:
        yield from _rest_of_line(content, span.stop)


def _rest_of_line(content: Content, start: int) -> Iterator[bytes]:
    step = HEAD_BYTES
    while start < content.file.size:
        for chunk in content.stored(start, start + step):
            if end := chunk.find(b"\n") + 1:
                yield chunk[:end]
                return
            yield chunk
        start, step = start + step, step * 2


def split_lines(chunks: Iterable[bytes], *, cr_ends_lines: bool = False) -> Iterator[list[bytes]]:
    return (block.lines(cr_ends_lines) for block in _blocks(chunks, cr_ends_lines))


def _blocks(chunks: Iterable[bytes], cr_ends_lines: bool) -> Iterator[Block]:
    parts: list[bytes | memoryview] = []  # whole lines
    unfinished: list[bytes] = []
    size = pending = 0
    ends = (b"\n", b"\r") if cr_ends_lines else (b"\n",)
    pieces = _pieces(chunks, BATCH_BYTES)
    for piece in _keeping_crlf_whole(pieces) if cr_ends_lines else pieces:
        stop = max(map(piece.rfind, ends)) + 1
        first = min(piece.find(end) + 1 or stop for end in ends) if stop else len(piece)
        if pending <= MAX_ROW_BYTES < pending + first:
            yield from [Block(b"".join([*parts, _PADDING]))] if parts else ()
            yield Block(OVERSIZED)
            parts, unfinished, size = [], [], 0
        is_oversized = pending + first > MAX_ROW_BYTES
        if stop:
            start = first + (piece[first - 1 : first + 1] == b"\r\n") if is_oversized else 0
            parts += [*unfinished, memoryview(piece)[start:stop]] if start < stop else []
            unfinished, pending, is_oversized = [], 0, False
        unfinished += [piece[stop:]] if stop < len(piece) and not is_oversized else []
        pending += len(piece) - stop
        if (size := size + len(piece)) >= BATCH_BYTES and parts:
            yield Block(b"".join([*parts, _PADDING]))
            parts, size = [], 0
    if parts or unfinished:
        yield Block(b"".join([*parts, *unfinished, _PADDING]))


def _keeping_crlf_whole(pieces: Iterable[bytes]) -> Iterator[bytes]:
    carried = b""
    for piece in pieces:
        piece, carried = (carried + piece[:-1], b"\r") if piece.endswith(b"\r") else (carried + piece, b"")
        if piece:
            yield piece
    if carried:
        yield carried
